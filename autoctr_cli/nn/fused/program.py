"""A forward and a backward pass as two lists of calls over buffers that are allocated once."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.products import bind_product
from autoctr_cli.nn.fused.simd import LANES, add_to, load, round_up, store

Call = Callable[[], Any]

_COLUMN_MULTIPLE = 16  # matrix products are faster if the number of columns is a multiple of this
_ALIASING_BYTES = 1024  # rows that are a multiple of this apart compete for the same cache lines


@dataclass(frozen=True)
class Buffer:
    """Room for [rows, size] values and for their gradient, in fp32 or bf16.

    Attributes:
        matrix: The values in its first `size` columns. Any further columns hold zeros.
        grad_matrix: The gradient, in the same layout.
        size: The number of values in a row.
        needs_grad: Whether anything reads the gradient.
    """

    matrix: Tensor
    grad_matrix: Tensor
    size: int
    needs_grad: bool = True

    @property
    def values(self) -> np.ndarray:
        """The values as a kernel takes them: a view [rows, size]."""
        return _as_array(self.matrix)[:, : self.size]

    @property
    def grads(self) -> np.ndarray:
        """The gradient as a kernel takes it: a view [rows, size]."""
        return _as_array(self.grad_matrix)[:, : self.size]

    def columns(self, start: int, size: int) -> "Buffer":
        """Return a view of `size` columns from `start` on."""
        return Buffer(self.matrix[:, start : start + size], self.grad_matrix[:, start : start + size], size)

    def as_fields(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the values and of the gradient as embeddings, [rows, fields, width]."""
        shape = (len(self.matrix), self.size // width, width)
        return self.values.reshape(shape), self.grads.reshape(shape)


class BlockSources(NamedTuple):
    """The keys of the sources that a block reads.

    Attributes:
        dense: The sources of plain values.
        fields: The source of embeddings, if the block reads any. There is at most one.
        width: The width of the embeddings.
        second: The sources of the block's second input set, in the order of `flat`.
    """

    dense: tuple[Hashable, ...]
    fields: tuple[Hashable, ...]
    width: int
    second: tuple[Hashable, ...] = ()

    @property
    def flat(self) -> tuple[Hashable, ...]:
        """All sources of the first input set, in the order in which `Inputs.flat` joins them."""
        return self.dense + self.fields


class Program:
    """The calls of a network's forward and backward pass, for batches of a fixed number of rows.

    A program is assembled backwards, from the heads to the inputs: each operation is added before those that
    produce its inputs. That spares most copies. The last reader of a source is met first, so the source can
    be placed inside that reader's input matrix. In the backward pass, that reader then runs first and
    overwrites the source's gradient, and all other readers add to it.

    Args:
        rows: The number of rows in a batch.
        bf16: Whether the buffers are bfloat16 instead of float32.
        sizes: The number of values that each source, a raw input or a block's output, has in one row.
        constant_source: The source that needs no gradient.

    Attributes:
        forward: The calls of the forward pass, in the order in which they run.
        backward: The calls of the backward pass, in the order in which they run.
        training: Whether dropout and batch normalisation are in training mode. It is read when a call runs.
        weight_grads: The gradient of each weight. Its optimiser clears it after use.
        request_ends: For each row of the loaded batch, the position after the last row of its request.
    """

    def __init__(self, rows: int, bf16: bool, sizes: Mapping[Any, int], constant_source: Hashable) -> None:
        self.rows = rows
        self.training = True
        self.forward: list[Call] = []
        self.backward: list[Call] = []
        self.weight_grads: dict[Tensor, np.ndarray] = {}
        self._dtype = torch.bfloat16 if bf16 else torch.float32
        self.request_ends = np.arange(1, rows + 1)
        self._sizes = dict(sizes)
        self._constant_source = constant_source
        self._buffers: dict[Hashable, Buffer] = {}

    def prepend(self, forward: Sequence[Call], backward: Sequence[Call] = ()) -> None:
        """Add an operation that precedes all those added so far. Its `backward` calls follow all theirs."""
        self.forward[:0] = forward
        self.backward += backward

    def new_buffer(self, size: int, needs_grad: bool = True, rows: int | None = None) -> Buffer:
        """Return a buffer of zeros with `size` values in a row, by default for the rows of a batch."""
        columns = round_up(size, _COLUMN_MULTIPLE)
        is_aliased = columns * self._dtype.itemsize % _ALIASING_BYTES == 0
        row_stride = columns + 2 * _COLUMN_MULTIPLE if is_aliased else columns
        matrix, grad_matrix = torch.zeros(2, rows or self.rows, row_stride, dtype=self._dtype)[:, :, :columns]
        return Buffer(matrix, grad_matrix, size, needs_grad)

    def add_source(self, source: Hashable, size: int) -> Hashable:
        """Declare a further source of `size` values in a row, which a block makes for itself. Return it."""
        self._sizes[source] = size
        return source

    def size_of(self, source: Hashable) -> int:
        """Return the number of values that a source has in one row."""
        return self._sizes[source]

    def needs_grad(self, source: Hashable) -> bool:
        """Tell whether anything reads a source's gradient."""
        return source != self._constant_source

    def buffer_of(self, source: Hashable) -> Buffer:
        """Return the buffer that holds a source. Whatever reads it there must add to its gradient."""
        if source not in self._buffers:
            self._buffers[source] = self.new_buffer(self._sizes[source])
            self.prepend([], backward=[partial(self._buffers[source].grads.fill, 0)])
        return self._buffers[source]

    @contextlib.contextmanager
    def joined(self, sources: Sequence[Hashable]) -> Iterator[Buffer]:
        """Provide a buffer that holds these sources side by side, for an operation that reads them.

        Add that operation inside the `with` block. It must overwrite the buffer's gradient. On leaving the
        block, each source is placed in the buffer, or is copied there if it already lies elsewhere.
        """
        needs_grad = any(map(self.needs_grad, sources))
        joined = self.new_buffer(sum(self._sizes[source] for source in sources), needs_grad)
        yield joined
        start = 0
        for source in sources:
            part = joined.columns(start, self._sizes[source])
            start += part.size
            if source in self._buffers:
                self.prepend_copy(self._buffers[source], part, self.needs_grad(source))
            else:
                self._buffers[source] = part

    def prepend_copy(self, source: Buffer, target: Buffer, needs_grad: bool = True) -> None:
        """Add the operation target = source, whose backward pass is d(source) += d(target)."""
        backward = [_add.bind(target.grads, source.grads)] if needs_grad else []
        self.prepend([copy.bind(source.values, target.values)], backward)

    def prepend_product(self, x: Buffer, weight: Tensor, out: Buffer, transposed: bool = False) -> None:
        """Add a linear layer without a bias. It overwrites the gradients of `x` and of the weight W.

            out = x W^T          [rows, n] -> [rows, m], where `weight` is W, [m, n], or W^T if `transposed`
            dW = d(out)^T x      [m, n]
            dx = d(out) W        [rows, n]

        Each forward pass first copies the weight into a buffer that has the padding and the type of the rest.
        """
        padded = self.new_buffer(weight.shape[1], rows=len(weight))
        self.weight_grads[weight] = padded.grads
        w = padded.matrix.T if transposed else padded.matrix
        outputs, inputs = w.shape
        x_values = x.matrix[:, :inputs]
        grad_out = out.grad_matrix[:, :outputs]
        forward = [
            copy.bind(weight.detach().numpy(), padded.values),
            bind_product(x_values, w.T, out.matrix[:, :outputs]),
        ]
        if transposed:
            backward = [bind_product(x_values.T, grad_out, padded.grad_matrix)]
        else:
            backward = [bind_product(grad_out.T, x_values, padded.grad_matrix)]
        if x.needs_grad:
            backward.append(bind_product(grad_out, w, x.grad_matrix[:, :inputs]))
        self.prepend(forward, backward)

    def small_weight(self, weight: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return a weight that kernels read in place, and its gradient, each as float32 [1, size]."""
        values = weight.detach().numpy().reshape(1, -1)
        return values, self.weight_grads.setdefault(weight, np.zeros_like(values))


def _as_array(tensor: Tensor) -> np.ndarray:
    """Return a NumPy view of a tensor. NumPy has no bfloat16, so kernels get that as int16."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@Kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a matrix into the first rows of `target`, converting between fp32 and bf16 if they differ."""
    for row in range(len(source)):
        for column in range(0, source.shape[1], LANES):
            store(target, (row, column), load(source, (row, column)))


@Kernel
def _add(source: np.ndarray, target: np.ndarray) -> None:
    """Compute target += source, for two matrices of the same shape."""
    for row in range(len(source)):
        for column in range(0, source.shape[1], LANES):
            add_to(target, (row, column), load(source, (row, column)))
