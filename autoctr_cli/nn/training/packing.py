"""Pack whole requests into batches that have few distinct lengths, as the fused step wants them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.requests import MAX_REQUEST_ROWS, RequestGroups


class Packed(NamedTuple):
    """One batch. It is filled up to its length with the rows that come next, which must get no weight.

    Attributes:
        positions: The rows, one request after another.
        requests: The `Batch.requests` of those rows.
        real_rows: How many of them, from the first on, are whole requests and no filling.
    """

    positions: np.ndarray
    requests: np.ndarray
    real_rows: int


def pack(requests: RequestGroups, chosen: np.ndarray, batch_size: int) -> Iterator[Packed]:
    """Yield the `chosen` requests in their order, as many in each batch as fit into `batch_size` rows.

    A request that is larger than that is a batch by itself, whose length is a multiple of `batch_size`.

    >>> requests = RequestGroups(np.array([0, 0, 1, 1, 2]))
    >>> [(batch.positions.tolist(), batch.real_rows) for batch in pack(requests, np.arange(3), batch_size=3)]
    [([0, 1, 2], 2), ([2, 3, 4], 3)]
    """
    positions = requests.rows_of(chosen)
    sizes = requests.sizes[chosen]
    starts_request = np.zeros(len(positions), bool)
    starts_request[sizes.cumsum() - sizes] = True
    for start, stop in _cuts(sizes, batch_size):
        length = _rounded_up(stop - start, batch_size)
        places = np.arange(start, start + length) % len(positions)  # the last batch is filled from the first
        yield Packed(positions[places], starts_request[places].cumsum(dtype=np.int32) - 1, stop - start)


def longest_batch(batch_size: int) -> int:
    """Return the most rows that a batch can have, which a large request may make more than `batch_size`."""
    return _rounded_up(MAX_REQUEST_ROWS, batch_size)


def packed_count(sizes: np.ndarray, batch_size: int) -> int:
    """Return the number of batches that requests of these sizes make."""
    return sum(1 for _ in _cuts(sizes, batch_size))


def _rounded_up(rows: int, batch_size: int) -> int:
    """Round a number of rows up to a multiple of `batch_size`."""
    return -(-rows // batch_size) * batch_size


def _cuts(sizes: np.ndarray, batch_size: int) -> Iterator[tuple[int, int]]:
    """Yield the rows at which each batch's whole requests start and stop."""
    ends = sizes.cumsum()
    start = 0
    done = 0
    while done < len(sizes):
        done = max(done + 1, int(ends.searchsorted(start + batch_size, "right")))
        stop = int(ends[done - 1])
        yield start, stop
        start = stop
