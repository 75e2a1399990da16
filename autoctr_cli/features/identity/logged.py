"""Rows and outcomes in the form in which they are counted, with the hashes by which they find each other.

An *outcome key* is a set of columns by which an outcome that comes by itself finds its impression, such as
the request and the item. `IdentityScheme.outcome_keys` lists them. Moments are int64 microseconds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import (
    NO_KEY,
    NO_MOMENT,
    are_unreadable,
    as_moments,
    combine_hashes,
    row_keys,
    row_moments,
    row_times,
)
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.events import BEFORE_ALL, Events

NO_ROW = -1  # the position of the impression of an outcome that has none


class Marks(NamedTuple):
    """When some rows were logged, and the hashes of their request and their outcome keys.

    Attributes:
        moments: The row's own time [rows], or NO_MOMENT. Its request may have begun earlier.
        requests: The hash [rows] of the request's id, or ALONE if the row has none.
        keys: The hash [rows, outcome keys] of each key, or NO_KEY if the row lacks a cell of it.
    """

    moments: np.ndarray
    requests: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, scheme: IdentityScheme, chunk: Chunk) -> "Marks":
        """Read the marks of a chunk, which need not have any of their columns."""
        keys = np.empty((len(chunk), len(scheme.outcome_keys)), np.uint64)
        for number, columns in enumerate(scheme.outcome_keys):
            keys[:, number] = key_of(chunk, columns)
        return cls(_own_moments(scheme, chunk), column_hashes(chunk, scheme.request), keys)

    @classmethod
    def join(cls, parts: Sequence["Marks"]) -> "Marks":
        """Concatenate the rows of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, positions: np.ndarray | slice) -> "Marks":
        """Return the rows that an index array, a mask or a slice selects."""
        return Marks(*(array[positions] for array in self))


class LoggedRows(NamedTuple):
    """Impressions with all that it takes to count them. An aggregated row is here once for each outcome.

    Attributes:
        impressions: Their identities, for a ledger.
        marks: What their requests and their outcomes find them by.
        events: Their labels and weights, and the cells that a memory reads. Without one there are no cells.
        click_weights: The weight [rows] that a click would have. In a sampled log, a non-click has more.

    Example::

        counted = count_rows(ledger, LoggedRows(impressions, Marks.of(scheme, chunk), events, events.weights))
    """

    impressions: Impressions
    marks: Marks
    events: Events
    click_weights: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["LoggedRows"]) -> "LoggedRows":
        """Concatenate the rows of `parts`."""
        return cls(
            Impressions.join([part.impressions for part in parts]),
            Marks.join([part.marks for part in parts]),
            Events.join([part.events for part in parts]),
            np.concatenate([part.click_weights for part in parts]),
        )

    def take(self, positions: np.ndarray | slice) -> "LoggedRows":
        """Return the rows that an index array, a mask or a slice selects."""
        return LoggedRows(
            self.impressions.take(positions),
            self.marks.take(positions),
            self.events.take(positions),
            self.click_weights[positions],
        )

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.click_weights)

    @property
    def entries(self) -> Entries:
        """The rows as a ledger takes them."""
        events = self.events
        return Entries.of(self.impressions, events.labels, events.weights, events.outcome_values)


class LoneOutcomes(NamedTuple):
    """Outcomes that came without their impressions' cells, all under one outcome key. Arrays are [outcomes].

    Attributes:
        keys: The hash of the key, as in `Marks.keys`.
        moments: When the outcome happened, or NO_MOMENT if that is not known.
        earliest: The earliest time of an impression whose attribution window reaches the outcome.
        labels: The position of the outcome's label among the model's. The positions after the last label's
            are those of `Events.outcome_values`.
        values: The label's value, which is 1 or 0, or the outcome value's number.

    Here the click at 25 belongs to the second showing of key 7, and the one at 90 is too late for any:

    >>> clicks = LoneOutcomes.of(np.uint64([7, 7]), np.array([25, 90]), window=10, label=0)
    >>> clicks.find(keys=np.uint64([7, 7, 8]), moments=np.array([0, 20, 24])).tolist()
    [1, -1]
    """

    keys: np.ndarray
    moments: np.ndarray
    earliest: np.ndarray
    labels: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, moments: np.ndarray, window: int | None, label: int) -> "LoneOutcomes":
        """Return positive outcomes of one label. No `window` limits one that has no time."""
        earliest = np.full(len(keys), BEFORE_ALL)
        if window is not None:
            earliest = np.where(moments == NO_MOMENT, earliest, moments - window)
        return cls(keys, moments, earliest, np.full(len(keys), label, np.uint8), np.ones(len(keys), np.uint8))

    @classmethod
    def none(cls) -> "LoneOutcomes":
        """Return no outcomes."""
        return cls.of(np.empty(0, np.uint64), np.empty(0, np.int64), window=None, label=0)

    @classmethod
    def join(cls, parts: Sequence["LoneOutcomes"]) -> "LoneOutcomes":
        """Concatenate the outcomes of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, positions: np.ndarray | slice) -> "LoneOutcomes":
        """Return the outcomes that an index array, a mask or a slice selects."""
        return LoneOutcomes(*(array[positions] for array in self))

    def find(self, keys: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Return the position of each outcome's impression among those of these keys and times, or NO_ROW.

        It is the latest with the outcome's key at or before the outcome's time, if that is within the window.
        """
        impression_count = len(keys)
        found = np.full(len(self.keys), NO_ROW)
        if not impression_count:
            return found
        all_keys = np.concatenate([keys, self.keys])
        # The sort is stable, so an impression comes before an outcome of the same time.
        order = np.lexsort((np.concatenate([moments, self.moments]), all_keys))
        is_impression = order < impression_count
        last_impression = np.maximum.accumulate(np.where(is_impression, np.arange(len(order)), NO_ROW))
        preceding = np.where(last_impression == NO_ROW, NO_ROW, order[last_impression])
        found[order[~is_impression] - impression_count] = preceding[~is_impression]
        belongs = (keys[found] == self.keys) & (moments[found] >= self.earliest) & (self.keys != NO_KEY)
        return np.where(belongs, found, NO_ROW)


def key_of(chunk: Chunk, columns: Sequence[str]) -> np.ndarray:
    """Return the hash [rows] of the cells in `columns`, or NO_KEY where one is empty or absent."""
    return combine_hashes(len(chunk), [column_hashes(chunk, name) for name in columns])


def column_hashes(chunk: Chunk, name: str | None) -> np.ndarray:
    """Return the `row_keys` of a column under any of its spellings. Without the column, all are NO_KEY."""
    spelling = spelling_in(chunk, name)
    return row_keys(chunk, spelling) if spelling else np.full(len(chunk), NO_KEY, np.uint64)


def spelling_in(chunk: Chunk, name: str | None) -> str | None:
    """Return the name under which a chunk has a column, whatever its case and spacing, or None."""
    if name is None or name in chunk.columns:
        return name
    return next((column for column in chunk.columns if fold_name(column) == fold_name(name)), None)


def _own_moments(scheme: IdentityScheme, chunk: Chunk) -> np.ndarray:
    """Return `Marks.moments`. A time that only tells the uses of an id apart is no reason to refuse a row."""
    column = spelling_in(chunk, scheme.event_time)
    if not (column and scheme.marked_columns):
        return np.full(len(chunk), NO_MOMENT)
    if scheme.time:
        return row_moments(chunk, column, scheme.calendar, required=False)
    seconds = row_times(chunk, column)
    return as_moments(np.where(are_unreadable(seconds), np.nan, seconds))
