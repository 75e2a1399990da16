"""The record of the impressions that a model has counted, within a horizon."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.features.identity.gains import Entries, Gains, find_gains
from autoctr_cli.features.identity.impressions import Impressions, mixed
from autoctr_cli.features.identity.scheme import Scheme
from autoctr_cli.features.memory.clock import BEFORE_ALL
from autoctr_cli.features.memory.memory import Memory

_LATEST_ENTRIES = 16_384  # after so many, they are worth a pass over all the others
_SLACK = 1.25  # so that the oldest entries leave in bulk
_GAP = 3600 * SECOND  # a pause of this length ends a period
_INPUT_BITS = 32  # of an input's number, those that count the inputs since the fit
_FIT_BITS = 30


def _no_periods() -> np.ndarray:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class Ledger:
    """A value that never changes, like the memory that it goes with.

    Without a time, an entry's time is the number of the input that brought it, so the oldest leave first.
    The high bits of that number stand for the fit, so two ledgers can tell if they come from the same one.
    """

    scheme: Scheme
    runs: tuple[Entries, Entries]  # most of the entries, and the latest few. Each is sorted by anchor
    forgotten: np.ndarray = field(default_factory=_no_periods)  # [periods, 2]: those whose entries have left
    sampled: np.ndarray = field(default_factory=_no_periods)  # those counted from a sample of the non-clicks
    inputs: int = 0

    @classmethod
    def empty(cls, scheme: Scheme, labels: int) -> "Ledger":
        hashes = np.empty(0, np.uint64)
        impressions = Impressions(hashes, hashes, hashes, hashes, np.empty(0, np.int64))
        entries = Entries(impressions, np.empty((0, labels, 2), np.float32))
        return cls(scheme, (entries, entries))

    def inferred_from(self, memory: Memory | None) -> "Ledger":
        """Return a ledger of what a memory shows: its pending rows, and the time that the others reach."""
        scheme = self.scheme
        ledger = Ledger.empty(scheme, labels=self.runs[0].amounts.shape[1])
        if not (memory and scheme.time):
            return ledger
        rows = memory.pending
        count = len(rows.times)
        keys = [rows.values[:, memory.design.hashed.index(name)] for name in scheme.anchor]
        anchors = mixed(count, [rows.times, *keys])
        unknown = np.zeros(count, np.uint64)
        impressions = Impressions(
            cells=anchors, layouts=unknown, anchors=anchors, keys=unknown, times=rows.times
        )
        ledger = ledger.admit(Entries.of(impressions, rows.labels, rows.weights))[0]
        return ledger.forgetting(np.array([[BEFORE_ALL, memory.settled]]))

    def numbered_for_fit(self, log: Impressions) -> "Ledger":
        """Return an empty ledger whose inputs are numbered from a start that depends on the fit's rows."""
        return replace(self, inputs=int(log.cells.sum()) % 2**_FIT_BITS << _INPUT_BITS)

    def holding(self, entries: Entries) -> "Ledger":
        """Return a ledger of only these entries."""
        none = entries.take(slice(0))
        return Ledger(self.scheme, (_merged(none, entries), none))

    def counted_since(self, inputs: int) -> Entries:
        """Return the entries that were added after an earlier ledger had taken so many `inputs`.

        This is for a log without time. If that ledger came from another fit, every entry is returned.
        """
        entries = Entries.join(list(self.runs))
        return entries.take(entries.impressions.times >= inputs) if self._has_same_fit(inputs) else entries

    def has_trimmed_since(self, inputs: int) -> bool:
        """Return whether the horizon may have pushed out entries that `counted_since` would return."""
        oldest = min(run.impressions.times.min(initial=self.inputs) for run in self.runs)
        return self.size >= self.scheme.horizon and not (self._has_same_fit(inputs) and oldest < inputs)

    def _has_same_fit(self, inputs: int) -> bool:
        return inputs >> _INPUT_BITS == self.inputs >> _INPUT_BITS

    @property
    def size(self) -> int:
        return sum(len(run.amounts) for run in self.runs)

    @functools.cached_property
    def layouts(self) -> set[int]:
        """The hashes of the sets of columns with which its impressions came."""
        return {layout for run in self.runs for layout in np.unique(run.impressions.layouts).tolist()}

    @property
    def forgotten_until(self) -> int:
        return int(self.forgotten.max(initial=BEFORE_ALL))

    def has_forgotten(self, times: np.ndarray) -> np.ndarray:
        """Mask the `times` that lie in a period whose rows were counted, but whose entries have left."""
        return _within(self.forgotten, times)

    def has_sampled(self, times: np.ndarray) -> np.ndarray:
        """Mask the `times` that lie in a period which was counted from a sample of its non-clicks."""
        return _within(self.sampled, times)

    def admit(self, given: Entries) -> tuple["Ledger", Gains]:
        """Return the ledger with the rows of one file or request, and what each of those adds."""
        if not len(given.amounts):
            return self, Gains(given.amounts[..., 0], given.amounts[..., 1])
        anchors = np.unique(given.impressions.anchors)
        gains, recorded = find_gains(given, Entries.join([_with_anchors(run, anchors) for run in self.runs]))
        if not self.scheme.time:
            recorded.impressions.times[:] = self.inputs
        most, latest = self.runs
        latest = _merged(latest, recorded)
        if len(latest.amounts) > _LATEST_ENTRIES:
            most = _merged(most, latest)
            latest = latest.take(slice(0))
        return replace(self, runs=(most, latest), inputs=self.inputs + 1), gains

    def trimmed(self, keep_from: int = NO_MOMENT) -> "Ledger":
        """Forget the entries beyond the horizon, but none from `keep_from` on. A time is never split."""
        if self.size <= _SLACK * self.scheme.horizon:
            return self
        times = np.concatenate([run.impressions.times for run in self.runs])
        cut = min(np.partition(times, -self.scheme.horizon)[-self.scheme.horizon], keep_from)
        most, latest = (run.take(run.impressions.times >= cut) for run in self.runs)
        return replace(self, runs=(most, latest)).forgetting(periods_of(times[times < cut]))

    def until(self, time: int) -> "Ledger":
        """Return the ledger as it was before any later row came."""
        most, latest = (run.take(run.impressions.times <= time) for run in self.runs)
        forgotten, sampled = (
            periods[periods[:, 0] <= time].clip(max=time) for periods in (self.forgotten, self.sampled)
        )
        return replace(self, runs=(most, latest), forgotten=forgotten, sampled=sampled)

    def forgetting(self, periods: np.ndarray) -> "Ledger":
        """Note periods whose rows are counted but have no entries. Without a time, nothing can be noted."""
        return replace(self, forgotten=_united(self.forgotten, periods)) if self.scheme.time else self

    def sampling(self, times: np.ndarray) -> "Ledger":
        """Note that the rows of these times were a sample, which stands for all the traffic between them."""
        return replace(self, sampled=_united(self.sampled, periods_of(times))) if self.scheme.time else self


