"""The time up to which a memory is complete, which a few wrongly dated rows must not move.

Counts decay up to that time for a request that has none of its own. If one row could set it a year ahead,
every count would look a year old from then on.
"""

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import NO_KEY, SECOND
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import BEFORE_ALL, LATE_CLICK, Events

_LONGEST_STEP = 600 * SECOND
_STEPS_IN_THE_SPAN = 2000  # a step is then a quarter of the shortest usual half-life
_USUAL_GAPS_IN_A_STEP = 6
_GAPS_THAT_SHOW_A_PACE = 20
WITNESSES_OF_A_PAUSE = 3
_WITNESSES_OF_A_LEAP = 20


def advanced_clock(design: MemoryDesign, clock: int, rows: Events) -> int:
    """Return the latest time of these ordered `rows` that the clock can reach, or the clock itself.

    The clock follows any row that is a short step ahead of it. It crosses a longer pause once a few requests
    lie beyond the pause, and a leap that is longer than the whole training log takes more of them. A
    delayed click never moves the clock, since the rows up to its time may be still to come.
    """
    ahead = rows.take(slice(rows.times.searchsorted(clock, "right"), None))
    if ahead.shown_at is not None:
        ahead = ahead.take(~ahead.is_delayed)
    if not len(ahead.times):
        return clock
    if not design.time:
        return int(ahead.times[-1])
    times = ahead.times
    gaps = np.diff(times, prepend=times[0] if clock == BEFORE_ALL else clock)
    is_step = gaps <= _longest_step(design, gaps[gaps > 0])
    needed = np.select([is_step, gaps <= design.span], [0, WITNESSES_OF_A_PAUSE], _WITNESSES_OF_A_LEAP)
    witnesses = _is_witness(design, ahead)[::-1].cumsum()[::-1]  # from each row on
    blocked = np.flatnonzero(witnesses < needed)
    reached = blocked[0] if len(blocked) else len(times)
    return int(times[reached - 1]) if reached else clock


def _is_witness(design: MemoryDesign, rows: Events) -> np.ndarray:
    """Mask one row of each request, since a wrong clock dates all the rows of one user and time.

    Where the memory has no user, an impression without a request is one, and its late outcomes are none.
    """
    if design.user in design.inputs.hashed:
        users = rows.values[:, design.inputs.hashed.index(design.user)]
        return _is_first(rows.times, users) | (users == NO_KEY)
    labels, weights = rows.outcomes(0)
    is_impression = (weights > 0) & (labels != LATE_CLICK)
    if rows.requests is None:
        return is_impression
    return np.where(rows.requests == ALONE, is_impression, _is_first(rows.times, rows.requests))


def _is_first(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Mask the first row of each pair of a time and an owner, such as a user."""
    order = np.lexsort((owners, times))
    is_first = np.ones(len(owners), bool)
    is_first[order[1:]] = (np.diff(times[order]) != 0) | (np.diff(owners[order]) != 0)
    return is_first


def _longest_step(design: MemoryDesign, gaps: np.ndarray) -> float:
    """Return the longest gap that is no pause. In sparse traffic, that follows the usual gap."""
    step = min(design.span / _STEPS_IN_THE_SPAN, _LONGEST_STEP)
    if len(gaps) < _GAPS_THAT_SHOW_A_PACE:
        return step
    return max(step, _USUAL_GAPS_IN_A_STEP * float(np.median(gaps)))
