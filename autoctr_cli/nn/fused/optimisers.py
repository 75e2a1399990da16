"""The optimisers on a CPU, each as one pass over its rows. Those of `optimisers` are their definition."""

import math
from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.simd import LANES, add_to, exp, item, load, maximum, splat, sqrt, store
from autoctr_cli.nn.training.optimisers import (
    BETA1,
    BETA2,
    EPS,
    LazyL2,
    SparseAdam,
    TableOptimiser,
    WholeTableAdam,
)

_ALL_ROWS = np.empty(0, np.int32)
_LOG_BETA2 = math.log(BETA2)


class CpuAdam:
    """`Adam`. It clears the gradients that it has used."""

    def __init__(self, weights: list[Tensor], decay: float = 0.0) -> None:
        self._decay, self.steps, self.state = decay, 0, [torch.zeros(2, *w.shape) for w in weights]
        self._arrays = {
            w: [each.numpy().reshape(-1, w.shape[-1] if w.dim() else 1) for each in (w.detach(), *moments)]
            for w, moments in zip(weights, self.state, strict=True)
            if w.numel()
        }

    def step(self, lr: float, grads: Mapping[Tensor, np.ndarray] | None = None) -> None:
        """By default with the gradients of autograd."""
        self.steps += 1
        rates = *_rates(self.steps, lr), 1.0 - lr * self._decay, 0.0
        for weight, arrays in self._arrays.items():
            if grads is not None:
                grad = grads[weight]
            else:
                found, weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad, None
                grad = found.contiguous().numpy().reshape(arrays[0].shape)
            _adam(*arrays, grad, _ALL_ROWS, *rates)


class CpuTable(TableOptimiser):
    """A step is `open`, adding each lookup's gradient to its place in `sums`, and `apply`."""

    def __init__(self, table: Tensor, l2: float, lookups: int) -> None:
        """`lookups` is the most that a batch has."""
        self._tensor, self._table, self._l2 = table.detach(), table.detach().numpy(), float(l2)
        self.sums = np.zeros((min(lookups, len(table)), table.shape[1]), np.float32)
        self._slots, self._distinct = np.zeros(len(table), np.int32), np.zeros(len(self.sums), np.int32)

    def open(self, ids: np.ndarray, places: np.ndarray) -> None:
        """Bring these rows of the table up to date, and write their `places`."""
        self._rows = self._distinct[: _number_rows(ids, places, self._slots, self._distinct)]

    @abstractmethod
    def apply(self, lr: float) -> None: ...

    def lookup(self, rows: Tensor) -> Tensor:
        self._places = np.empty(rows.shape, np.int32)
        self.open(rows.int().contiguous().numpy(), self._places)
        return self._tensor.index_select(0, rows.flatten()).view(*rows.shape, -1)

    def step(self, grad: Tensor, lr: float) -> None:
        _sum_rows(grad.contiguous().flatten(0, 1).numpy(), self._places.ravel(), self.sums)
        self.apply(lr)


class _Sparse(CpuTable):
    """`SparseAdam`."""

    def __init__(self, table: Tensor, l2: float, lookups: int) -> None:
        super().__init__(table, l2, lookups)
        self.state = [torch.zeros(2, *table.shape)]

    def apply(self, lr: float) -> None:
        self.steps += 1
        rate, scale, eps = _rates(self.steps, lr)
        _adam(self._table, *self.state[0].numpy(), self.sums, self._rows, rate, scale, eps * scale, 1.0, 0.0)


class _WholeTable(CpuTable):
    """`WholeTableAdam`."""

    def __init__(self, table: Tensor, l2: float, lookups: int) -> None:
        super().__init__(table, l2, len(table))
        self.state = [torch.zeros(2, *table.shape)]
        self._arrays = [each.reshape(1, -1) for each in (self._table, *self.state[0].numpy(), self.sums)]

    def open(self, ids: np.ndarray, places: np.ndarray) -> None:
        places[:] = ids

    def apply(self, lr: float) -> None:
        self.steps += 1
        _adam(*self._arrays, _ALL_ROWS, *_rates(self.steps, lr), 1.0, self._l2)


