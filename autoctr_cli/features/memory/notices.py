"""What to tell someone who gives rows that are too old or too new for a memory."""

import time
from dataclasses import dataclass

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.features.memory.events import BEFORE_ALL
from autoctr_cli.features.memory.memory import Memory

_CLOCK_SLACK = 2 * 86_400  # seconds, for time zones
_SPANS_AHEAD = 100  # of the training rows, where times are plain numbers
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}


@dataclass(frozen=True)
class Staleness:
    """How far a live memory is behind the rows that it is asked about."""

    seconds: float  # from its newest row to the rows' time, beyond `dataset.refresh`
    stale: bool  # whether that is longer than a pause in the traffic would explain


def latest_time(times: np.ndarray) -> int | None:
    """Return the latest of some rows' times, or None if none of the rows has one."""
    if len(times) == 1:  # as in most requests, which a reduction would slow noticeably
        return None if times.item() == NO_MOMENT else times.item()
    latest = int(np.maximum.reduce(times, initial=BEFORE_ALL, where=times != NO_MOMENT))
    return None if latest == BEFORE_ALL else latest


def staleness_at(memory: Memory | None, moment: int | None) -> Staleness | None:
    """Return how stale a live memory is for a row of this time. Any other memory, or no time, gives None."""
    if not (memory and memory.design.lag) or moment is None:
        return None
    horizon = moment - memory.design.lag
    last_row = memory.newest
    if horizon - last_row > memory.design.stale_after:  # after a pause, the clock trails the first few rows
        last_row = max(last_row, int(memory.last_seen(np.array([horizon]))[0]))
    behind = max(horizon - last_row, 0)
    return Staleness(behind / SECOND, behind > memory.design.stale_after)


def current_staleness(memory: Memory | None, last_scored: int | None) -> Staleness | None:
    """Return the staleness at the time of the rows that were scored last, or if they had none, now."""
    if last_scored is None and memory and memory.design.calendar:
        return staleness_at(memory, round(time.time() * SECOND))
    return staleness_at(memory, last_scored)


def stale_notice(memory: Memory, moment: int | None) -> str | None:
    """Return a warning if the memory is stale for a row of this time."""
    staleness = staleness_at(memory, moment)
    if not (staleness and staleness.stale):
        return None
    return (
        f"The model's memory is {in_words(staleness.seconds)} stale for these rows: it is complete up to "
        f"{_complete_until(memory)}. Until you feed it with `observe` or `update`, expect lower scores than "
        "the fit's."
    )


def overlap_notice(memory: Memory, times: np.ndarray) -> str | None:
    """Return a warning if the memory is too new for some of these times. Its words depend on it alone."""
    first = times.item() if len(times) == 1 else int(np.minimum.reduce(times, initial=NO_MOMENT))
    if not memory.design.time or first == NO_MOMENT or not memory.precedes(first):
        return None
    return (
        f"The model's memory is complete up to {_complete_until(memory)}. Some rows are from before that, "
        "so they may see their own labels and score too well."
    )


def in_words(seconds: float) -> str:
    """Return a duration in the largest unit of which it has at least two, such as `21 hours`."""
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "1 second" if round(seconds) == 1 else f"{seconds:.0f} seconds"


def _complete_until(memory: Memory) -> str:
    seconds = memory.newest / SECOND
    if not memory.design.calendar:
        return f"{seconds:.15g}"
    return str(np.datetime64(int(seconds), "s")).replace("T", " ")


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
