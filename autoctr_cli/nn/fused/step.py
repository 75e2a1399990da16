"""A training step on a CPU, by compiled kernels as far as they exist."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.fused.network import FusedNetwork, can_fuse
from autoctr_cli.nn.fused.optimisers import CPU_TABLES, CpuAdam, CpuTable
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.training.optimisers import TableOptimiser
from autoctr_cli.nn.training.steps import AutogradSteps

_MAX_THREADS = 2  # a kernel runs on one, and torch's own operations on all


def cpu_steps(network: Network, recipe: Recipe, hardware: Hardware) -> AutogradSteps:
    fused = hardware.threads <= _MAX_THREADS and can_fuse(network.plan)
    return (FusedSteps if fused else CpuSteps)(network, recipe, hardware)


class CpuSteps(AutogradSteps):
    """Autograd, with compiled optimisers."""

    def _adam(self, weights: list[Tensor], decay: float) -> CpuAdam:
        return CpuAdam(weights, decay)

    def _table(self, kind: Callable[[Tensor, float], TableOptimiser], lookups: int) -> CpuTable:
        return CPU_TABLES[kind](self.network.table, self.recipe.embedding_l2, lookups)


class FusedSteps(CpuSteps):
    """Kernels throughout."""

    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware) -> None:
        super().__init__(network, recipe, hardware)
        self._by_rows: dict[int, FusedNetwork] = {}  # an epoch's last batch may be shorter

    def step(self, batch: Batch, lr: float) -> float:
        fused = self._fused(len(batch))
        fused.take(batch)
        if self.table:
            self.table.open(fused.lookups.ids, fused.lookups.places)
        loss = fused.differentiate()
        for optimiser in self.optimisers:
            optimiser.step(lr, fused.program.grads)
        if self.table:
            self.table.apply(lr)
        return loss

    def predict(self, batch: Batch) -> np.ndarray:
        return self._fused(max(self._by_rows, default=self.recipe.batch_size)).predict(batch)

    def _fused(self, rows: int) -> FusedNetwork:
        if rows not in self._by_rows:
            sums = self.table.sums if self.table else np.empty((0, 0), np.float32)
            self._by_rows[rows] = FusedNetwork(self.network, rows, self.hardware.bf16, sums)
        return self._by_rows[rows]
