"""The ledger: a model's record of the latest impressions that it has counted.

Times are int64 microseconds. A *period* is a pair of times, the first and the last that it includes. Arrays
of periods have the shape [periods, 2]. A ledger keeps its periods in order, and no two of them overlap.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.features.identity.gains import CLICKED, SHOWN, Entries, Gains, find_gains, sums_by_hash
from autoctr_cli.features.identity.impressions import Impressions, hash_columns
from autoctr_cli.features.identity.logged import LoggedRows
from autoctr_cli.features.identity.remembered import Remembered
from autoctr_cli.features.identity.scheme import REQUEST_KEY, IdentityScheme
from autoctr_cli.features.identity.segments import MAX_RECENT_ROWS, positions_of
from autoctr_cli.features.memory.events import BEFORE_ALL
from autoctr_cli.features.memory.memory import Memory

_TRIM_SLACK = 1.25  # a ledger may outgrow its horizon by this factor, so that old entries leave in bulk
_PERIOD_GAP = 3600 * SECOND  # a longer pause between rows ends a period
# `Ledger.inputs` is an int64 with two parts.
_INPUT_BITS = 32  # the low bits count the inputs
_FIT_BITS = 30  # the bits above them are a hash of the rows that the model was fitted on


def _no_periods() -> np.ndarray:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class Ledger:
    """The hashes and amounts of the latest impressions that a model has counted.

    A ledger is immutable, like the memory that it goes with, and its methods return new ledgers. It keeps
    about `scheme.horizon` entries. If the scheme has no time, an entry's time is the number of the input that
    brought it, so the oldest entries still leave first.

    Attributes:
        scheme: The rule by which rows are identified.
        segments: The entries, in a main segment and a small one of recent entries. Each is sorted by anchor.
            A request is sorted into the small one only, which keeps it cheap.
        forgotten: The periods whose rows were counted, but whose entries have been dropped.
        sampled: The periods that were counted from a log with only a sample of the non-clicks.
        inputs: The number that the next input will get. Its high bits stand for the fit, so the numbers of
            two ledgers show whether they descend from the same one.
        remembered: For each of the scheme's `outcome_keys`, the impressions that have it. They leave together
            with their entries. `counting` fills and reads them.

    Example::

        ledger = Ledger.empty(scheme, labels=1)
        ledger, gains = ledger.admit(entries)  # `gains.adds_anything` is True for every labelled row
        ledger, gains = ledger.admit(entries)  # and now it is False for all
    """

    scheme: IdentityScheme
    segments: tuple[Entries, Entries]
    forgotten: np.ndarray = field(default_factory=_no_periods)
    sampled: np.ndarray = field(default_factory=_no_periods)
    inputs: int = 0
    remembered: tuple[Remembered, ...] = ()

    @classmethod
    def empty(cls, scheme: IdentityScheme, labels: int) -> "Ledger":
        """Return a ledger without entries, for a model with so many labels."""
        hashes = np.empty(0, np.uint64)
        impressions = Impressions(hashes, hashes, hashes, hashes, np.empty(0, np.int64))
        entries = Entries(impressions, np.empty((0, labels + len(scheme.outcome_columns), 2), np.float32))
        keys = range(len(scheme.outcome_keys))
        remembered = tuple(
            Remembered(key, by_request=key == REQUEST_KEY and bool(scheme.item)) for key in keys
        )
        return cls(scheme, (entries, entries), remembered=remembered)

    def inferred_from(self, memory: Memory | None) -> "Ledger":
        """Rebuild what can be known of a ledger from a memory that was stored without one.

        Only the scheme and the number of labels are taken from this ledger. The memory's pending rows become
        entries, and all the time that its tables cover counts as forgotten. If there is no memory or no time,
        the result is empty.
        """
        scheme = self.scheme
        ledger = Ledger.empty(scheme, self.label_count)
        if not (memory and scheme.time):
            return ledger
        rows = memory.pending
        row_count = len(rows.times)
        keys = [rows.values[:, memory.design.inputs.hashed.index(name)] for name in scheme.anchor]
        anchors = hash_columns(row_count, [rows.times, *keys])
        # The rows' other cells are lost, so they get a layout of their own and are matched by anchor.
        unknown = np.zeros(row_count, np.uint64)
        impressions = Impressions(
            cells=anchors, layouts=unknown, anchors=anchors, keys=unknown, times=rows.times
        )
        ledger, _ = ledger.admit(Entries.of(impressions, rows.labels, rows.weights, rows.outcome_values))
        return ledger.with_forgotten(np.array([[BEFORE_ALL, memory.settled]]))

    def numbered_for_fit(self, log: Impressions) -> "Ledger":
        """Return this ledger with its inputs numbered from a start that is a hash of the fit's rows, `log`.

        It is for a ledger that has admitted nothing yet.
        """
        fit_hash = int(log.cells.sum()) % 2**_FIT_BITS
        return replace(self, inputs=fit_hash << _INPUT_BITS)

    def with_only(self, entries: Entries) -> "Ledger":
        """Return a new ledger with the same scheme, which holds these entries and nothing else."""
        no_entries = entries.take(slice(0))
        return Ledger(self.scheme, (_merged(no_entries, entries), no_entries))

    def counted_since(self, inputs: int) -> Entries:
        """Return the entries that were added after an earlier ledger, whose `inputs` is given.

        This is only for a scheme without time. If that ledger came from another fit, all entries are new.
        """
        entries = Entries.join(list(self.segments))
        return entries.take(entries.impressions.times >= inputs) if self._has_same_fit(inputs) else entries

    def has_trimmed_since(self, inputs: int) -> bool:
        """Return whether trimming may have dropped entries that `counted_since(inputs)` should return."""
        oldest = min(segment.impressions.times.min(initial=self.inputs) for segment in self.segments)
        has_older_entries = self._has_same_fit(inputs) and oldest < inputs  # which would have left first
        return self.size >= self.scheme.horizon and not has_older_entries

    def _has_same_fit(self, inputs: int) -> bool:
        """Return whether a ledger with this `inputs` descends from the same fit as this one."""
        return inputs >> _INPUT_BITS == self.inputs >> _INPUT_BITS

    @property
    def label_count(self) -> int:
        """The number of the model's labels."""
        return int(self.segments[0].amounts.shape[1]) - len(self.scheme.outcome_columns)

    @property
    def size(self) -> int:
        """The number of entries."""
        return sum(len(segment.amounts) for segment in self.segments)

    @functools.cached_property
    def layouts(self) -> set[int]:
        """The hashes of all the layouts that the entries have."""
        layouts: set[int] = set()
        for segment in self.segments:
            layouts.update(np.unique(segment.impressions.layouts).tolist())
        return layouts

    @property
    def forgotten_until(self) -> int:
        """The end of the latest forgotten period, or `BEFORE_ALL` if there is none."""
        return int(self.forgotten.max(initial=BEFORE_ALL))

    def has_forgotten(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the `times` that lie in a period whose entries have been dropped."""
        return _in_any_period(self.forgotten, times)

    def has_sampled(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the `times` that lie in a period that was counted from a sample of non-clicks."""
        return _in_any_period(self.sampled, times)

    def admit(self, given: Entries) -> tuple["Ledger", Gains]:
        """Record all the rows of one file or request. Return the new ledger, and what each row added.

        No old entries are dropped here. `trimmed` does that.
        """
        if not len(given.amounts):
            return self, Gains(given.amounts[..., SHOWN], given.amounts[..., CLICKED])
        layouts = given.impressions.layouts
        if (layouts == layouts[0]).all():
            ledger, gains = self._admit_layout(given)
            return replace(ledger, inputs=self.inputs + 1), gains
        # An input has several layouts if only some of its rows have a request id.
        ledger = self
        gains = Gains(*np.zeros((2, *given.amounts.shape[:2]), np.float32))
        for layout in np.unique(layouts):
            has_layout = layouts == layout
            ledger, layout_gains = ledger._admit_layout(given.take(has_layout))
            gains.shown[has_layout] = layout_gains.shown
            gains.clicks[has_layout] = layout_gains.clicks
        return replace(ledger, inputs=self.inputs + 1), gains

    def amounts_of(self, cells: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """Return the amounts [rows, labels, 2] that stand for some impressions. There is at least one."""
        counted = self._sharing(anchors)
        distinct_cells, groups = np.unique(cells, return_inverse=True)
        of_labels = counted.amounts[:, : self.label_count]
        return sums_by_hash(of_labels, counted.impressions.cells, distinct_cells)[groups]

    def dated(self, impressions: Impressions) -> Impressions:
        """Return the impressions of the next input with the times that their entries get."""
        if self.scheme.time:
            return impressions
        return impressions._replace(times=np.full(len(impressions.times), self.inputs))

    def _admit_layout(self, given: Entries) -> tuple["Ledger", Gains]:
        """Do what `admit` does for rows of one layout, without closing the input."""
        gains, new_entries = find_gains(given, self._sharing(given.impressions.anchors))
        main, recent = self.segments
        recent = _merged(recent, new_entries._replace(impressions=self.dated(new_entries.impressions)))
        if len(recent.amounts) > MAX_RECENT_ROWS:
            main = _merged(main, recent)
            recent = recent.take(slice(0))
        return replace(self, segments=(main, recent)), gains

    def _sharing(self, anchors: np.ndarray) -> Entries:
        """Return the entries that have one of these anchors."""
        wanted = np.unique(anchors)
        parts = [segment.take(positions_of(segment.impressions.anchors, wanted)) for segment in self.segments]
        return Entries.join(parts)

    def trimmed(self, keep_from: int = NO_MOMENT) -> "Ledger":
        """Return the ledger with only its latest `scheme.horizon` entries, if it has grown well beyond that.

        Entries from the time `keep_from` on always stay, and entries of the same time stay or leave together.
        The periods of those that leave are noted as forgotten.
        """
        horizon = self.scheme.horizon
        if self.size <= _TRIM_SLACK * horizon:
            return self
        times = np.concatenate([segment.impressions.times for segment in self.segments])
        oldest_kept = min(np.partition(times, -horizon)[-horizon], keep_from)
        kept = self._with_times(lambda entry_times: entry_times >= oldest_kept)
        return kept.with_forgotten(periods_of(times[times < oldest_kept]))

    def until(self, time: int) -> "Ledger":
        """Return the ledger without the entries and the parts of periods that are later than `time`."""
        kept = self._with_times(lambda entry_times: entry_times <= time)
        forgotten = _periods_until(self.forgotten, time)
        sampled = _periods_until(self.sampled, time)
        return replace(kept, forgotten=forgotten, sampled=sampled)

    def with_remembered_changed(self, change: Callable[[LoggedRows], LoggedRows]) -> "Ledger":
        """Return the ledger with `change` applied to the remembered impressions. It must keep their order."""
        return replace(self, remembered=tuple(remembered.changed(change) for remembered in self.remembered))

    def _with_times(self, keeps: Callable[[np.ndarray], np.ndarray]) -> "Ledger":
        """Return the ledger with only the entries and remembered impressions whose times `keeps` marks."""
        main, recent = (segment.take(keeps(segment.impressions.times)) for segment in self.segments)
        ledger = replace(self, segments=(main, recent))
        return ledger.with_remembered_changed(lambda rows: rows.take(keeps(rows.impressions.times)))

    def with_forgotten(self, periods: np.ndarray) -> "Ledger":
        """Return the ledger with these periods added to `forgotten`. A scheme without time has no periods."""
        if not self.scheme.time:
            return self
        return replace(self, forgotten=_union(self.forgotten, periods))

    def with_sampled(self, times: np.ndarray) -> "Ledger":
        """Return the ledger with the periods of these rows' `times` added to `sampled`.

        The rows of a log with `dataset.negative_rate` stand for all the traffic between them, including rows
        that have no entry. A scheme without time has no periods, so nothing is noted for it.
        """
        if not self.scheme.time:
            return self
        return replace(self, sampled=_union(self.sampled, periods_of(times)))


def periods_of(times: np.ndarray) -> np.ndarray:
    """Return the periods [periods, 2] that cover `times`. A pause of more than an hour starts a new period.

    >>> minute = 60 * SECOND
    >>> (periods_of(np.array([0, 5, 20, 300, 310]) * minute) // minute).tolist()
    [[0, 20], [300, 310]]
    """
    times = np.sort(times)
    before_pauses = np.flatnonzero(np.diff(times) > _PERIOD_GAP)
    starts = np.append(times[:1], times[before_pauses + 1])
    ends = np.append(times[before_pauses], times[-1:])
    return np.column_stack([starts, ends])


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the union of two arrays of periods, in order and with overlapping periods merged."""
    periods = np.concatenate([first, second])
    starts, ends = periods[np.argsort(periods[:, 0])].T
    ends = np.maximum.accumulate(ends)
    before_gaps = np.flatnonzero(starts[1:] > ends[:-1])
    merged_starts = np.append(starts[:1], starts[before_gaps + 1])
    merged_ends = np.append(ends[before_gaps], ends[-1:])
    return np.column_stack([merged_starts, merged_ends])


def _periods_until(periods: np.ndarray, time: int) -> np.ndarray:
    """Return the periods that begin by `time`, cut so that they also end by then."""
    return periods[periods[:, 0] <= time].clip(max=time)


def _in_any_period(periods: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a mask of the `times` at which more periods have begun than have ended."""
    begun = periods[:, 0].searchsorted(times, "right")
    ended = periods[:, 1].searchsorted(times, "left")
    return begun > ended


def _merged(first: Entries, second: Entries) -> Entries:
    """Return the entries of both, sorted by anchor."""
    entries = Entries.join([first, second])
    return entries.take(np.argsort(entries.impressions.anchors, kind="stable"))
