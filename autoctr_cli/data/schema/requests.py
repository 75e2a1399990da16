"""Decide which rows are one request, from their ids and their times.

Rows with the same id are one request, unless a long pause lies between them: then the id has been used again.
All the rows of a request were scored at once, so each of them has the features of its first row's time.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, combine_hashes

LONGEST_PAUSE = 3600 * SECOND  # between two rows of one request


class Requests(NamedTuple):
    """Each row's request, as `Encoded.requests` has it, and the moment at which that request was scored."""

    ids: np.ndarray  # uint64 [rows]
    moments: np.ndarray  # int64 [rows], with NO_MOMENT if no row of the request has a time


def find_requests(hashes: np.ndarray, moments: np.ndarray) -> Requests:
    """Return the requests of some rows. The result does not depend on their order.

    Args:
        hashes: The `row_keys` of the request column, as uint64 [rows]. A row with an empty id stays ALONE.
        moments: Each row's time as int64 microseconds [rows], or NO_MOMENT. A row without a time joins the
            last request that has its id.

    >>> from autoctr_cli.core.requests import RequestGroups
    >>> day = 86_400 * SECOND
    >>> requests = find_requests(np.uint64([7, 7, 7, ALONE]), np.array([5, 0, day, 9]))
    >>> RequestGroups.of(requests.ids).numbers.tolist(), requests.moments.tolist() == [0, 0, day, 9]
    ([0, 0, 1, 2], True)
    """
    spans = Spans.of_rows(hashes, moments).merged().with_timeless_rows_joined()
    row_spans = spans.find(hashes, moments)
    return Requests(spans.ids[row_spans], spans.firsts[row_spans])


class Spans(NamedTuple):
    """Groups of rows that belong to one request, each with its id's hash and its first and last moment.

    The spans of a log's chunks can be merged in any order, so a log is indexed without holding its rows.

    >>> first_chunk = Spans.of_rows(np.uint64([7, 7, 9]), np.array([5, 5, 6]))
    >>> second_chunk = Spans.of_rows(np.uint64([7]), np.array([2]))
    >>> spans = Spans.join([first_chunk, second_chunk]).merged()
    >>> spans.firsts.tolist(), spans.lasts.tolist(), spans.sizes.tolist()
    ([2, 6], [5, 6], [3, 1])
    """

    hashes: np.ndarray  # uint64 [spans]
    firsts: np.ndarray  # int64 [spans]
    lasts: np.ndarray  # int64 [spans]
    sizes: np.ndarray  # int64 [spans]: the number of rows

    @classmethod
    def of_rows(cls, hashes: np.ndarray, moments: np.ndarray) -> "Spans":
        """Return a span for each run of neighbouring rows that have one id and one moment."""
        starts = np.flatnonzero(_starts_a_run(hashes, moments))
        return cls(hashes[starts], moments[starts], moments[starts], np.diff(starts, append=len(hashes)))

    @classmethod
    def join(cls, parts: Iterable["Spans"]) -> "Spans":
        """Return the spans of one or more parts, not yet merged."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def ids(self) -> np.ndarray:
        """The value of `Encoded.requests` for each span, which tells the uses of a recurring id apart."""
        nonzero_moments = self.firsts.view(np.uint64) << np.uint64(1) | np.uint64(1)  # a 0 voids a hash
        return combine_hashes(len(self.hashes), [self.hashes, nonzero_moments])

    def take(self, positions: np.ndarray) -> "Spans":
        """Return the spans at these positions, or where this mask is true."""
        return Spans(*(array[positions] for array in self))

    def merged(self) -> "Spans":
        """Merge the spans of an id that no long pause parts, and sort the result by hash and by time."""
        spans = self.take(np.lexsort((self.firsts, self.hashes)))
        # With an id's ends sorted too, a gap opens where a start lies beyond the end just before it.
        if (spans.firsts != spans.lasts).any():
            spans = spans._replace(lasts=spans.lasts[np.lexsort((spans.lasts, spans.hashes))])
        follows_pause = spans.firsts[1:] - LONGEST_PAUSE > spans.lasts[:-1]
        starts_request = spans.hashes == ALONE
        starts_request[:1] = True
        starts_request[1:] |= (spans.hashes[1:] != spans.hashes[:-1]) | follows_pause
        starts = np.flatnonzero(starts_request)
        lasts = np.maximum.reduceat(spans.lasts, starts)
        return Spans(spans.hashes[starts], spans.firsts[starts], lasts, np.add.reduceat(spans.sizes, starts))

    def with_timeless_rows_joined(self) -> "Spans":
        """Count the rows without a time to the last request of their id. Call it after the last merge."""
        joins_previous = (self.firsts == NO_MOMENT) & (self.hashes != ALONE)
        joins_previous[:1] = False
        joins_previous[1:] &= self.hashes[1:] == self.hashes[:-1]
        starts = np.flatnonzero(~joins_previous)
        return self.take(starts)._replace(sizes=np.add.reduceat(self.sizes, starts))

    def find(self, hashes: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Return the position [rows] of each row's span. The spans must be merged from these very rows."""
        starts_run = _starts_a_run(hashes, moments)
        run_moments = moments[starts_run]
        low = self.hashes.searchsorted(hashes[starts_run], "left")
        high = self.hashes.searchsorted(hashes[starts_run], "right")
        # Where an id recurs, bisect its spans for the last one that has begun.
        while len(undecided := np.flatnonzero(high - low > 1)):
            middle = (low[undecided] + high[undecided]) // 2
            has_begun = self.firsts[middle] <= run_moments[undecided]
            low[undecided[has_begun]] = middle[has_begun]
            high[undecided[~has_begun]] = middle[~has_begun]
        return np.minimum(low, len(self.hashes) - 1)[starts_run.cumsum() - 1]


def _starts_a_run(hashes: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that differ from the row before them in id or moment, or are ALONE."""
    starts_run = hashes == ALONE
    starts_run[:1] = True
    starts_run[1:] |= (hashes[1:] != hashes[:-1]) | (moments[1:] != moments[:-1])
    return starts_run
