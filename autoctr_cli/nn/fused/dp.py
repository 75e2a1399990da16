"""The dot-processor block in a `Program`. One row's Gram matrix is too small for a library's product."""

from typing import Any

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.mlp import read_fields
from autoctr_cli.nn.fused.program import Program, Sources, Value
from autoctr_cli.nn.fused.simd import LANES, add_to, first_lanes, item, load, splat, store, transpose


def fuse_dp(program: Program, processor: Any, sources: Sources, out: Value) -> None:
    def square(x: Value) -> None:
        program.before(
            [_square.bind(x.values, out.values)], [_through_square.bind(x.values, out.grads, x.grads)]
        )

    def reader(fields: np.ndarray, of_fields: np.ndarray, extra: np.ndarray, of_extra: np.ndarray) -> None:
        count, width = (
            -(-size // LANES) * LANES for size in (fields.shape[1] + extra.shape[1], sources.width)
        )
        rows, columns, lower = (
            np.zeros(shape, np.float32) for shape in ((count, width), (width, count), (count, count))
        )
        backward = _backward.bind(fields, of_fields, extra, of_extra, rows, lower, out.grads)
        program.before([_forward.bind(fields, extra, rows, columns, out.values)], [backward])

    if sources.fields:
        read_fields(program, processor.project, sources, reader)
    else:
        program.read(sources.dense, square)


@Kernel
def _forward(
    fields: np.ndarray, extra: np.ndarray, e: np.ndarray, turned: np.ndarray, out: np.ndarray
) -> None:
    """Four embeddings at a time meet a vector of others. `e` and `turned` are padded room for one row's."""
    own, width = fields.shape[1], fields.shape[2]
    count = own + extra.shape[1]
    for row in range(len(out)):
        for at in range(0, width, LANES):
            for j in range(count):
                store(e, (j, at), load(fields, (row, j, at)) if j < own else load(extra, (row, 0, at)))
            for i in range(0, count, LANES):
                transpose(e, (i, at), turned, (at, i))
        for j in range(0, count, 4):
            start = j * (j + 1) // 2
            for i in range(j // LANES * LANES, -1, -LANES):  # backwards, so that what overruns is overwritten
                a = b = c = d = splat(0)
                for k in range(width):
                    x = load(turned, (k, i))
                    a, b = a + x * item(e, (j, k)), b + x * item(e, (j + 1, k))
                    c, d = c + x * item(e, (j + 2, k)), d + x * item(e, (j + 3, k))
                store(out, (row, start + i), a)
                store(out, (row, start + j + 1 + i), b)
                store(out, (row, start + 2 * j + 3 + i), c)
                store(out, (row, start + 3 * j + 6 + i), d)


@Kernel
def _backward(
    fields: np.ndarray,
    of_fields: np.ndarray,
    extra: np.ndarray,
    of_extra: np.ndarray,
    e: np.ndarray,
    lower: np.ndarray,
    of_out: np.ndarray,
) -> None:
    """(L + L^T) e, for the gradient as a lower triangle L."""
    own, width = fields.shape[1], fields.shape[2]
    count = own + extra.shape[1]
    for row in range(len(of_out)):
        for j in range(count):
            for at in range(0, width, LANES):
                store(e, (j, at), load(fields, (row, j, at)) if j < own else load(extra, (row, 0, at)))
            for i in range(0, j + 1, LANES):
                store(lower, (j, i), first_lanes(load(of_out, (row, j * (j + 1) // 2 + i)), j + 1 - i))
        for j in range(0, count, 4):
            for at in range(0, width, LANES):
                a = b = c = d = splat(0)
                for i in range(j + 4):
                    x = load(e, (i, at))
                    a, b = a + x * item(lower, (j, i)), b + x * item(lower, (j + 1, i))
                    c, d = c + x * item(lower, (j + 2, i)), d + x * item(lower, (j + 3, i))
                for i in range(j, count):
                    x = load(e, (i, at))
                    a, b = a + x * item(lower, (i, j)), b + x * item(lower, (i, j + 1))
                    c, d = c + x * item(lower, (i, j + 2)), d + x * item(lower, (i, j + 3))
                for i in range(j, min(j + 4, count)):
                    if i < own:
                        add_to(of_fields, (row, i, at), a)
                    else:
                        store(of_extra, (row, 0, at), a)
                    a, b, c = b, c, d


@Kernel
def _square(x: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            store(out, (row, at), load(x, (row, at)) * load(x, (row, at)))


@Kernel
def _through_square(x: np.ndarray, of_out: np.ndarray, of_x: np.ndarray) -> None:
    for row in range(len(x)):
        for at in range(0, x.shape[1], LANES):
            store(of_x, (row, at), 2 * load(x, (row, at)) * load(of_out, (row, at)))
