"""Which other rows a training row may see, so that no feature holds the row's own label.

A live memory shows a row all those that are older by its lag. Anything frozen shows it the earlier periods,
or in a log without a time the other folds. The rows of a request have one time and one fold, so none of them
sees another.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import combine_hashes
from autoctr_cli.features.encoding.rows import Rows

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Visibility:
    """Each row's group. A row sees the earlier groups if they are `ordered`, and else all the other groups.

    >>> earlier = Visibility.earlier_rows(np.array([1, 2, 2, 3]))
    >>> earlier.sums(codes=np.array([0, 0, 0, 0]), amounts=np.ones((4, 1))).ravel().tolist()
    [0.0, 1.0, 1.0, 3.0]
    """

    groups: np.ndarray  # integers from 0, [rows]
    ordered: bool

    @classmethod
    def earlier_rows(cls, times: np.ndarray) -> "Visibility":
        """Show each row all those with an earlier time."""
        return cls(np.unique(times, return_inverse=True)[1], ordered=True)

    @classmethod
    def earlier_periods(cls, times: np.ndarray, periods: int) -> "Visibility":
        """Cut the rows into periods of equally many, and show each row the periods before its own."""
        return cls(_period_ends(times, periods).searchsorted(times), ordered=True)

    @classmethod
    def other_folds(cls, rows: Rows) -> "Visibility":
        """Deal the rows into folds, and show each row the other folds.

        A row's fold comes from what it holds, so neither its label nor its place in the file decides. Equal
        rows go to successive folds, since a new row will see its equals too. The rows of a request share a
        fold, which comes from the request's id.
        """
        hashes = rows.in_order(np.concatenate([_content_hashes(rows, piece) for piece in rows.pieces()]))
        order = np.argsort(hashes, kind="stable")
        in_order = hashes[order]
        repeats = np.empty(len(rows), np.uint64)
        repeats[order] = np.arange(len(rows)) - in_order.searchsorted(in_order)
        folds = (hashes % np.uint64(FOLDS) + repeats) % np.uint64(FOLDS)
        if rows.features.requests is not None:
            requests = rows.features.requests[rows.in_split(np.arange(len(rows)))]
            folds = np.where(requests == ALONE, folds, requests % np.uint64(FOLDS))
        return cls(rows.same_within_unit(folds.astype(np.uint8)), ordered=False)

    def sums(self, codes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Add up, for each row, the `amounts` of the rows with the same code that it may see.

        `codes` are integers from 0, [rows]. `amounts` and the result are [rows, quantities].
        """
        group_count = int(self.groups.max(initial=0)) + 1
        cells = codes.astype(np.int64) * group_count + self.groups
        if not self.ordered:
            sums = [np.bincount(codes, part)[codes] - np.bincount(cells, part)[cells] for part in amounts.T]
            return np.column_stack(sums).clip(min=0)
        distinct, cell_of_row = np.unique(cells, return_inverse=True)
        first_of_code = distinct.searchsorted(distinct - distinct % group_count)
        totals = np.column_stack([np.bincount(cell_of_row, part) for part in amounts.T])
        before = totals.cumsum(0) - totals
        return (before - before[first_of_code])[cell_of_row].clip(min=0)

    def earlier_shares(self) -> np.ndarray:
        """Return the share of all the rows that lie in groups before each row's, [rows]."""
        sizes = np.bincount(self.groups)
        return (sizes.cumsum() - sizes)[self.groups] / len(self.groups)


def period_horizons(times: np.ndarray, periods: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return `Visibility.earlier_periods` as a rule that gives the latest time which rows of some times see.

    A training row's frozen memory is then about as stale as a validation row's, which sees training alone.
    """
    ends = np.r_[times.min() - 1, _period_ends(times, periods)]
    return lambda asked: ends[ends.searchsorted(asked) - 1]


def _period_ends(times: np.ndarray, periods: int) -> np.ndarray:
    """Return the last time of each period but the last. Rows of one time are in one period."""
    return np.sort(times)[np.arange(1, periods) * len(times) // periods]


def _content_hashes(rows: Rows, positions: np.ndarray) -> np.ndarray:
    stored = rows.in_split(positions)
    cells = np.hstack([rows.features.ids[stored], rows.features.bins[stored]])
    nonzero_cells = cells.T.astype(np.uint64) + np.uint64(1)  # a part of 0 voids a hash
    return combine_hashes(len(positions), nonzero_cells)
