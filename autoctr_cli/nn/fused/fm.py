"""The kernels of the factorisation-machine block.

In their equations, the e_i are a row's embeddings, [width] each: its `fields` and its `projected` values.
"""

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.blocks.fm import FactorisationMachine
from autoctr_cli.nn.fused.program import BlockSources, Buffer, Program
from autoctr_cli.nn.fused.projection import embeddings_of
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store, total


def fuse_fm(program: Program, machine: FactorisationMachine, sources: BlockSources, out: Buffer) -> None:
    """Add a factorisation machine over these sources, which writes `out`, [rows, 1]."""
    sums = np.empty((program.rows, sources.width), np.float32)
    with embeddings_of(program, machine.project, sources) as inputs:
        program.prepend(
            [_forward.bind(inputs.fields, inputs.projected, sums, out.values)],
            [_backward.bind(*inputs, sums, out.grads)],
        )


@Kernel
def _forward(fields: np.ndarray, projected: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """Compute the FM value in one pass, by multiplying each embedding with the sum of those before it.

    s = sum_i e_i                                    [rows, width], kept in `sums`
    out = sum(s) + sum_j <e_j, sum_(i<j) e_i>        [rows, 1]
    """
    for row in range(len(out)):
        value = splat(0)
        for column in range(0, sums.shape[1], LANES):
            running_sum = load(projected, (row, 0, column)) if projected.shape[1] else splat(0)
            for field in range(fields.shape[1]):
                embedding = load(fields, (row, field, column))
                value += embedding * running_sum
                running_sum += embedding
            store(sums, (row, column), running_sum)
            value += running_sum
        store(out, (row, 0), splat(total(value)))


@Kernel
def _backward(
    fields: np.ndarray,
    grad_fields: np.ndarray,
    projected: np.ndarray,
    grad_projected: np.ndarray,
    sums: np.ndarray,
    grad_out: np.ndarray,
) -> None:
    """Propagate d(out), [rows, 1], back to the embeddings, given their sums s from `_forward`.

    de_i = d(out) * (s - e_i + 1)        [rows, width]
    """
    for row in range(len(grad_out)):
        grad = total(load(grad_out, (row, 0)))  # a single value, which `load` converts from bf16
        for column in range(0, sums.shape[1], LANES):
            embedding_sum = load(sums, (row, column))
            for field in range(fields.shape[1]):
                others = embedding_sum - load(fields, (row, field, column))
                add_to(grad_fields, (row, field, column), grad * (others + 1))
            if projected.shape[1]:
                others = embedding_sum - load(projected, (row, 0, column))
                store(grad_projected, (row, 0, column), grad * (others + 1))
