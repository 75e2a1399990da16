"""A training step on a CPU as two lists of calls over fixed buffers, with no autograd and no allocation.

It is written from the head back to the inputs. So a value can live inside the input matrix of its last
reader, whose gradient comes first and overwrites, while those of its other readers are added.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.products import multiplying
from autoctr_cli.nn.fused.simd import LANES, add_to, load, store

Call = Callable[[], Any]
_PADDING = 16  # products are faster over a multiple of this
_ALIASING_BYTES = 1024  # rows that are a multiple of this apart compete for the same cache lines


@dataclass(frozen=True)
class Value:
    """[rows, size] values and their gradient. Each is the first columns of a matrix."""

    matrix: Tensor
    grad_matrix: Tensor
    size: int
    needs_grad: bool = True

    @property
    def values(self) -> np.ndarray:
        return as_array(self.matrix)[:, : self.size]

    @property
    def grads(self) -> np.ndarray:
        return as_array(self.grad_matrix)[:, : self.size]

    def columns(self, start: int, size: int) -> "Value":
        return Value(self.matrix[:, start : start + size], self.grad_matrix[:, start : start + size], size)

    def as_fields(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradient as [rows, fields, width]."""
        shape = len(self.matrix), self.size // width, width
        return self.values.reshape(shape), self.grads.reshape(shape)


class Sources(NamedTuple):
    """What a block reads: plain values, and at most one source of embeddings of this `width`."""

    dense: tuple[Hashable, ...]
    fields: tuple[Hashable, ...]
    width: int
    second: tuple[Hashable, ...] = ()  # its second input set, as `flat` orders it

    @property
    def flat(self) -> tuple[Hashable, ...]:
        return self.dense + self.fields


class Program:
    """For batches of so many `rows`. `sizes` are those of the sources, and `fixed` has no gradient."""

    def __init__(self, rows: int, bf16: bool, sizes: Mapping[Any, int], fixed: Hashable) -> None:
        self.rows, self.training = rows, True
        self.forward: list[Call] = []
        self.backward: list[Call] = []
        self.grads: dict[Tensor, np.ndarray] = {}  # by weight; its optimiser clears each after use
        self._dtype, self._sizes, self._fixed = torch.bfloat16 if bf16 else torch.float32, sizes, fixed
        self._homes: dict[Hashable, Value] = {}

    def before(self, forward: Sequence[Call], backward: Sequence[Call] = ()) -> None:
        """Add what is computed before all that was added so far."""
        self.forward[:0] = forward
        self.backward += backward

    def new(self, size: int, needs_grad: bool = True, rows: int | None = None) -> Value:
        columns = -(-size // _PADDING) * _PADDING
        pitch = columns + 2 * _PADDING * (columns * self._dtype.itemsize % _ALIASING_BYTES == 0)
        matrix, grad_matrix = torch.zeros(2, rows or self.rows, pitch, dtype=self._dtype)[:, :, :columns]
        return Value(matrix, grad_matrix, size, needs_grad)

    def home(self, source: Hashable) -> Value:
        """Where a source's values are. A reader adds to its gradient."""
        if source not in self._homes:
            self._homes[source] = self.new(self._sizes[source])
            self.before([], [partial(self._homes[source].grads.fill, 0)])
        return self._homes[source]

    def read(self, sources: Sequence[Hashable], reader: Callable[[Value], None]) -> None:
        """Add a `reader` of the sources side by side, which overwrites their gradient."""
        joined = self.new(sum(self._sizes[each] for each in sources), any(s != self._fixed for s in sources))
        reader(joined)
        start = 0
        for source in sources:
            part, start = joined.columns(start, self._sizes[source]), start + self._sizes[source]
            if (home := self._homes.setdefault(source, part)) is not part:
                self.link(home, part, source != self._fixed)

    def link(self, source: Value, target: Value, needs_grad: bool = True) -> None:
        backward = [_add.bind(target.grads, source.grads)] if needs_grad else []
        self.before([copy.bind(source.values, target.values)], backward)

    def weight(self, weight: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """A small weight and its gradient, to be added to, as float32 [1, size]."""
        values = weight.detach().numpy().reshape(1, -1)
        return values, self.grads.setdefault(weight, np.zeros_like(values))

    def product(self, x: Value, weight: Tensor, out: Value, transposed: bool = False) -> None:
        """out = x W^T, or x W if `transposed`. The gradient of `out` is read, and that of `x` overwritten."""
        own = self.new(weight.shape[1], rows=len(weight))
        w, dw, self.grads[weight] = own.matrix, own.grad_matrix, own.grads
        w, dw = (w.T, dw.T) if transposed else (w, dw)
        (y, dy), (a, da) = (
            (each.matrix[:, :size], each.grad_matrix[:, :size])
            for each, size in zip((out, x), w.shape, strict=True)
        )
        of_weight = multiplying(a.T, dy, dw.T) if transposed else multiplying(dy.T, a, dw)
        forward = [copy.bind(weight.detach().numpy(), own.values), multiplying(a, w.T, y)]
        self.before(forward, [of_weight, *[multiplying(dy, w, da)] * x.needs_grad])


def as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@Kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(source)):
        for at in range(0, source.shape[1], LANES):
            store(target, (row, at), load(source, (row, at)))


@Kernel
def _add(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(source)):
        for at in range(0, source.shape[1], LANES):
            add_to(target, (row, at), load(source, (row, at)))
