"""Sum and write whole rows. On a CPU, torch does both a number at a time, three to six times slower."""

import functools

import numpy as np
import scipy.sparse
from torch import Tensor, from_numpy

_FEW = 4096  # rows; below it SciPy's checks cost more than they save


def sum_rows(values: Tensor, targets: Tensor, count: int) -> Tensor:
    """[count, columns], in which row i is the sum of the `values` whose target is i."""
    if not values.is_cpu or len(values) < _FEW:
        return values.new_zeros(count, values.shape[1]).index_add_(0, targets, values)
    ones, starts = _one_each(len(values))
    matrix = scipy.sparse.csc_array((ones, targets.numpy(), starts), (count, len(ones)))
    return from_numpy(matrix @ values.numpy())


def put_rows(table: Tensor, rows: Tensor, values: Tensor) -> None:
    """table[rows] = values."""
    if table.is_cpu:
        _records(table).put(rows.numpy(), _records(values))
    else:
        table.index_copy_(0, rows, values)


@functools.lru_cache(maxsize=2)
def _one_each(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.ones(count, np.float32), np.arange(count + 1)


def _records(matrix: Tensor) -> np.ndarray:
    return matrix.numpy().view(f"V{matrix.shape[1] * matrix.element_size()}")
