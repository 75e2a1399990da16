"""Tell a fact about the user, the item or the placement from an outcome, by what determines it.

An item's flag is the same in all the item's rows, clicked or not. A like differs between them.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.data.schema.leaks.evidence import SURE, Column, Target

_NO_VALUE = 0  # the code of a row that has no peers by a key
_AGREEMENT = 0.6  # on a scale from what the labels explain, 0, to always, 1
_MIN_ROWS = 5
_MIN_SURE_ROWS = 50  # a smaller group may be all clicks by luck
_PAIRED_KEYS = 4  # the columns with the most values are also tried in pairs, as for a user with an item


@dataclass(frozen=True, eq=False)
class _Key:
    """A grouping of the sampled rows. Rows of one group are peers."""

    codes: np.ndarray  # each row's group
    rows: np.ndarray  # by group
    clicks: np.ndarray  # by group
    recurs: np.ndarray  # by group: whether it is known to have several training rows, sampled or not


class Context:
    """The columns that say who was shown what, and where. None of them may be under suspicion itself."""

    def __init__(self, columns: Sequence[Column], target: Target) -> None:
        self._columns = columns
        self._target = target

    def explains(self, marked: np.ndarray) -> bool:
        """Return whether some key determines which rows are marked, or settles their label without them."""
        clicked = self._target.clicked
        rates_by_class = np.bincount(clicked, marked) / np.bincount(clicked)
        for key in self._keys:
            marked_rows = np.bincount(key.codes[marked], minlength=len(key.rows))
            marked_clicks = np.bincount(key.codes[marked & clicked], minlength=len(key.rows))
            if _determines(key, marked_rows, marked_clicks, rates_by_class):
                return True
            if self._settles(key, marked_rows):
                return True
        return False

    @functools.cached_property
    def _keys(self) -> list[_Key]:
        numbers = [
            self._key(column.values, ~np.isnan(column.values))
            for column in self._columns
            if column.is_numeric
        ]
        # A vocabulary holds only the values that recur.
        categories = [
            self._key(column.values[:, 0], column.values[:, 0] >= RESERVED, all_recur=True)
            for column in self._columns
            if not column.is_numeric and column.values.shape[1] == 1
        ]
        largest = sorted(categories, key=lambda key: len(key.rows), reverse=True)[:_PAIRED_KEYS]
        pairs = [
            self._key(
                first.codes.astype(np.int64) << 32 | second.codes,
                (first.codes != _NO_VALUE) & (second.codes != _NO_VALUE),
            )
            for first, second in itertools.combinations(largest, 2)
        ]
        return categories + numbers + pairs

    def _key(self, values: np.ndarray, known: np.ndarray, all_recur: bool = False) -> _Key:
        codes = np.where(known, 1 + np.unique(values, return_inverse=True)[1], _NO_VALUE).astype(np.int32)
        rows = np.bincount(codes)
        clicks = np.bincount(codes, self._target.clicked)
        rows[_NO_VALUE] = clicks[_NO_VALUE] = 0
        return _Key(codes, rows, clicks, recurs=rows > (0 if all_recur else 1))

    def _settles(self, key: _Key, marked_rows: np.ndarray) -> bool:
        """Return whether most marked rows are in groups whose rows are surely clicked anyway.

        The label is then a matter of fact, which an honest column may settle too. Age settles that a child is
        unmarried, so it is no sign of a leak that the child's place in the household does.
        """
        if self._target.mostly_clicks:
            return False
        non_clicks = (key.rows - key.clicks) * self._target.non_click_weight
        is_sure = (key.rows >= _MIN_SURE_ROWS) & (key.clicks >= SURE * (key.clicks + non_clicks))
        return bool(marked_rows[is_sure].sum() > marked_rows.sum() / 2)


def _determines(
    key: _Key, marked_rows: np.ndarray, marked_clicks: np.ndarray, rates_by_class: np.ndarray
) -> bool:
    """Return whether a marked row's peers are marked too, far more often than their labels explain."""
    usable = (key.rows > 1) & (marked_rows > 0)
    if marked_rows[key.recurs].sum() < marked_rows.sum() / 2:
        # These few peers may be impressions that were logged twice. Such copies share their label.
        usable &= (key.clicks > 0) & (key.clicks < key.rows)
    marked = marked_rows[usable]
    if marked.sum() < _MIN_ROWS:
        return False
    peers = key.rows[usable] - 1
    peer_click_rates = (key.clicks[usable] - marked_clicks[usable] / marked) / peers
    observed = np.average((marked - 1) / peers, weights=marked)
    expected = np.interp(np.average(peer_click_rates, weights=marked), [0, 1], rates_by_class)
    return bool(expected < SURE and observed - expected >= _AGREEMENT * (1 - expected))
