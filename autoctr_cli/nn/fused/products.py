"""Matrix products for a `Program`: torch's, except where those leave half of the processor idle."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.simd import LANES, load, splat, store

# The kernel copies its right factor panel by panel into a buffer that stays in the first-level cache.
_PANEL_ROWS = 128
_PANEL_COLUMNS = 4 * LANES
_MIN_COLUMNS = 2 * LANES  # a narrower product would waste most of each panel

# In fp32, torch's BLAS uses AVX-512 on Intel's processors alone.
_SLOW_BLAS = LANES == 16 and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def bind_product(a: Tensor, b: Tensor, out: Tensor) -> Callable[[], Any]:
    """Return a call that computes out = a @ b, from [m, k] and [k, n] to [m, n], whenever it is made.

    The factors may be transposed views, but the rows of `out` must be contiguous.
    """
    is_kernel_faster = (
        _SLOW_BLAS
        and a.dtype == torch.float32
        and torch.get_num_threads() == 1
        and out.shape[1] >= _MIN_COLUMNS
    )
    if not is_kernel_faster:
        return partial(torch.mm, a, b, out=out)
    panel = torch.zeros(_PANEL_ROWS, _PANEL_COLUMNS)  # torch aligns it to a cache line
    return _multiply.bind(a.numpy(), b.numpy(), out.numpy(), panel.numpy())


@Kernel
def _multiply(x: np.ndarray, y: np.ndarray, out: np.ndarray, panel: np.ndarray) -> None:
    """Compute out = x @ y, from [m, k] and [k, n] to [m, n], one panel of y after another.

    For each panel, a tile of `out` of four rows (a to d) by four vectors (0 to 3) is summed in sixteen
    registers. They are written out one by one because registers cannot be indexed.
    """
    if panel.shape[1] != _PANEL_COLUMNS:  # which tells the compiler that no vector of the panel is partial
        return
    last_row = len(out) - 1
    for first_k in range(0, len(y), _PANEL_ROWS):
        depth = min(_PANEL_ROWS, len(y) - first_k)
        x_part = x[:, first_k:]
        for first_column in range(0, y.shape[1], _PANEL_COLUMNS):
            for k in range(depth):
                if y.strides[1] == y.itemsize:
                    for offset in range(0, _PANEL_COLUMNS, LANES):
                        store(panel, (k, offset), load(y, (first_k + k, first_column + offset)))
                else:
                    for offset in range(min(_PANEL_COLUMNS, y.shape[1] - first_column)):
                        panel[k, offset] = y[np.uintp(first_k + k), np.uintp(first_column + offset)]

            for first_row in range(0, len(out), 4):
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = splat(0)
                # A tile that overhangs repeats the last row. An unsigned index needs no check of its sign.
                row_a = np.uintp(first_row)
                row_b = np.uintp(min(first_row + 1, last_row))
                row_c = np.uintp(min(first_row + 2, last_row))
                row_d = np.uintp(min(first_row + 3, last_row))
                for k in range(depth):
                    y0 = load(panel, (k, 0))
                    y1 = load(panel, (k, LANES))
                    y2 = load(panel, (k, 2 * LANES))
                    y3 = load(panel, (k, 3 * LANES))
                    a = x_part[row_a, k]
                    b = x_part[row_b, k]
                    c = x_part[row_c, k]
                    d = x_part[row_d, k]
                    a0 += a * y0
                    a1 += a * y1
                    a2 += a * y2
                    a3 += a * y3
                    b0 += b * y0
                    b1 += b * y1
                    b2 += b * y2
                    b3 += b * y3
                    c0 += c * y0
                    c1 += c * y1
                    c2 += c * y2
                    c3 += c * y3
                    d0 += d * y0
                    d1 += d * y1
                    d2 += d * y2
                    d3 += d * y3

                # Only a0 is ever stored. Each of the other sums moves up to it in its turn.
                for row in range(first_row, min(first_row + 4, len(out))):
                    for column in range(first_column, first_column + _PANEL_COLUMNS, LANES):
                        store(out, (row, column), a0 + load(out, (row, column)) if first_k else a0)
                        a0 = a1
                        a1 = a2
                        a2 = a3
                    a0 = b0
                    a1 = b1
                    a2 = b2
                    a3 = b3
                    b0 = c0
                    b1 = c1
                    b2 = c2
                    b3 = c3
                    c0 = d0
                    c1 = d1
                    c2 = d2
                    c3 = d3
