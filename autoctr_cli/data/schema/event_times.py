"""Decide from when each event of a table is known, so that no row of the log sees its own future.

A time is cut to some resolution. An event of 12:00:05 may have followed a row of 12:00:05.3, and an event of
March 1st may have followed any row of that day. So an event is known only once its second or day is over.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core import zones
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import side_times, times
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows

MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_CALENDAR_RESOLUTIONS = (DAY, HOUR, MINUTE, SECOND, SECOND // 1000, 1)
_PLAIN_RESOLUTIONS = (SECOND, SECOND // 1000, 1)  # a plain number counts as seconds
_HAS_TIME_OF_DAY = r":|\dT\d|^[\d.,]{9,}$"  # such as 00:00, 20240301T000000 or a Unix time
_NO_TIME = "does not say when the event happened. Fill it in, or remove the row."


def written_moments(rows: SideRows, link: Link) -> np.ndarray:
    """Return each event's time as its cell gives it, as int64 microseconds [events]."""
    column = rows.join.time
    assert column
    parts = []
    for chunk in rows.chunks:
        parts.append(side_times.starts(chunk, column, link))
        # In a side table such a time means "always". Here it would show an event to the rows before it.
        chunk.refuse_any(column, parts[-1] == side_times.ALWAYS, _NO_TIME)
    return np.concatenate(parts)


def find_resolution(rows: SideRows, moments: np.ndarray, link: Link) -> int:
    """Return the microseconds of the largest unit of which all the `written_moments` are whole numbers."""
    if not link.calendar:
        return _largest_unit(moments, _PLAIN_RESOLUTIONS)
    # A table may be cut to the days of UTC, or to those of the local clock.
    in_utc = _largest_unit(moments, _CALENDAR_RESOLUTIONS)
    return max(in_utc, _largest_unit(_on_local_clock(rows, moments), _CALENDAR_RESOLUTIONS))


def known_from(rows: SideRows, moments: np.ndarray, link: Link) -> np.ndarray:
    """Return the moment from which each event is known, given the `written_moments`."""
    aggregation = link.aggregation
    assert aggregation
    assert rows.join.time
    ends = moments + aggregation.resolution
    if link.calendar:
        clocks = _on_local_clock(rows, moments)
        is_date = clocks % DAY == 0
        if aggregation.resolution < DAY and is_date.any():  # a few dates may stand among times
            is_date &= np.concatenate([_lack_time_of_day(chunk, rows.join.time) for chunk in rows.chunks])
        # A day has 23 or 25 hours when the clocks change.
        zone = times.home_zone(rows.chunks[0].dialect)
        next_midnights = zones.to_instants((clocks[is_date] + DAY) / SECOND, zone, late=True)
        ends[is_date] = next_midnights.astype(np.int64) * SECOND
    return ends + aggregation.lag


def _largest_unit(moments: np.ndarray, units: Sequence[int]) -> int:
    return next(unit for unit in units if not (moments % unit).any())


def _on_local_clock(rows: SideRows, moments: np.ndarray) -> np.ndarray:
    offsets = zones.offsets_at(moments / SECOND, times.home_zone(rows.chunks[0].dialect))
    return moments + np.round(offsets).astype(np.int64) * SECOND


def _lack_time_of_day(chunk: Chunk, column: str) -> np.ndarray:
    return ~pc.match_substring_regex(cells.keys(chunk, column), _HAS_TIME_OF_DAY).to_numpy(False)
