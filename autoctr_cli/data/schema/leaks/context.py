"""Tell a fact about the user, the item or the placement from an outcome, by what determines it.

An item's flag is the same in all the item's rows, clicked or not. A like differs between them. So the rows
are grouped by each trusted column in turn, to see whether a suspect follows the groups.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.data.schema.leaks.evidence import SURE, Column, Target

_NO_GROUP = 0  # the code of a row whose value is missing or unknown, and which so has no peers
# How often a marked row's peers must be marked too, from 0 (as often as their labels explain) to 1 (always).
_AGREEMENT = 0.6
_MIN_ROWS = 5  # fewer marked rows with peers show nothing
_MIN_SHARE = 0.01  # nor does a smaller share of all the marked rows, which may be a few stray repeats
_MIN_SURE_ROWS = 50  # a smaller group may be all clicks by luck
_PAIRED_KEYS = 4  # the columns with the most values are also tried in pairs, as for a user with an item


@dataclass(frozen=True, eq=False)
class _Grouping:
    """The sampled rows, grouped by the value of a column or of a pair. Rows of one group are peers."""

    codes: np.ndarray  # [rows]: each row's group
    rows: np.ndarray  # [groups]: the number of sampled rows
    clicks: np.ndarray  # [groups]: the number of sampled clicks
    recurs: np.ndarray  # [groups]: whether it is known to have more than one training row, sampled or not


class Context:
    """The trusted columns, which say who was shown what and where. None of them may be a suspect itself."""

    def __init__(self, columns: Sequence[Column], target: Target) -> None:
        self._columns = columns
        self._target = target

    def explains(self, marked: np.ndarray) -> bool:
        """Return whether the trusted columns account for the rows that made another column suspect.

        `marked` is a bool mask [rows] of those rows. They are accounted for if some grouping determines which
        rows are marked, or if it already settles their label.
        """
        clicked = self._target.clicked
        rates_by_class = np.bincount(clicked, marked) / np.bincount(clicked)
        for grouping in self._groupings:
            marked_rows = np.bincount(grouping.codes[marked], minlength=len(grouping.rows))
            marked_clicks = np.bincount(grouping.codes[marked & clicked], minlength=len(grouping.rows))
            if _determines(grouping, marked_rows, marked_clicks, rates_by_class):
                return True
            if self._settles(grouping, marked_rows):
                return True
        return False

    @functools.cached_property
    def _groupings(self) -> list[_Grouping]:
        """A grouping by each trusted column but the lists, and by pairs of those with most values.

        The requests are a grouping too, since what all the rows of one share is no outcome of a single row.
        """
        numbers = [
            self._group_by(column.values, ~np.isnan(column.values))
            for column in self._columns
            if column.is_numeric
        ]
        # A vocabulary holds only the values that recur.
        categories = [
            self._group_by(column.values[:, 0], column.values[:, 0] >= RESERVED, all_recur=True)
            for column in self._columns
            if not column.is_numeric and column.values.shape[1] == 1
        ]
        largest = sorted(categories, key=lambda grouping: len(grouping.rows), reverse=True)[:_PAIRED_KEYS]
        pairs = [
            self._group_by(
                first.codes.astype(np.int64) << 32 | second.codes,
                (first.codes != _NO_GROUP) & (second.codes != _NO_GROUP),
            )
            for first, second in itertools.combinations(largest, 2)
        ]
        requests = self._target.requests
        by_request = [] if requests is None else [self._group_by(requests, np.ones(len(requests), bool))]
        return by_request + categories + numbers + pairs

    def _group_by(self, values: np.ndarray, known: np.ndarray, all_recur: bool = False) -> _Grouping:
        """Group the rows by `values`, leaving out those that are not `known`. Both have the shape [rows].

        `all_recur` says that every value is known to recur in training, even if the sample has it once.
        """
        codes = np.where(known, 1 + np.unique(values, return_inverse=True)[1], _NO_GROUP).astype(np.int32)
        rows = np.bincount(codes)
        clicks = np.bincount(codes, self._target.clicked)
        rows[_NO_GROUP] = 0
        clicks[_NO_GROUP] = 0
        return _Grouping(codes, rows, clicks, recurs=rows > (0 if all_recur else 1))

    def _settles(self, grouping: _Grouping, marked_rows: np.ndarray) -> bool:
        """Return whether most marked rows are in groups whose rows are surely clicked anyway.

        `marked_rows` counts them by group. The label is then a matter of fact, which an honest column may
        settle too. Age settles that a child is unmarried, so it is no sign of a leak that the child's place
        in the household does.
        """
        if self._target.mostly_clicks:
            return False
        non_clicks = (grouping.rows - grouping.clicks) * self._target.non_click_weight
        is_sure = (grouping.rows >= _MIN_SURE_ROWS) & (
            grouping.clicks >= SURE * (grouping.clicks + non_clicks)
        )
        return bool(marked_rows[is_sure].sum() > marked_rows.sum() / 2)


def _determines(
    grouping: _Grouping, marked_rows: np.ndarray, marked_clicks: np.ndarray, rates_by_class: np.ndarray
) -> bool:
    """Return whether a marked row's peers are marked too, far more often than their labels explain.

    `marked_rows` and `marked_clicks` are counts by group. `rates_by_class` holds the share of all non-clicks
    and the share of all clicks that are marked.
    """
    usable = (grouping.rows > 1) & (marked_rows > 0)
    if marked_rows[grouping.recurs].sum() < marked_rows.sum() / 2:
        # Most marked rows are alone, so the few peers may be impressions that were logged twice. Such copies
        # share their label, so only groups with both labels count.
        usable &= (grouping.clicks > 0) & (grouping.clicks < grouping.rows)
    marked = marked_rows[usable]
    if marked.sum() < max(_MIN_ROWS, _MIN_SHARE * marked_rows.sum()):
        return False
    peers = grouping.rows[usable] - 1
    peer_click_rates = (grouping.clicks[usable] - marked_clicks[usable] / marked) / peers
    observed = np.average((marked - 1) / peers, weights=marked)
    expected = np.interp(np.average(peer_click_rates, weights=marked), [0, 1], rates_by_class)
    return bool(expected < SURE and observed - expected >= _AGREEMENT * (1 - expected))
