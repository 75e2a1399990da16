"""Group rows by their request. A *request* is the candidates that were scored and shown together.

Each row names its request by a uint64. The rows of a request need not be neighbours.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

ALONE = 0  # in place of a request, this makes a row a request of its own
# The most rows that a model looks across at once. It bounds the memory and the time of attention.
MAX_REQUEST_ROWS = 1000


@dataclass(frozen=True, eq=False)
class RequestGroups:
    """The requests of some rows, numbered from 0 in the order of their first rows.

    >>> groups = RequestGroups.of(np.uint64([7, 9, 7, ALONE, ALONE]))
    >>> groups.numbers.tolist(), groups.sizes.tolist(), groups.order.tolist()
    ([0, 1, 0, 2, 3], [2, 1, 1, 1], [0, 2, 1, 3, 4])

    Attributes:
        numbers: The number of each row's request, as int64 [rows].
    """

    numbers: np.ndarray

    @classmethod
    def of(cls, requests: np.ndarray) -> "RequestGroups":
        """Group rows by their `requests` [rows], in which equal values other than ALONE belong together."""
        # Nearly every log has a request's rows side by side, so only the first row of each run is sorted.
        starts_run = np.ones(len(requests), bool)
        starts_run[1:] = (requests[1:] != requests[:-1]) | (requests[1:] == ALONE)
        run_requests = requests[starts_run]
        _, first_runs, inverse = np.unique(run_requests, return_index=True, return_inverse=True)
        runs = np.arange(len(run_requests))
        first_run = np.where(run_requests == ALONE, runs, first_runs[inverse])
        run_numbers = ((first_run == runs).cumsum() - 1)[first_run]
        return cls(run_numbers[starts_run.cumsum() - 1])

    def __len__(self) -> int:
        return len(self.sizes)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows of each request, as [requests]."""
        return np.bincount(self.numbers)

    @functools.cached_property
    def are_adjacent(self) -> bool:
        """Whether the rows of each request are neighbours."""
        return bool((self.numbers[1:] >= self.numbers[:-1]).all())

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The positions [rows] of the first request's rows, then of the second's, and so on."""
        return np.arange(len(self.numbers)) if self.are_adjacent else np.argsort(self.numbers, kind="stable")

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The place in `order` at which each request begins, as [requests]."""
        return self.sizes.cumsum() - self.sizes

    @property
    def first_rows(self) -> np.ndarray:
        """The position of each request's first row, as [requests]."""
        return self.order[self.starts]

    @property
    def is_alone(self) -> np.ndarray:
        """A mask [rows] of the rows that are the only one of their request."""
        return (self.sizes == 1)[self.numbers]

    def without_oversized(self) -> "RequestGroups":
        """Return the groups that a member looks across: a request above MAX_REQUEST_ROWS is lone rows."""
        if self.sizes.max(initial=0) <= MAX_REQUEST_ROWS:
            return self
        is_oversized = (self.sizes > MAX_REQUEST_ROWS)[self.numbers]
        return RequestGroups.of(np.where(is_oversized, ALONE, self.numbers + 1))

    def rows_of(self, requests: np.ndarray) -> np.ndarray:
        """Return the positions of the rows of the requests with these numbers, one request after another."""
        sizes = self.sizes[requests]
        shifts = self.starts[requests] - (sizes.cumsum() - sizes)
        return self.order[shifts.repeat(sizes) + np.arange(sizes.sum())]

    def pieces(self, most_rows: int) -> Iterator[np.ndarray]:
        """Yield `order` in pieces of whole requests. Only a single request can have more than `most_rows`."""
        ends = self.starts + self.sizes
        first = 0
        while first < len(self):
            start = self.starts[first]
            last = max(first, ends.searchsorted(start + most_rows, "right") - 1)
            yield self.order[start : ends[last]]
            first = last + 1

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up `values` [rows, ...] within each request, and return float64 [requests, ...]."""
        return np.add.reduceat(values[self.order], self.starts, dtype=np.float64)

    def places(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's place [rows] in its request, where the highest of the `scores` has place 0.

        Rows with equal scores keep their order.
        """
        best_first = np.lexsort((-scores, self.numbers))
        places = np.empty(len(scores), np.int64)
        places[best_first] = np.arange(len(scores)) - self.starts.repeat(self.sizes)
        return places
