"""Compute the running aggregates of events that are sorted by their key and then by their time.

A result depends only on the events of its key up to its time, down to the last bit, and not on the order of
the events that share a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.schema.keys import NO_MOMENT

RECENT_TIMES = 5  # a recent mean is over the events at this many of a key's latest times


class CountChanges(NamedTuple):
    """Every moment at which a count of a key changes, sorted by key and then by time."""

    events: np.ndarray  # [changes]: the position of some event of that key
    moments: np.ndarray  # int64 [changes]
    counts: list[np.ndarray]  # for each window, int32 [changes]: the count from then on


def count_changes(hashes: np.ndarray, moments: np.ndarray, windows: Sequence[int | None]) -> CountChanges:
    """Return when each key's counts change: an event enters them at its moment, and leaves a window later.

    A window of None counts for ever. A row without a time looks up NO_MOMENT, and should get the latest
    state. So there the counts change back to what they were at the table's last event.
    """
    event_count = len(moments)
    lengths = [window for window in windows if window]
    end = moments.max()
    is_in_window_at_end = moments + max(lengths, default=0) > end
    returning = np.flatnonzero(is_in_window_at_end)
    shifts = [0, *lengths]
    events = np.concatenate([np.tile(np.arange(event_count), len(shifts)), returning])
    times = np.concatenate([*(moments + shift for shift in shifts), np.full(len(returning), NO_MOMENT)])

    # One integer orders by key and time. It comes in a few sorted runs, which a stable sort merges quickly.
    distinct_times, time_ranks = np.unique(times, return_inverse=True)
    key_numbers = np.cumsum(_differs_from_previous(hashes))
    sort_keys = key_numbers[events] * len(distinct_times) + time_ranks
    order = np.argsort(sort_keys, kind="stable")
    is_last_of_change = np.append(np.diff(sort_keys[order]) != 0, True)
    changes = order[is_last_of_change]
    first_changes = _first_of_run(_differs_from_previous(key_numbers[events[changes]]))

    counts = []
    for window in windows:
        steps = np.zeros(len(events), np.int8)
        steps[:event_count] = 1
        if window:
            first_leaving = shifts.index(window) * event_count
            steps[first_leaving : first_leaving + event_count] = -1
            steps[len(shifts) * event_count :] = moments[returning] + window > end
        totals = np.cumsum(steps[order], dtype=np.int32)[is_last_of_change]
        of_earlier_keys = np.append(np.int32(0), totals)[first_changes]
        counts.append(totals - of_earlier_keys)
    return CountChanges(events[changes], times[changes], counts)


class Steps:
    """The distinct times of each key's events. Each method gives a value [steps] that holds from a step on.

    Empty cells are skipped, and a value is null until its key has had a filled one.

    >>> steps = Steps(hashes=np.array([7, 7, 7, 9]), moments=np.array([1, 2, 2, 1]))
    >>> steps.mean(np.array([1.0, 2.0, 6.0, np.nan])).to_pylist()
    [1.0, 3.0, None]

    Attributes:
        first_events: The position of each step's first event, as [steps].
    """

    def __init__(self, hashes: np.ndarray, moments: np.ndarray) -> None:
        begins_key = _differs_from_previous(hashes)
        self.first_events = np.flatnonzero(begins_key | _differs_from_previous(moments))
        self._first_steps = _first_of_run(begins_key[self.first_events])  # of each step's key

    def mean(self, numbers: np.ndarray, times: int | None = None) -> pa.Array:
        """Return the mean of the events' `numbers`, at only the latest `times` steps if that is given."""
        is_filled = ~np.isnan(numbers)
        counts = np.add.reduceat(is_filled, self.first_events, dtype=np.float64)
        sums = np.add.reduceat(np.where(is_filled, numbers, 0), self.first_events)
        filled_steps = np.flatnonzero(counts)
        depths = np.arange(len(filled_steps)) - filled_steps.searchsorted(self._first_steps[filled_steps])
        running_sums = _running_sums(sums[filled_steps], depths, times)
        running_counts = _running_sums(counts[filled_steps], depths, times)
        return self._held(pa.array(running_sums / running_counts), filled_steps)

    def latest_cell(self, text: pa.Array) -> pa.Array:
        """Return the latest of the events' cells. Of those at one time, it is the last in text order."""
        distinct = text.unique().sort()
        ranks = pc.index_in(text, distinct).to_numpy()
        latest = distinct.take(np.maximum.reduceat(ranks, self.first_events))
        filled_steps = np.flatnonzero(pc.not_equal(latest, "").to_numpy(False))
        return self._held(latest.take(filled_steps), filled_steps)

    def _held(self, values: pa.Array, filled_steps: np.ndarray) -> pa.Array:
        """Give each step the value of the latest of the `filled_steps` of its key."""
        is_filled = np.zeros(len(self.first_events), bool)
        is_filled[filled_steps] = True
        positions = np.cumsum(is_filled) - 1
        latest_filled = np.append(filled_steps, -1)[positions]
        return values.take(pa.array(positions, mask=latest_filled < self._first_steps))


def _running_sums(numbers: np.ndarray, depths: np.ndarray, length: int | None) -> np.ndarray:
    """Add to each number those before it of its key, of which there are `depths`, up to `length` in all.

    One cumulative sum over all the keys would let a huge number of one key round away those of the others.
    """
    sums = numbers.copy()
    if length:
        for distance in range(1, length):
            sums[distance:] += np.where(depths[distance:] >= distance, numbers[:-distance], 0)
        return sums
    distance = 1
    while distance <= depths.max(initial=0):  # each pass doubles the stretch that a sum covers
        sums[distance:] += np.where(depths[distance:] >= distance, sums[:-distance], 0)
        distance *= 2
    return sums


def _differs_from_previous(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])


def _first_of_run(begins_run: np.ndarray) -> np.ndarray:
    """Return for each position that of the latest true entry of the mask up to it."""
    return np.maximum.accumulate(np.where(begins_run, np.arange(len(begins_run)), 0))
