"""The optimisers as kernels for a CPU, each of which makes one pass over the rows that it updates.

The optimisers of `nn.training.optimisers` define what these compute, and their docstrings have the equations.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.simd import LANES, add_to, exp, item, load, maximum, splat, sqrt, store
from autoctr_cli.nn.training.optimisers import (
    BETA1,
    BETA2,
    EPS,
    MIN_SHRINK_EXPONENT,
    Adam,
    LazyL2,
    SparseAdam,
    TableOptimiser,
    WeightOptimiser,
    WholeTableAdam,
)

_ALL_ROWS = np.empty(0, np.int32)  # as the `rows` of `_adam`
_LOG_BETA2 = math.log(BETA2)

# The stamps of `LazyL2` have two columns. After those of the table's rows comes the stamp of the present.
_STEP_COUNT = 0
_RATE_SUM = 1
_NOW = -1


def compiled_optimisers(batch_lookups: int) -> dict[Any, Callable[..., Any]]:
    """Return the compiled replacement of each optimiser type that has one, for `make_optimisers`.

    `batch_lookups` is the largest number of table rows that one batch looks up.
    """
    return {
        Adam: CompiledAdam,
        SparseAdam: partial(_CompiledSparseAdam, batch_lookups=batch_lookups),
        WholeTableAdam: _CompiledWholeTableAdam,
        LazyL2: partial(_CompiledLazyL2, batch_lookups=batch_lookups),
    }


class CompiledAdam(WeightOptimiser):
    """`Adam` as a kernel, which takes its gradients from autograd or from a `Program`."""

    def __init__(self, weights: list[Tensor], decay: float = 0.0) -> None:
        self._decay = decay
        self.state = [torch.zeros(2, *weight.shape) for weight in weights]
        # Each weight with its two moments, as the matrices that the kernel takes.
        self._matrices = {
            weight: [_as_matrix(tensor) for tensor in (weight.detach(), *moments)]
            for weight, moments in zip(weights, self.state, strict=True)
            if weight.numel()
        }

    def step(self, lr: float) -> None:
        grads = {}
        for weight in self._matrices:
            grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            grads[weight] = _as_matrix(grad.contiguous())
            weight.grad = None
        self.step_with(grads, lr)

    def step_with(self, grads: Mapping[Tensor, np.ndarray], lr: float) -> None:
        """Update the weights from these gradients at this learning rate, and set the gradients to zero."""
        self.steps += 1
        step_size = _step_size(self.steps, lr)
        correction = _square_correction(self.steps)
        retained = 1.0 - lr * self._decay
        for weight, matrices in self._matrices.items():
            _adam(*matrices, grads[weight], _ALL_ROWS, step_size, correction, EPS, retained, 0.0)


class CompiledTable(TableOptimiser):
    """The base of the compiled table optimisers.

    The fused step calls `begin_step`, adds each lookup's gradient to `grads`, and calls `finish_step`.
    The autograd step's `lookup` and `step` do the same.

    Attributes:
        grads: The summed gradient of each distinct row of the batch, as float32 [rows, the table's columns].
            It is all zeros between steps.
    """

    def __init__(self, table: Tensor, l2: float, batch_lookups: int) -> None:
        self._tensor = table.detach()
        self._table = self._tensor.numpy()
        self._l2 = float(l2)
        self.grads = np.zeros((min(batch_lookups, len(table)), table.shape[1]), np.float32)
        self._grad_row_of_id = np.zeros(len(table), np.int32)
        self._id_of_grad_row = np.zeros(len(self.grads), np.int32)

    def begin_step(self, ids: np.ndarray, grad_rows: np.ndarray) -> None:
        """Bring the table's rows at `ids` up to date, and write each one's row of `grads` into `grad_rows`.

        Both arrays are int32 [rows, lookups].
        """
        count = _number_distinct(ids, grad_rows, self._grad_row_of_id, self._id_of_grad_row)
        self._batch_ids = self._id_of_grad_row[:count]

    @abstractmethod
    def finish_step(self, lr: float) -> None:
        """Update the table from `grads` at this learning rate, and set those to zero."""

    def lookup(self, ids: Tensor) -> Tensor:
        self._grad_rows = np.empty(ids.shape, np.int32)
        self.begin_step(ids.int().contiguous().numpy(), self._grad_rows)
        return self._tensor.index_select(0, ids.flatten()).view(*ids.shape, -1)

    def step(self, grad: Tensor, lr: float) -> None:
        _scatter_add(grad.contiguous().flatten(0, 1).numpy(), self._grad_rows.ravel(), self.grads)
        self.finish_step(lr)


class _CompiledSparseAdam(CompiledTable):
    """`SparseAdam` as a kernel."""

    def __init__(self, table: Tensor, l2: float, batch_lookups: int) -> None:
        super().__init__(table, l2, batch_lookups)
        self.state = [torch.zeros(2, *table.shape)]
        self._means, self._squares = self.state[0].numpy()

    def finish_step(self, lr: float) -> None:
        self.steps += 1
        correction = _square_correction(self.steps)
        eps = EPS * correction  # SparseAdam adds it before the bias correction
        matrices = (self._table, self._means, self._squares, self.grads)
        _adam(*matrices, self._batch_ids, _step_size(self.steps, lr), correction, eps, 1.0, 0.0)


class _CompiledWholeTableAdam(CompiledTable):
    """`WholeTableAdam` as a kernel. Its `grads` have a row for every row of the table."""

    def __init__(self, table: Tensor, l2: float) -> None:
        super().__init__(table, l2, batch_lookups=len(table))
        self.state = [torch.zeros(2, *table.shape)]
        # As one long row, the table leaves no vector partly filled.
        self._matrices = [array.reshape(1, -1) for array in (self._table, *self.state[0].numpy(), self.grads)]

    def begin_step(self, ids: np.ndarray, grad_rows: np.ndarray) -> None:
        grad_rows[:] = ids

    def finish_step(self, lr: float) -> None:
        self.steps += 1
        correction = _square_correction(self.steps)
        _adam(*self._matrices, _ALL_ROWS, _step_size(self.steps, lr), correction, EPS, 1.0, self._l2)


class _CompiledLazyL2(CompiledTable):
    """`LazyL2` as two kernels."""

    def __init__(self, table: Tensor, l2: float, batch_lookups: int) -> None:
        super().__init__(table, l2, batch_lookups)
        self.state = [torch.zeros(table.shape), torch.zeros(len(table) + 1, 2, dtype=torch.float64)]
        self._squares, self._stamps = (tensor.numpy() for tensor in self.state)

    def begin_step(self, ids: np.ndarray, grad_rows: np.ndarray) -> None:
        super().begin_step(ids, grad_rows)
        self._catch_up(self._batch_ids)

    def finish_step(self, lr: float) -> None:
        self.steps += 1
        self._stamps[_NOW] += (1, lr)
        correction = _square_correction(self.steps)
        matrices = (self._table, self._squares, self._stamps, self.grads)
        _lazy_step(*matrices, self._batch_ids, self._l2, correction, float(lr))

    def flush(self) -> None:
        self._catch_up(np.arange(len(self._table), dtype=np.int32))

    def _catch_up(self, rows: np.ndarray) -> None:
        correction = _square_correction(max(self.steps, 1))
        _apply_idle_steps(self._table, self._squares, self._stamps, rows, self._l2, correction)


def _as_matrix(tensor: Tensor) -> np.ndarray:
    """Return a two-dimensional view of a contiguous tensor, which keeps its last axis."""
    return tensor.numpy().reshape(-1, tensor.shape[-1] if tensor.dim() else 1)


def _step_size(steps: int, lr: float) -> float:
    """Return the learning rate with the bias correction of Adam's first moment."""
    return lr / (1 - BETA1**steps)


def _square_correction(steps: int) -> float:
    """Return the bias correction of Adam's second moment v, as a factor of sqrt(v)."""
    return (1 - BETA2**steps) ** -0.5


@Kernel
def _adam(
    weights: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    grads: np.ndarray,
    rows: np.ndarray,
    step_size: float,
    correction: float,
    eps: float,
    retained: float,
    l2: float,
) -> None:
    """Take an Adam step on some `rows` of the weights w and their moments m and v, and clear `grads`.

        g = grad + l2 w
        m = BETA1 m + (1 - BETA1) g
        v = BETA2 v + (1 - BETA2) g^2
        w = retained * w - step_size * m / (correction * sqrt(v) + eps)

    The first three arrays are [n, columns], and `grads` has a row for each of `rows`. No rows stands for all.
    """
    for grad_row in range(len(rows) or len(weights)):
        row = rows[grad_row] if len(rows) else grad_row
        for column in range(0, weights.shape[1], LANES):
            weight = load(weights, (row, column))
            grad = load(grads, (grad_row, column)) + l2 * weight
            mean = BETA1 * load(means, (row, column)) + (1 - BETA1) * grad
            square = BETA2 * load(squares, (row, column)) + (1 - BETA2) * grad * grad
            updated = retained * weight - step_size * mean / (correction * sqrt(square) + eps)
            store(weights, (row, column), updated)
            store(means, (row, column), mean)
            store(squares, (row, column), square)
            store(grads, (grad_row, column), splat(0))


@Kernel
def _number_distinct(
    ids: np.ndarray, numbers: np.ndarray, number_of_id: np.ndarray, id_of_number: np.ndarray
) -> int:
    """Number the distinct `ids` [rows, lookups] from 0, write each one's number, and return their count.

    The two maps are a sparse set: an entry of `number_of_id` counts only if `id_of_number` agrees with it.
    So neither has to be cleared between batches.
    """
    count = 0
    for lookup in range(ids.shape[1]):
        for row in range(len(ids)):
            id_ = item(ids, (row, lookup))
            number = item(number_of_id, (id_,))
            if number >= count or item(id_of_number, (number,)) != id_:
                number = count
                count += 1
                number_of_id[id_] = number
                id_of_number[number] = id_
            numbers[row, lookup] = number
    return count


@Kernel
def _scatter_add(values: np.ndarray, targets: np.ndarray, sums: np.ndarray) -> None:
    """Compute sums[targets[i]] += values[i], for values [n, columns] and targets [n]."""
    for row in range(len(values)):
        for column in range(0, values.shape[1], LANES):
            add_to(sums, (targets[row], column), load(values, (row, column)))


@Kernel
def _apply_idle_steps(
    table: np.ndarray, squares: np.ndarray, stamps: np.ndarray, rows: np.ndarray, l2: float, correction: float
) -> None:
    """Bring some `rows` of the table w and of its second moments v, both [n, columns], up to date.

    A row has been idle for k steps, whose learning rates add up to R:

        v' = BETA2^k v + (1 - BETA2^k) (l2 w)^2 / 2
        w = w exp(-R l2 / (correction * sqrt(max(v, v')) + EPS))
    """
    for row in rows:
        idle_steps = stamps[_NOW, _STEP_COUNT] - stamps[row, _STEP_COUNT]
        idle_lr = stamps[_NOW, _RATE_SUM] - stamps[row, _RATE_SUM]
        if not idle_steps:
            continue
        stamps[row, _STEP_COUNT] = stamps[_NOW, _STEP_COUNT]
        stamps[row, _RATE_SUM] = stamps[_NOW, _RATE_SUM]
        retained = exp(splat(idle_steps * _LOG_BETA2))
        for column in range(0, table.shape[1], LANES):
            weight = load(table, (row, column))
            old_square = load(squares, (row, column))
            square = old_square * retained + (weight * l2) * (weight * l2) * (1 - retained) * 0.5
            exponent = -idle_lr * l2 / (correction * sqrt(maximum(old_square, square)) + EPS)
            store(table, (row, column), weight * exp(maximum(exponent, MIN_SHRINK_EXPONENT)))
            store(squares, (row, column), square)


@Kernel
def _lazy_step(
    table: np.ndarray,
    squares: np.ndarray,
    stamps: np.ndarray,
    grads: np.ndarray,
    rows: np.ndarray,
    l2: float,
    correction: float,
    lr: float,
) -> None:
    """Take a step on some up-to-date `rows` of the table w, and clear `grads`, which has a row for each.

    g = grad + l2 w
    v = BETA2 v + (1 - BETA2) g^2
    w = w - lr g / (correction * sqrt(v) + EPS + lr l2)
    """
    for grad_row, row in enumerate(rows):
        stamps[row, _STEP_COUNT] = stamps[_NOW, _STEP_COUNT]
        stamps[row, _RATE_SUM] = stamps[_NOW, _RATE_SUM]
        for column in range(0, table.shape[1], LANES):
            weight = load(table, (row, column))
            grad = load(grads, (grad_row, column)) + l2 * weight
            square = BETA2 * load(squares, (row, column)) + (1 - BETA2) * grad * grad
            store(table, (row, column), weight - lr * grad / (correction * sqrt(square) + (EPS + lr * l2)))
            store(squares, (row, column), square)
            store(grads, (grad_row, column), splat(0))
