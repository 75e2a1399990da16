"""The time up to which a memory is complete, which a few wrongly dated rows must not move.

Counts decay up to that time for a request that has none of its own. If one row could set it a year ahead,
every count would look a year old from then on.
"""

import numpy as np

from autoctr_cli.data.memory.design import MemoryDesign
from autoctr_cli.data.schema.keys import SECOND

BEFORE_ALL = -(2**62)  # the clock of a memory without rows
_LONGEST_STEP = 600 * SECOND
_STEPS_IN_A_HALF_LIFE = 4
_WITNESSES_OF_A_PAUSE, _WITNESSES_OF_A_LEAP = 3, 20


def advanced_clock(design: MemoryDesign, clock: int, times: np.ndarray) -> int:
    """Return the latest of the ascending `times` that the clock can reach, or the clock itself.

    The clock follows any row that is a short step ahead of it. It crosses a longer pause once a few rows lie
    beyond the pause, and a leap that is longer than the whole training log takes more of them.
    """
    ahead = times[times.searchsorted(clock, "right") :]
    if not len(ahead):
        return clock
    if not design.half_lives:
        return int(ahead[-1])
    gaps = np.diff(ahead, prepend=ahead[0] if clock == BEFORE_ALL else clock)
    step = min(design.half_lives[0] / _STEPS_IN_A_HALF_LIFE, _LONGEST_STEP)
    needed = np.select([gaps <= step, gaps <= design.span], [1, _WITNESSES_OF_A_PAUSE], _WITNESSES_OF_A_LEAP)
    witnesses = len(ahead) - np.arange(len(ahead))
    blocked = np.flatnonzero(witnesses < needed)
    reached = blocked[0] if len(blocked) else len(ahead)
    return int(ahead[reached - 1]) if reached else clock
