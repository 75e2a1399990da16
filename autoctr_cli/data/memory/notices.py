"""What to tell someone who gives rows that are too old or too new for a memory."""

import time

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND

_STALE_LAGS = 10
_CLOCK_SLACK = 2 * 86_400  # seconds, for time zones
_SPANS_AHEAD = 100  # of the training rows, where times are plain numbers


def timing_notice(memory: Memory, times: np.ndarray) -> str | None:
    """The words depend on the memory alone, so that they can be shown once."""
    design, first = memory.design, int(np.minimum.reduce(times, initial=NO_MOMENT))
    if not design.time or first == NO_MOMENT:
        return None
    if memory.precedes(first):
        problem = ". Some rows are from before that, so they may see their own labels and flatter it."
    elif design.lag and first - memory.newest > max(_STALE_LAGS * design.lag, design.half_lives[-1]):
        problem = ", long before these rows. It was trained on fresher counts: feed it with `observe`."
    else:
        return None
    moment = memory.newest / SECOND
    until = f"{np.datetime64(int(moment), 's')}".replace("T", " ") if design.calendar else f"{moment:.15g}"
    return f"The model's memory is complete up to {until}{problem}"


def refuse_future(memory: Memory, chunk: Chunk, times: np.ndarray) -> None:
    """Refuse labelled rows whose `times` cannot have come yet."""
    if column := memory.design.time:
        future = times > _latest_plausible(memory)
        chunk.refuse_any(column, future, "is in the future. Mend it, or leave the row out.")


def _latest_plausible(memory: Memory) -> int:
    design = memory.design
    if not design.calendar:
        return memory.newest + _SPANS_AHEAD * design.span
    return max(memory.newest + design.span, int(time.time() + _CLOCK_SLACK) * SECOND)
