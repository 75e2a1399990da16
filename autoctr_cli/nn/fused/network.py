"""A network's forward and backward pass on a CPU, by compiled kernels. `Network` is their definition."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.dp import Dp
from autoctr_cli.nn.blocks.fm import Fm
from autoctr_cli.nn.blocks.mixture import Mixture
from autoctr_cli.nn.blocks.mlp import Mlp
from autoctr_cli.nn.fused.dp import fuse_dp
from autoctr_cli.nn.fused.fm import fuse_fm
from autoctr_cli.nn.fused.heads import FusedHeads
from autoctr_cli.nn.fused.mixture import fuse_mixture
from autoctr_cli.nn.fused.mlp import fuse_mlp
from autoctr_cli.nn.fused.pooling import Lookups, fuse_pooling
from autoctr_cli.nn.fused.program import Program, Sources, Value, copy
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.columns import DENSE, SPARSE
from autoctr_cli.nn.space.plan import Plan, Source

_FUSERS: dict[type, Callable[[Program, Any, Sources, Value], None]] = {
    Mlp: fuse_mlp,
    Fm: fuse_fm,
    Dp: fuse_dp,
    Mixture: fuse_mixture,
}


def can_fuse(plan: Plan) -> bool:
    """The paper's blocks and any sharing, with dense outputs, over all the columns that the network keeps."""
    return not plan.parts and all(type(s.type) in _FUSERS and not s.output.fields for s in plan.steps)


class FusedNetwork:
    """For batches of so many `rows`, with the network's weights. It adds the table's gradient to `sums`."""

    def __init__(self, network: Network, rows: int, bf16: bool, sums: np.ndarray) -> None:
        plan, features = network.plan, network.plan.features
        sizes: dict[Source, int] = {DENSE: features.dense, SPARSE: len(features.field_sizes) * features.width}
        sizes |= {position: step.output.flat for position, step in enumerate(plan.steps)}
        self.program = program = Program(rows, bf16, sizes, DENSE)
        self.lookups, self._heads = Lookups(network, rows, sums), FusedHeads(program, network)

        def sources(given: tuple[Source, ...], second: tuple[Source, ...] = ()) -> Sources:
            dense, fields = tuple(s for s in given if s != SPARSE), (SPARSE,) * (SPARSE in given)
            return Sources(dense, fields, features.width, sources(second).flat if second else ())

        for label, head in enumerate(plan.heads):
            program.read(sources(head.sources).flat, partial(self._heads.add, label))
        for position, step in reversed(list(enumerate(plan.steps))):
            read = sources(step.sources, step.second_sources)
            _FUSERS[type(step.type)](program, network.blocks[position], read, program.home(position))
        if features.lookups:
            fuse_pooling(program, network, self.lookups, program.home(SPARSE), self._heads.linear)
        self._numbers = program.home(DENSE).values

    def take(self, batch: Batch) -> None:
        """A shorter batch leaves the last rows as they were, which will do for `predict`."""
        rows, lookups = len(batch), self.lookups
        copy(batch.numbers.contiguous().numpy(), self._numbers)
        lookups.ids[:rows] = batch.ids.numpy()
        if batch.ages is not None:
            lookups.ages[:rows, : batch.ages.shape[1]] = batch.ages.numpy()
        if batch.labels is not None:
            self._heads.labels[:, :rows] = batch.labels.numpy().T
            self._heads.weights[:, :rows] = 1 if batch.weights is None else batch.weights.numpy().T

    def differentiate(self) -> float:
        """The mean loss of the batch that was taken. Its gradients are left in `program.grads` and `sums`."""
        self.program.training = True
        for call in (*self.program.forward, *self.program.backward):
            call()
        return float(self._heads.loss[0])

    def predict(self, batch: Batch) -> np.ndarray:
        self.program.training, found = False, []
        for part in batch.split(self.program.rows):
            self.take(part)
            for call in self.program.forward:
                call()
            found.append(self._heads.logits[:, : len(part)].T.copy())
        return np.concatenate(found)
