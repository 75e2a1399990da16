"""Rows as a memory sees them, and what it hands a feature to work through."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import combine_hashes
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.readings.plain import CellHash, CellNumber
from autoctr_cli.features.schema import Key

if TYPE_CHECKING:
    from autoctr_cli.features.row_feature import RowFeature

InputPart: TypeAlias = "Reading | RowFeature"  # each has a `width`, and reads rows by `of_chunk`

LATE_CLICK = 3  # a label that adds a click to a row which was counted before, without one
BEFORE_ALL = -(2**62)  # a time before any row's, which is the clock of a memory without rows


@dataclass(frozen=True)
class Inputs:
    """The columns that a memory's features read, and so the columns of its `Events`.

    `Events.values` has the words of all the `parts`: a hash of each cell of the `hashed` columns, the bits of
    a float64 for each of the `numbers`, and then what the `readings` and the `computed` features give.
    `Events.items` has the encoder's id of each cell of the `ids` columns. The readings of `outcomes` go into
    `Events.outcome_values` instead, which no question has.
    """

    hashed: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    readings: tuple[Reading, ...] = ()
    computed: tuple["RowFeature", ...] = ()

    @functools.cached_property
    def parts(self) -> tuple[InputPart, ...]:
        """What `Events.values` holds, in its order."""
        readings = (reading for reading in self.readings if not reading.is_outcome)
        return (*map(CellHash, self.hashed), *map(CellNumber, self.numbers), *readings, *self.computed)

    @functools.cached_property
    def outcomes(self) -> tuple[Reading, ...]:
        """What `Events.outcome_values` holds, in its order."""
        return tuple(reading for reading in self.readings if reading.is_outcome)

    @functools.cached_property
    def width(self) -> int:
        """The number of columns of `Events.values`."""
        return sum(part.width for part in self.parts)

    @functools.cached_property
    def all_readings(self) -> tuple[Reading, ...]:
        """The `readings` and those of the `computed` features, once each."""
        of_computed = (reading for feature in self.computed for reading in feature.readings())
        return tuple(dict.fromkeys([*self.readings, *of_computed]))

    @functools.cached_property
    def cell_columns(self) -> tuple[str, ...]:
        """The columns from whose raw cells `Events.values` is made, without the `outcome_columns`."""
        read = (reading.column for reading in self.all_readings if not reading.is_outcome)
        return tuple(dict.fromkeys([*self.hashed, *self.numbers, *read]))

    @functools.cached_property
    def outcome_columns(self) -> tuple[str, ...]:
        """The columns that are read only of labelled rows, and that may be absent."""
        return tuple(dict.fromkeys(reading.column for reading in self.outcomes))

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that a row must have, once."""
        return tuple(dict.fromkeys([*self.cell_columns, *self.ids]))

    @functools.cached_property
    def of_states(self) -> "Inputs":
        """The inputs from which states learn. In `Events.values`, they come before the computed ones."""
        return replace(self, computed=())

    @functools.cached_property
    def spans(self) -> dict[InputPart, slice]:
        """The columns of `Events.values` that each of the `parts` takes."""
        ends = itertools.accumulate((part.width for part in self.parts), initial=0)
        return dict(zip(self.parts, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    def words_of(self, values: np.ndarray, part: InputPart) -> np.ndarray:
        """Return one part of `values` as contiguous uint64 [rows, its width]."""
        return np.ascontiguousarray(values[:, self.spans[part]])

    def outcome_values_of(self, rows: "Events", positions: np.ndarray, reading: Reading) -> np.ndarray:
        """Return one of the `outcomes` of the rows at these positions, as float32 [positions, 2]."""
        if rows.outcome_values is None:
            return np.zeros((len(positions), 2), np.float32)
        return rows.outcome_values[positions, self.outcomes.index(reading)]

    def positions(self, hashed: Iterable[str]) -> np.ndarray:
        """Return the positions of some hashed columns in `Events.values`."""
        return np.array([self.hashed.index(name) for name in hashed], np.int64)

    def key_hashes(self, values: np.ndarray, key: Key) -> np.ndarray:
        """Return one hash of each row's value of a key, or NO_KEY where one of its cells is empty."""
        return combine_hashes(len(values), values.T[self.positions(key)])

    def numbers_of(self, values: np.ndarray, names: Iterable[str]) -> np.ndarray:
        """Return some of the numbers in `values`, as float64 [rows, names]."""
        positions = np.array([len(self.hashed) + self.numbers.index(name) for name in names], np.int64)
        return values.take(positions, 1).view(np.float64)

    def narrowed(self, rows: "Events", fewer: "Inputs") -> "Events":
        """Return rows of these inputs with only the columns of `fewer`."""
        values = np.hstack([rows.values[:, :0], *(rows.values[:, self.spans[part]] for part in fewer.parts)])
        items = rows.items[:, [self.ids.index(name) for name in fewer.ids]]
        kept = [self.outcomes.index(reading) for reading in fewer.outcomes]
        outcome_values = rows.outcome_values[:, kept] if kept and rows.outcome_values is not None else None
        return rows._replace(values=values, items=items, outcome_values=outcome_values)


class Events(NamedTuple):
    """When each row happened, its cells, and its outcomes. A row of no weight teaches nothing.

    A memory is given one event for each row. It keeps them `as_they_became_known`, where a click that came
    with a delay is an event of its own. Such a click is visible from its `times` on, but it is counted as of
    its row's time, `shown_at`. The fields that default to None are left so in a log that has no use for them.

    Outcome values that come late are an event of their own too. It has a weight, but none of the labels.
    """

    times: np.ndarray  # int64 microseconds [rows]; 0 in a log without a time
    values: np.ndarray  # uint64 [rows, hashed and numbers of the `Inputs`]
    items: np.ndarray  # int32 [rows, ids of the `Inputs`]
    labels: np.ndarray  # uint8 [rows, labels]: 0, 1, NOT_KNOWN or LATE_CLICK
    weights: np.ndarray  # float32 [rows]
    delays: np.ndarray | None = None  # int64 microseconds [rows, labels] after which a click became known
    shown_at: np.ndarray | None = None  # int64 microseconds [rows]; before `times` in a delayed click
    miss_weights: np.ndarray | None = None  # float32 [rows, labels], as features/miss_weights.py explains
    requests: np.ndarray | None = None  # uint64 [rows], as in `Encoded.requests`
    # float32 [rows, outcomes of the `Inputs`, 2]: a count of 1 and a number from 0 to 1, or zeros if unknown
    outcome_values: np.ndarray | None = None
    outcome_delays: np.ndarray | None = None  # int64 microseconds [rows] that those wait, at the least

    @classmethod
    def unlabelled(cls, times: np.ndarray, values: np.ndarray, items: np.ndarray, labels: int) -> "Events":
        """Return rows that have no weight yet, with room for this many labels."""
        rows = len(times)
        return cls(times, values, items, np.zeros((rows, labels), np.uint8), np.zeros(rows, np.float32))

    @classmethod
    def none(cls, inputs: Inputs, labels: int) -> "Events":
        """Return no rows, with the types and shapes that rows of these inputs have."""
        values = np.empty((0, inputs.width), np.uint64)
        return cls.unlabelled(np.empty(0, np.int64), values, np.empty((0, len(inputs.ids)), np.int32), labels)

    @classmethod
    def join(cls, parts: Sequence["Events"]) -> "Events":
        """Return the rows of all the parts, one part after another."""
        joined = {}
        if width := max(part.filled("outcome_values").shape[1] for part in parts):
            parts = [part._with_room_for(width) for part in parts]
        for name, arrays in zip(cls._fields, zip(*parts, strict=True), strict=True):
            if any(array is not None for array in arrays):
                joined[name] = np.concatenate([part.filled(name) for part in parts])
        return cls(**joined)

    def filled(self, name: str) -> np.ndarray:
        """Return the field with this name. If it is None, return the array that this stands for."""
        if (array := getattr(self, name)) is not None:
            return array
        match name:
            case "delays":
                return np.zeros(self.labels.shape, np.int64)
            case "miss_weights":
                return np.ones(self.labels.shape, np.float32)
            case "requests":
                return np.full(len(self.times), ALONE, np.uint64)
            case "outcome_values":
                return np.zeros((len(self.times), 0, 2), np.float32)
            case "outcome_delays":
                return np.zeros(len(self.times), np.int64)
            case _:
                return self.times

    def _with_room_for(self, outcome_values: int) -> "Events":
        """Return the rows with so many unknown outcome values, if they have none."""
        if self.outcome_values is not None:
            return self
        return self._replace(outcome_values=np.zeros((len(self.times), outcome_values, 2), np.float32))

    @property
    def is_delayed(self) -> np.ndarray:
        """A mask [rows] of the clicks that became known after their row's time."""
        return self.filled("shown_at") < self.times

    def take(self, positions: np.ndarray | slice) -> "Events":
        """Return the rows at these positions, or under this mask."""
        return Events._make(None if array is None else array[positions] for array in self)

    def in_order(self) -> "Events":
        """Return the rows in order of time. Within one time, delayed clicks lead, and the order is kept."""
        if self.shown_at is None:
            return self.take(np.argsort(self.times, kind="stable"))
        return self.take(np.lexsort((~self.is_delayed, self.times)))

    def as_they_became_known(self) -> "Events":
        """Return the rows with each delayed click as a 0, and then those clicks as late ones at their times.

        Here one row has a click that came 3 microseconds after it:

        >>> row = Events.unlabelled(np.array([10]), np.uint64([[7]]), np.int32([[2]]), labels=1)
        >>> row = row.labelled(np.array([[1]]), None)._replace(delays=np.array([[3]]))
        >>> events = row.as_they_became_known()
        >>> events.times.tolist(), events.shown_at.tolist(), events.labels.tolist() == [[0], [LATE_CLICK]]
        ([10, 13], [10, 10], True)
        """
        if self.outcome_values is None:
            return self._with_clicks_apart()
        # Outcome values wait as long in a non-click as in a click, or their arrival would betray the label.
        delays = np.maximum(self.filled("outcome_delays"), self.filled("delays").max(1))
        waits = (delays > 0) & self.outcome_values.any((1, 2)) & (self.weights > 0)
        rows = self._replace(outcome_delays=None)
        if not waits.any():
            return rows._with_clicks_apart()
        later = rows.take(waits)
        later = later._replace(
            times=later.times + delays[waits],
            shown_at=later.times,
            labels=np.full_like(later.labels, NOT_KNOWN),
            delays=None,
        )
        rows = rows._replace(outcome_values=self.outcome_values * ~waits[:, None, None])
        return Events.join([rows._with_clicks_apart(), later])

    def _with_clicks_apart(self) -> "Events":
        """Do what `as_they_became_known` does for the labels."""
        if self.delays is None:
            return self
        rows = self._replace(delays=None)
        is_click = (self.labels == 1) | (self.labels == LATE_CLICK)
        is_delayed = is_click & (self.delays > 0) & (self.weights > 0)[:, None]
        if not is_delayed.any():
            return rows
        known_at_once = self.labels.copy()
        known_at_once[is_delayed & (self.labels == 1)] = 0
        known_at_once[is_delayed & (self.labels == LATE_CLICK)] = NOT_KNOWN  # its row was counted before
        is_emptied = is_delayed.any(1) & (known_at_once == NOT_KNOWN).all(1)
        shown = rows._replace(labels=known_at_once).take(~is_emptied)

        positions, labels = np.nonzero(is_delayed)
        clicks = rows.take(positions)
        click_labels = np.full_like(clicks.labels, NOT_KNOWN)
        click_labels[np.arange(len(labels)), labels] = LATE_CLICK
        click_times = clicks.times + self.delays[positions, labels]
        clicks = clicks._replace(times=click_times, shown_at=clicks.times, labels=click_labels)
        return Events.join([shown, clicks])

    def labelled(
        self, labels: np.ndarray, weights: np.ndarray | None, negative_rate: float = 1.0
    ) -> "Events":
        """Return these rows with labels [rows, labels], and with the weights under which they are counted."""
        weights = counted_weights(labels, weights, negative_rate)
        return self._replace(labels=labels.astype(np.uint8), weights=weights)

    def outcomes(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one label's values and weights, each [rows]. A row that lacks the label has no weight."""
        labels = np.ascontiguousarray(self.labels[:, label])
        return labels, self.weights * (labels != NOT_KNOWN)

    def merged_outcomes(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `outcomes`, with each late click merged into the row that it is on, if that row is here.

        A state that depends on the order of its rows then never sees the row as a non-click. A delayed click
        is not merged, since the questions before its time must not see it.
        """
        labels, weights = self.outcomes(label)
        late = np.flatnonzero((labels == LATE_CLICK) & ~self.is_delayed)
        if not len(late):
            return labels, weights
        labels = labels.copy()
        columns = (self.times, *self.values.T, *self.items.T)
        hashes = combine_hashes(len(labels), (column.astype(np.uint64) << 1 | 1 for column in columns))
        non_clicks: dict[int, list[int]] = {}
        for row in np.flatnonzero((labels == 0) & (weights > 0) & np.isin(hashes, hashes[late])):
            non_clicks.setdefault(hashes[row], []).append(int(row))
        for row in late:
            if non_clicks.get(hashes[row]):
                labels[non_clicks[hashes[row]].pop()] = 1
                weights[row] = 0
        return labels, weights


class Questions(NamedTuple):
    """Rows whose features are asked for. Each array has a row's entry on its first axis."""

    values: np.ndarray  # as in `Events`
    times: np.ndarray  # the row's own time, or NO_MOMENT if it has none
    horizons: np.ndarray  # the latest time of the rows that it may see; these ascend
    moments: np.ndarray  # the time up to which its counts decay, and at which its ages are taken

    @classmethod
    def none(cls, rows: Events) -> "Questions":
        """Return no questions, with the types and shapes that questions about such rows have."""
        no_times = rows.times[:0]
        return cls(rows.values[:0], no_times, no_times, no_times)

    @classmethod
    def before(cls, rows: Events) -> "Questions":
        """Ask what was known just before each of some ordered rows was shown."""
        return cls(rows.values, rows.times, rows.times - 1, rows.filled("shown_at") - 1)


class Sourced(NamedTuple):
    """What the `source_feature` of a feature has answered."""

    rows: np.ndarray  # to `Questions.before` all the rows of the walk
    questions: np.ndarray  # to the walk's own questions


class Walk(NamedTuple):
    """One feature's way through some labelled rows, with questions to answer along it.

    The feature is given the states of the key's values that occur, and a code is a position among those. Each
    value's rows come in order of time, and before the first question whose horizon includes them.
    """

    inputs: Inputs
    rows: Events
    labels: np.ndarray  # with `weights`, the feature's `outcomes` of all the `rows`
    weights: np.ndarray
    positions: np.ndarray  # of the rows to visit, in order
    codes: np.ndarray  # of each visited row
    questions: Questions
    asked: np.ndarray  # the code of each question
    sourced: Sourced | None = None


class MemoryValues(NamedTuple):
    """The columns that a memory's features give for some rows."""

    numbers: np.ndarray  # float32 [rows, number columns]
    ids: np.ndarray  # int32 [rows, slots]

    def take(self, positions: np.ndarray) -> "MemoryValues":
        """Return the values of the rows at these positions."""
        return MemoryValues(*(array.take(positions, 0) for array in self))


def counted_weights(labels: np.ndarray, weights: np.ndarray | None, negative_rate: float) -> np.ndarray:
    """Return float32 weights [rows], under which a non-click of a sampled log stands for those left out."""
    shares = np.where(labels[:, 0] > 0, 1, 1 / negative_rate)
    return (shares * (1 if weights is None else weights)).astype(np.float32)