def periods_of(times: np.ndarray) -> np.ndarray:
    """Return the first and the last time of each stretch without a long pause, as [periods, 2]."""
    times = np.sort(times)
    pauses = np.flatnonzero(np.diff(times) > _GAP)
    return np.column_stack([np.append(times[:1], times[pauses + 1]), np.append(times[pauses], times[-1:])])


def _united(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return both sets of periods in order, with those that overlap as one."""
    periods = np.concatenate([first, second])
    starts, ends = periods[np.argsort(periods[:, 0])].T
    ends = np.maximum.accumulate(ends)
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    return np.column_stack([np.append(starts[:1], starts[apart + 1]), np.append(ends[apart], ends[-1:])])


def _within(periods: np.ndarray, times: np.ndarray) -> np.ndarray:
    return periods[:, 0].searchsorted(times, "right") > periods[:, 1].searchsorted(times)


def _merged(first: Entries, second: Entries) -> Entries:
    entries = Entries.join([first, second])
    return entries.take(np.argsort(entries.impressions.anchors, kind="stable"))


def _with_anchors(run: Entries, anchors: np.ndarray) -> Entries:
    starts = run.impressions.anchors.searchsorted(anchors)
    counts = run.impressions.anchors.searchsorted(anchors, "right") - starts
    return run.take(np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum()))
