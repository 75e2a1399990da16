"""Matrix products for a `Program`: torch's, except where that leaves half of the processor idle."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.simd import LANES, load, splat, store

_DEPTH, _BREADTH = 128, 4 * LANES  # of a panel, which stays in the first cache
# In fp32, torch's BLAS uses AVX-512 on Intel's processors alone.
_SLOW_BLAS = LANES == 16 and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def multiplying(a: Tensor, b: Tensor, out: Tensor) -> Callable[[], Any]:
    """A call that writes a @ b to `out`."""
    if _SLOW_BLAS and a.dtype == torch.float32 and torch.get_num_threads() == 1 and out.shape[1] >= 2 * LANES:
        return _multiply.bind(a.numpy(), b.numpy(), out.numpy(), torch.zeros(_DEPTH, _BREADTH).numpy())
    return partial(torch.mm, a, b, out=out)


@Kernel
def _multiply(x: np.ndarray, y: np.ndarray, out: np.ndarray, panel: np.ndarray) -> None:
    """Four rows by four vectors of `out` are summed in registers, over one panel of `y` after another."""
    if panel.shape[1] != _BREADTH:  # which tells the compiler that no vector of it is partial
        return
    for first in range(0, len(y), _DEPTH):
        depth, part = min(_DEPTH, len(y) - first), x[:, first:]
        for column in range(0, y.shape[1], _BREADTH):
            for k in range(depth):
                if y.strides[1] == y.itemsize:
                    for at in range(0, _BREADTH, LANES):
                        store(panel, (k, at), load(y, (first + k, column + at)))
                else:
                    for at in range(min(_BREADTH, y.shape[1] - column)):
                        panel[k, at] = y[np.uintp(first + k), np.uintp(column + at)]
            for top in range(0, len(out), 4):
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = splat(0)
                i, j = np.uintp(top), np.uintp(min(top + 1, len(out) - 1))
                m, n = np.uintp(min(top + 2, len(out) - 1)), np.uintp(min(top + 3, len(out) - 1))
                for k in range(depth):
                    y0, y1 = load(panel, (k, 0)), load(panel, (k, LANES))
                    y2, y3 = load(panel, (k, 2 * LANES)), load(panel, (k, 3 * LANES))
                    a, b, c, d = part[i, k], part[j, k], part[m, k], part[n, k]
                    a0, a1, a2, a3 = a0 + a * y0, a1 + a * y1, a2 + a * y2, a3 + a * y3
                    b0, b1, b2, b3 = b0 + b * y0, b1 + b * y1, b2 + b * y2, b3 + b * y3
                    c0, c1, c2, c3 = c0 + c * y0, c1 + c * y1, c2 + c * y2, c3 + c * y3
                    d0, d1, d2, d3 = d0 + d * y0, d1 + d * y1, d2 + d * y2, d3 + d * y3
                for row in range(top, min(top + 4, len(out))):
                    for at in range(column, column + _BREADTH, LANES):
                        store(out, (row, at), a0 + load(out, (row, at)) if first else a0)
                        a0, a1, a2 = a1, a2, a3
                    a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3 = (
                        b0,
                        b1,
                        b2,
                        b3,
                        c0,
                        c1,
                        c2,
                        c3,
                        d0,
                        d1,
                        d2,
                        d3,
                    )
