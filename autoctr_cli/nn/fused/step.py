"""The training step that runs compiled kernels."""

from typing import cast

import numpy as np

from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.fused.loss import LossGradient, fuse_losses
from autoctr_cli.nn.fused.network import FusedNetwork
from autoctr_cli.nn.fused.optimisers import CompiledAdam, CompiledTable
from autoctr_cli.nn.fused.registry import has_kernels
from autoctr_cli.nn.fused.simd import round_up
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.training.loss import Loss
from autoctr_cli.nn.training.optimisers import Optimisers
from autoctr_cli.nn.training.step import TrainStep

_MAX_THREADS = 2  # a kernel runs on one thread, so with more than this, torch's own operations are faster


class FusedStep(TrainStep):
    """The step that runs compiled kernels over fixed buffers. It takes any loss, but see `supports`.

    It keeps a set of buffers for each length of batch that it meets, so it suits batches of few lengths.
    `batch_size` is the usual length.
    """

    def __init__(
        self, network: Network, loss: Loss, optimisers: Optimisers, hardware: Hardware, batch_size: int
    ) -> None:
        super().__init__(network, loss, optimisers, hardware)
        self._batch_size = batch_size
        self._passes_by_rows: dict[int, tuple[FusedNetwork, LossGradient]] = {}

    @staticmethod
    def supports(network: Network, optimisers: Optimisers, hardware: Hardware) -> bool:
        """Tell whether this step can train a network that is on the CPU, and be the faster at it."""
        return (
            hardware.threads <= _MAX_THREADS
            and all(isinstance(optimiser, CompiledAdam) for optimiser in optimisers.weights)
            and (optimisers.table is None or isinstance(optimisers.table, CompiledTable))
            and has_kernels(network)
        )

    def __call__(self, batch: Batch, rate: float) -> float:
        fused, differentiate_loss = self._passes(len(batch))
        table = cast("CompiledTable | None", self.table_optimiser)
        fused.load(batch)
        if table:
            table.begin_step(fused.lookups.ids, fused.lookups.grad_rows)
        fused.forward(training=True)
        loss = differentiate_loss(batch)
        fused.backward()
        for optimiser in cast("list[CompiledAdam]", self.weight_optimisers):
            optimiser.step_with(fused.weight_grads, rate)
        if table:
            table.finish_step(rate)
        return loss

    def _predict_batch(self, batch: Batch) -> np.ndarray:
        size = max(self._passes_by_rows, default=self._batch_size)
        # Only a part that is one large request is longer.
        return np.concatenate(
            [self._passes(round_up(len(part), size))[0].predict(part) for part in batch.split(size)]
        )

    def _passes(self, rows: int) -> tuple[FusedNetwork, LossGradient]:
        """Return the network's passes and the loss for batches of so many rows, assembling them once."""
        if rows not in self._passes_by_rows:
            table = cast("CompiledTable | None", self.table_optimiser)
            table_grads = table.grads if table else np.empty((0, 0), np.float32)
            fused = FusedNetwork(self.network, rows, self.hardware.bf16, table_grads)
            self._passes_by_rows[rows] = (fused, fuse_losses(self.loss, fused.logits, fused.grad_logits))
        return self._passes_by_rows[rows]
