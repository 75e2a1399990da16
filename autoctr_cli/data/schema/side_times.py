"""Read when each row of a side table begins and ends, as moments that can be compared with the log's."""

import functools
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, are_unreadable, as_moments
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows

ALWAYS = -(2**62)  # the start of a row that has been valid for ever
# What warehouses write in place of a start or an end. 2534022... is the last day of 9999 as a Unix time.
NO_START = r"^(0|-inf|-infinity)$"
NO_END = r"^(\+?inf|\+?infinity|9999[-/.]?12.*|.*[-/. ]9999( .*)?|253402\d{6}(\d{3})*)$"

_INFINITY = r"^[+-]?(inf|infinity)$"
_FAR_END = int(np.datetime64("2098-12-31", "s").astype(int)) * SECOND  # 2099 and 2999 stand for no end too
_NOT_A_TIME = (
    "is not a date or time, unlike the times of the log that it is compared with. Days or hours since 1970 "
    "need converting. Write it as 2024-03-31, as 2024-03-31 14:05:00, or as a Unix time."
)


def starts(chunk: Chunk, column: str | None, link: Link) -> np.ndarray:
    """Return the moment from which each side row is valid, as int64 microseconds [rows].

    `column` is None for a table without start times. A local time that occurs twice when clocks go back is
    read as the later instant, so that no row of the log sees its future.
    """
    if not column:
        return np.full(len(chunk), ALWAYS if link.time else NO_MOMENT)
    moments = _moments(chunk, column, link, NO_START, ALWAYS, late=True)
    chunk.refuse_any(column, moments == NO_MOMENT, times.NOT_A_TIME)
    return moments


def ends(chunk: Chunk, column: str, link: Link) -> np.ndarray:
    """Return the moment at which each side row stops being valid, or NO_MOMENT if it never does."""
    moments = _moments(chunk, column, link, NO_END, NO_MOMENT, late=False)
    return np.where((moments >= _FAR_END) & link.calendar, NO_MOMENT, moments)


def refuse_backwards(rows: SideRows, row_starts: np.ndarray, row_ends: np.ndarray) -> None:
    """Refuse a side table in which most rows that end do so before they begin, since its columns are wrong.

    A few such rows are allowed, as they may have been replaced at once.
    """
    if np.count_nonzero(row_ends < row_starts) > np.count_nonzero(row_ends != NO_MOMENT) / 2:
        join = rows.join
        raise UserError(
            f"dataset.joins: most rows of {join.path} that end in column {join.until!r} do so before they "
            f"begin in column {join.time!r}. Check time and until, and that both have one unit."
        )


def _moments(chunk: Chunk, column: str, link: Link, unbounded: str, bound: int, late: bool) -> np.ndarray:
    """Read a column as moments, with NO_MOMENT for an empty cell.

    A cell that matches the pattern `unbounded` gets the moment `bound`. Among plain numbers, only infinity
    does. `late` is passed on to `times.seconds`.
    """
    pattern = unbounded if link.calendar else _INFINITY
    is_time = ~pc.match_substring_regex(cells.keys(chunk, column), pattern, ignore_case=True).to_numpy(False)
    moments = np.full(len(chunk), bound)
    timed = replace(chunk.where(is_time), dialect=times.comparing(chunk.dialect, column, link.time_form))
    if len(timed):
        read = functools.partial(times.seconds, plain_numbers=not link.calendar, late=late)
        seconds = np.take(*cells.by_value(timed, column, read))
        timed.refuse_any(column, are_unreadable(seconds), _NOT_A_TIME if link.calendar else times.NOT_A_TIME)
        moments[is_time] = as_moments(seconds)
    return moments
