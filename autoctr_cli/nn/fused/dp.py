"""The kernels of the dot-processor block.

One row's Gram matrix is too small for a library's matrix product to be fast, so these kernels have their own.
In their equations, E is a row's n embeddings, [n, width]: its `fields` and then its `projected` values.
The output lists the lower triangle of E E^T line by line, so the pair (j, i) with i <= j is at
j (j + 1) / 2 + i. Both kernels work on four lines at a time, whose sums stay in registers.
"""

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.blocks.dp import DotProcessor, Square
from autoctr_cli.nn.fused.program import BlockSources, Buffer, Program
from autoctr_cli.nn.fused.projection import embeddings_of
from autoctr_cli.nn.fused.simd import (
    LANES,
    add_to,
    first_lanes,
    item,
    load,
    round_up,
    splat,
    store,
    transpose,
)


def fuse_dot_processor(program: Program, processor: DotProcessor, sources: BlockSources, out: Buffer) -> None:
    """Add the dot products of these sources' embeddings, which go to `out`, [rows, n (n + 1) / 2]."""
    with embeddings_of(program, processor.project, sources) as inputs:
        # The scratch arrays hold one row's matrices, padded with zeros to whole vectors.
        count = round_up(inputs.fields.shape[1] + inputs.projected.shape[1], LANES)
        width = round_up(sources.width, LANES)
        embeddings = np.zeros((count, width), np.float32)
        transposed = np.zeros((width, count), np.float32)
        triangle = np.zeros((count, count), np.float32)
        program.prepend(
            [_dots.bind(inputs.fields, inputs.projected, embeddings, transposed, out.values)],
            [_dots_backward.bind(*inputs, embeddings, triangle, out.grads)],
        )


def fuse_square(program: Program, square: Square, sources: BlockSources, out: Buffer) -> None:
    """Add the squares of these sources' plain values, which go to `out`, [rows, dense]."""
    with program.joined(sources.dense) as x:
        program.prepend(
            [_square.bind(x.values, out.values)], [_square_backward.bind(x.values, out.grads, x.grads)]
        )


@Kernel
def _dots(
    fields: np.ndarray, projected: np.ndarray, embeddings: np.ndarray, transposed: np.ndarray, out: np.ndarray
) -> None:
    """Compute out = tril(E E^T), [rows, n (n + 1) / 2]. The other two arrays are room for E and E^T."""
    _, field_count, width = fields.shape
    count = field_count + projected.shape[1]
    for row in range(len(out)):
        for column in range(0, width, LANES):
            for j in range(count):
                values = (
                    load(fields, (row, j, column)) if j < field_count else load(projected, (row, 0, column))
                )
                store(embeddings, (j, column), values)
            for i in range(0, count, LANES):
                transpose(embeddings, (i, column), transposed, (column, i))
        for j in range(0, count, 4):
            line_start = j * (j + 1) // 2
            # A line's last vector runs over into the next lines. Going backwards overwrites that.
            for i in range(j // LANES * LANES, -1, -LANES):
                dots0 = dots1 = dots2 = dots3 = splat(0)
                for k in range(width):
                    partners = load(transposed, (k, i))
                    dots0 += partners * item(embeddings, (j, k))
                    dots1 += partners * item(embeddings, (j + 1, k))
                    dots2 += partners * item(embeddings, (j + 2, k))
                    dots3 += partners * item(embeddings, (j + 3, k))
                # Line j has j + 1 pairs, and each line has one more than the last.
                store(out, (row, line_start + i), dots0)
                store(out, (row, line_start + j + 1 + i), dots1)
                store(out, (row, line_start + 2 * j + 3 + i), dots2)
                store(out, (row, line_start + 3 * j + 6 + i), dots3)


@Kernel
def _dots_backward(
    fields: np.ndarray,
    grad_fields: np.ndarray,
    projected: np.ndarray,
    grad_projected: np.ndarray,
    embeddings: np.ndarray,
    triangle: np.ndarray,
    grad_out: np.ndarray,
) -> None:
    """Propagate d(out), [rows, n (n + 1) / 2], back to the embeddings.

        T = d(out), laid out as a lower triangle         [n, n] for each row, in `triangle`
        dE = T E + T^T E                                 [n, width] for each row

    `embeddings` is room for E.
    """
    _, field_count, width = fields.shape
    count = field_count + projected.shape[1]
    for row in range(len(grad_out)):
        for j in range(count):
            for column in range(0, width, LANES):
                values = (
                    load(fields, (row, j, column)) if j < field_count else load(projected, (row, 0, column))
                )
                store(embeddings, (j, column), values)
            line_start = j * (j + 1) // 2
            for i in range(0, j + 1, LANES):
                store(triangle, (j, i), first_lanes(load(grad_out, (row, line_start + i)), j + 1 - i))
        for j in range(0, count, 4):
            for column in range(0, width, LANES):
                grad0 = grad1 = grad2 = grad3 = splat(0)
                for i in range(j + 4):  # T E
                    partner = load(embeddings, (i, column))
                    grad0 += partner * item(triangle, (j, i))
                    grad1 += partner * item(triangle, (j + 1, i))
                    grad2 += partner * item(triangle, (j + 2, i))
                    grad3 += partner * item(triangle, (j + 3, i))
                for i in range(j, count):  # T^T E
                    partner = load(embeddings, (i, column))
                    grad0 += partner * item(triangle, (i, j))
                    grad1 += partner * item(triangle, (i, j + 1))
                    grad2 += partner * item(triangle, (i, j + 2))
                    grad3 += partner * item(triangle, (i, j + 3))
                for i in range(j, min(j + 4, count)):
                    if i < field_count:
                        add_to(grad_fields, (row, i, column), grad0)
                    else:
                        store(grad_projected, (row, 0, column), grad0)
                    # Registers cannot be indexed, so each sum moves up to the front in its turn.
                    grad0 = grad1
                    grad1 = grad2
                    grad2 = grad3


@Kernel
def _square(x: np.ndarray, out: np.ndarray) -> None:
    """Compute out = x * x, where both are [rows, dense]."""
    for row in range(len(x)):
        for column in range(0, x.shape[1], LANES):
            values = load(x, (row, column))
            store(out, (row, column), values * values)


@Kernel
def _square_backward(x: np.ndarray, grad_out: np.ndarray, grad_x: np.ndarray) -> None:
    """Compute dx = 2 x * d(out), where all are [rows, dense]."""
    for row in range(len(x)):
        for column in range(0, x.shape[1], LANES):
            store(grad_x, (row, column), 2 * load(x, (row, column)) * load(grad_out, (row, column)))
