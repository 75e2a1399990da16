"""A network's forward and backward pass on a CPU, by compiled kernels. `Network` is their definition."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autoctr_cli.blocks.dp import Dp
from autoctr_cli.blocks.dp_kernels import fuse_dp
from autoctr_cli.blocks.fm import Fm
from autoctr_cli.blocks.fm_kernels import fuse_fm
from autoctr_cli.blocks.mlp import Mlp
from autoctr_cli.blocks.mlp_kernels import fuse_mlp
from autoctr_cli.blocks.program import Program, Sources, Value, copy
from autoctr_cli.core.compiled import Kernel
from autoctr_cli.core.simd import LANES, add_to, load, splat, store, total
from autoctr_cli.model.batch import Batch
from autoctr_cli.model.network import Network
from autoctr_cli.model.pooling_kernels import Lookups, fuse_pooling
from autoctr_cli.space.columns import DENSE, SPARSE
from autoctr_cli.space.plan import Plan, Source

_FUSERS: dict[type, Callable[[Program, Any, Sources, Value], None]] = {
    Mlp: fuse_mlp,
    Fm: fuse_fm,
    Dp: fuse_dp,
}


def can_fuse(plan: Plan) -> bool:
    """The paper's blocks, with dense outputs, over all the columns that the network keeps."""
    return not plan.parts and all(type(s.type) in _FUSERS and not s.output.fields for s in plan.steps)


class FusedNetwork:
    """For batches of so many `rows`, with the network's weights. It adds the table's gradient to `sums`."""

    def __init__(self, network: Network, rows: int, bf16: bool, sums: np.ndarray) -> None:
        plan, features = network.plan, network.plan.features
        sizes: dict[Source, int] = {DENSE: features.dense, SPARSE: len(features.field_sizes) * features.width}
        sizes |= {position: step.output.flat for position, step in enumerate(plan.steps)}
        self.program = program = Program(rows, bf16, sizes, DENSE)
        self.lookups, self._loss = Lookups(network, rows, sums), np.zeros(1)
        self._logits, self._labels, self._weights = np.zeros((3, rows), np.float32)
        linear = np.zeros((2, rows), np.float32)

        def sources(given: tuple[Source, ...]) -> Sources:
            return Sources(
                tuple(s for s in given if s != SPARSE), (SPARSE,) * (SPARSE in given), features.width
            )

        def head(x: Value) -> None:
            (weight, of_weight), (bias, of_bias) = map(
                program.weight, (network.head.weight, network.head.bias)
            )
            shared = x.values, weight, linear, float(features.linear), self._logits
            backward = partial(_through_loss.bind, *shared, self._labels, self._weights, self._loss)
            program.before([_head.bind(*shared, bias)], [backward(x.grads, of_weight, of_bias)])

        program.read(sources(plan.head_sources).flat, head)
        for position, step in reversed(list(enumerate(plan.steps))):
            _FUSERS[type(step.type)](
                program, network.blocks[position], sources(step.sources), program.home(position)
            )
        if features.lookups:
            fuse_pooling(program, network, self.lookups, program.home(SPARSE), linear)
        self._numbers = program.home(DENSE).values

    def take(self, batch: Batch) -> None:
        """A shorter batch leaves the last rows as they were, which will do for `predict`."""
        rows, lookups = len(batch), self.lookups
        copy(batch.numbers.contiguous().numpy(), self._numbers)
        lookups.ids[:rows] = batch.ids.numpy()
        if batch.ages is not None:
            lookups.ages[:rows, : batch.ages.shape[1]] = batch.ages.numpy()
        if batch.labels is not None:
            self._labels[:rows] = batch.labels.numpy()
            self._weights[:rows] = 1 if batch.weights is None else batch.weights.numpy()

    def differentiate(self) -> float:
        """The mean loss of the batch that was taken. Its gradients are left in `program.grads` and `sums`."""
        self.program.training = True
        for call in (*self.program.forward, *self.program.backward):
            call()
        return float(self._loss[0])

    def predict(self, batch: Batch) -> np.ndarray:
        self.program.training, found = False, []
        for part in batch.split(self.program.rows):
            self.take(part)
            for call in self.program.forward:
                call()
            found.append(self._logits[: len(part)].copy())
        return np.concatenate(found)


@Kernel
def _head(
    x: np.ndarray, weight: np.ndarray, linear: np.ndarray, scale: float, logits: np.ndarray, bias: np.ndarray
) -> None:
    for row in range(len(x)):
        found = splat(0)
        for at in range(0, x.shape[1], LANES):
            found += load(x, (row, at)) * load(weight, (0, at))
        logits[row] = total(found) + bias[0, 0] + scale * linear[0, row]


@Kernel
def _through_loss(
    x: np.ndarray,
    weight: np.ndarray,
    linear: np.ndarray,
    scale: float,
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    loss: np.ndarray,
    of_x: np.ndarray,
    of_weight: np.ndarray,
    of_bias: np.ndarray,
) -> None:
    loss[0] = 0
    for row in range(len(x)):
        logit, share = logits[row], weights[row] / len(x)
        odds = math.exp(-abs(logit))
        loss[0] += share * (max(logit, 0) - logit * labels[row] + math.log(np.float32(1) + odds))
        error = np.float32(share * ((1 if logit > 0 else odds) / (1 + odds) - labels[row]))
        of_bias[0, 0] += error
        linear[1, row] = scale * error
        for at in range(0, x.shape[1], LANES):
            store(of_x, (row, at), error * load(weight, (0, at)))
            add_to(of_weight, (0, at), error * load(x, (row, at)))
