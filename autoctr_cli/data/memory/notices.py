"""What to tell someone who gives rows that are too old or too new for a memory."""

import time

import numpy as np

from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND

_STALE_LAGS = 10
_CLOCK_SLACK = 2 * 86_400  # seconds, for time zones
_SPANS_AHEAD = 100  # of the training rows, where times are plain numbers


def timing_notice(memory: Memory, times: np.ndarray) -> str | None:
    """The words depend on the memory alone, so that they can be shown once."""
    design, known = memory.design, times[times != NO_MOMENT]
    if not (design.time and len(known)):
        return None
    moment = memory.newest / SECOND
    until = f"{np.datetime64(int(moment), 's')}".replace("T", " ") if design.calendar else f"{moment:.15g}"
    complete = f"The model's memory is complete up to {until}"
    if memory.precedes(known).any():
        return f"{complete}. Some rows are from before that, so they may see their own labels and flatter it."
    if design.lag and known.min() - memory.newest > max(_STALE_LAGS * design.lag, design.half_lives[-1]):
        return (
            f"{complete}, long before these rows. It was trained on fresher counts: feed it with `observe`."
        )
    return None


def latest_plausible(memory: Memory) -> int:
    """One mistyped year would make all the counts look old, for good."""
    design = memory.design
    if not design.calendar:
        return memory.newest + _SPANS_AHEAD * design.span
    return max(memory.newest + design.span, int(time.time() + _CLOCK_SLACK) * SECOND)