class _Lazy(CpuTable):
    """`LazyL2`. The last of its stamps is the present."""

    def __init__(self, table: Tensor, l2: float, lookups: int) -> None:
        super().__init__(table, l2, lookups)
        self.state = [torch.zeros(table.shape), torch.zeros(len(table) + 1, 2, dtype=torch.float64)]
        self._squares, self._stamps = (each.numpy() for each in self.state)

    def open(self, ids: np.ndarray, places: np.ndarray) -> None:
        super().open(ids, places)
        self._catch_up(self._rows)

    def apply(self, lr: float) -> None:
        self.steps += 1
        self._stamps[-1] += 1, lr
        scale = _rates(self.steps, lr)[1]
        _lazy_step(
            self._table, self._squares, self._stamps, self._rows, self._l2, scale, self.sums, float(lr)
        )

    def flush(self) -> None:
        self._catch_up(np.arange(len(self._table), dtype=np.int32))

    def _catch_up(self, rows: np.ndarray) -> None:
        _shrink(self._table, self._squares, self._stamps, rows, self._l2, _rates(max(self.steps, 1), 0)[1])


CPU_TABLES: dict[object, type[CpuTable]] = {SparseAdam: _Sparse, WholeTableAdam: _WholeTable, LazyL2: _Lazy}


def _rates(steps: int, lr: float) -> tuple[float, float, float]:
    """The rate and the factor of sqrt(v), each with its bias correction, and epsilon."""
    return lr / (1 - BETA1**steps), (1 - BETA2**steps) ** -0.5, EPS


@Kernel
def _adam(
    weights: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    grads: np.ndarray,
    rows: np.ndarray,
    rate: float,
    scale: float,
    eps: float,
    kept: float,
    l2: float,
) -> None:
    for place in range(len(rows) or len(weights)):
        row = rows[place] if len(rows) else place
        for at in range(0, weights.shape[1], LANES):
            weight = load(weights, (row, at))
            grad = load(grads, (place, at)) + l2 * weight
            mean = BETA1 * load(means, (row, at)) + (1 - BETA1) * grad
            square = BETA2 * load(squares, (row, at)) + (1 - BETA2) * grad * grad
            store(weights, (row, at), kept * weight - rate * mean / (scale * sqrt(square) + eps))
            store(means, (row, at), mean)
            store(squares, (row, at), square)
            store(grads, (place, at), splat(0))


@Kernel
def _number_rows(ids: np.ndarray, places: np.ndarray, slots: np.ndarray, distinct: np.ndarray) -> int:
    """Number the distinct ids as they come. A slot holds only if `distinct` agrees, so none is cleared."""
    count = 0
    for column in range(ids.shape[1]):
        for row in range(len(ids)):
            id_ = item(ids, (row, column))
            place = item(slots, (id_,))
            if place >= count or item(distinct, (place,)) != id_:
                place, count = count, count + 1
                slots[id_], distinct[place] = place, id_
            places[row, column] = place
    return count


@Kernel
def _sum_rows(grads: np.ndarray, places: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(grads)):
        for at in range(0, grads.shape[1], LANES):
            add_to(sums, (places[row], at), load(grads, (row, at)))


@Kernel
def _shrink(
    table: np.ndarray, squares: np.ndarray, stamps: np.ndarray, rows: np.ndarray, l2: float, scale: float
) -> None:
    for row in rows:
        idle_steps, idle_lr = stamps[-1, 0] - stamps[row, 0], stamps[-1, 1] - stamps[row, 1]
        if not idle_steps:
            continue
        stamps[row, 0], stamps[row, 1] = stamps[-1, 0], stamps[-1, 1]
        remembered = exp(splat(idle_steps * _LOG_BETA2))
        for at in range(0, table.shape[1], LANES):
            weight, square = load(table, (row, at)), load(squares, (row, at))
            now = square * remembered + (weight * l2) * (weight * l2) * (1 - remembered) * 0.5
            exponent = -idle_lr * l2 / (scale * sqrt(maximum(square, now)) + EPS)
            store(table, (row, at), weight * exp(maximum(exponent, -30)))
            store(squares, (row, at), now)


@Kernel
def _lazy_step(
    table: np.ndarray,
    squares: np.ndarray,
    stamps: np.ndarray,
    rows: np.ndarray,
    l2: float,
    scale: float,
    grads: np.ndarray,
    lr: float,
) -> None:
    for place, row in enumerate(rows):
        stamps[row, 0], stamps[row, 1] = stamps[-1, 0], stamps[-1, 1]
        for at in range(0, table.shape[1], LANES):
            weight = load(table, (row, at))
            grad = load(grads, (place, at)) + l2 * weight
            square = BETA2 * load(squares, (row, at)) + (1 - BETA2) * grad * grad
            store(table, (row, at), weight - lr * grad / (scale * sqrt(square) + (EPS + lr * l2)))
            store(squares, (row, at), square)
            store(grads, (place, at), splat(0))
