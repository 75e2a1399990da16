"""The inputs of a block that works on embeddings, with its plain values projected to one more."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import nn

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.program import BlockSources, Program
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store


class Embeddings(NamedTuple):
    """The embeddings that a block reads, with room for their gradients.

    Attributes:
        fields: The table's embeddings, [rows, fields, width], perhaps of no fields.
        grad_fields: Their gradient. Other blocks share it, so a block must add to it.
        projected: The block's projected plain values, [rows, 1, width], or [rows, 0, width] if it has none.
        grad_projected: Their gradient, which the block must overwrite.
    """

    fields: np.ndarray
    grad_fields: np.ndarray
    projected: np.ndarray
    grad_projected: np.ndarray


@contextlib.contextmanager
def embeddings_of(program: Program, project: nn.Linear | None, sources: BlockSources) -> Iterator[Embeddings]:
    """Provide a block's embeddings. Add the block's own kernels inside the `with` block.

    On leaving it, the block's `dense_as_field` layer, `project`, is added before them.
    """
    fields = program.buffer_of(*sources.fields) if sources.fields else program.new_buffer(0)
    projected = program.new_buffer(sources.width if project else 0)
    yield Embeddings(*fields.as_fields(sources.width), *projected.as_fields(sources.width))
    if project:
        bias, grad_bias = program.small_weight(project.bias)
        program.prepend(
            [_add_bias.bind(bias, projected.values)], [_add_bias_backward.bind(projected.grads, grad_bias)]
        )
        with program.joined(sources.dense) as x:
            program.prepend_product(x, project.weight, projected)


@Kernel
def _add_bias(bias: np.ndarray, out: np.ndarray) -> None:
    """Compute out += bias, where out is [rows, width] and the bias [1, width]."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            add_to(out, (row, column), load(bias, (0, column)))


@Kernel
def _add_bias_backward(grad_out: np.ndarray, grad_bias: np.ndarray) -> None:
    """Compute d(bias) = sum_rows d(out), from [rows, width] to [1, width]."""
    for column in range(0, grad_out.shape[1], LANES):
        grad = splat(0)
        for row in range(len(grad_out)):
            grad += load(grad_out, (row, column))
        store(grad_bias, (0, column), grad)
