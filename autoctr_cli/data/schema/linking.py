"""Compare a side table with the log, to decide how their keys and their times are read."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS
from autoctr_cli.data.schema import time_text, times
from autoctr_cli.data.schema.inference import are_calendar_times
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.data.schema.time_numbers import as_floats

LogCells = Callable[[str], Iterator[pa.Array]]  # yields the keys in a column of the log, a chunk at a time

_SAMPLE_ROWS = 10_000
_PARSED_ROWS = 100  # enough to date a log to within years
_FEW_TIMES = 3  # fewer distinct times say nothing about their unit
_UNIT_RATIO = 20  # a little less than the hours of a day, which are the two closest units
_OTHER_EPOCH_SECONDS = 15 * 365 * 86400  # counts since 2000 or 2001 look 30 years older than they are


def link_to(rows: SideRows, log_cells: LogCells, log_time: str | None, dialect: Dialect) -> Link:
    """Return the link from the log to a side table's rows.

    Times that seem to count in another unit or from another epoch than the log's are refused, since rows of
    the log could then be joined to their own future.
    """
    join = rows.join
    readings = tuple(
        KeyReading.of(name, log_sample(log_cells, name), rows.text(side_name).unique(), dialect)
        for name, side_name in zip(join.key, rows.keys, strict=True)
    )
    link = Link(rows.name, join.key, readings)
    side_time = join.time or join.until
    if not (side_time and log_time):
        return link
    in_log = log_sample(log_cells, log_time)
    in_side = rows.text(side_time)
    side_numbers = np.unique(_numbers(in_side))
    if not (are_calendar_times(in_log) or are_calendar_times(in_side[:_SAMPLE_ROWS])):
        # Both sides hold plain numbers, which are compared as they are.
        latest = max((_numbers(text).max(initial=0) for text in log_cells(log_time)), default=0)
        side_times = times.number_seconds(side_numbers, plain_numbers=True)
        latest_in_log = times.number_seconds(np.array([latest]), plain_numbers=True)[0]
        if _differ_in_unit(side_times, latest_in_log):
            raise _incomparable(rows, side_time, log_time, in_log)
        return replace(link, time=log_time, calendar=False)
    not_dates = np.isnan(times.number_seconds(_numbers(in_log)))
    if not_dates.sum() > len(in_log) / 2 or _differ_in_epoch(side_numbers, in_log):
        raise _incomparable(rows, side_time, log_time, in_log)
    return replace(link, time=log_time, time_form=times.form_of(in_log, dialect))


def log_sample(log_cells: LogCells, column: str) -> pa.Array:
    """Return non-empty keys of a column of the log, from the first chunk that has any."""
    filled = (text.filter(pc.not_equal(text, "")) for text in log_cells(column))
    return next(filter(len, filled), pa.array([], pa.string()))[:_SAMPLE_ROWS]


def _numbers(text: pa.Array) -> np.ndarray:
    """Return the finite numbers among some cells, and skip the other cells."""
    numbers = as_floats(text.filter(pc.match_substring_regex(text, cells.NUMBER)))
    return numbers[np.isfinite(numbers)]


def _differ_in_unit(side_times: np.ndarray, latest_in_log: float) -> bool:
    """Return whether plain numbers seem to count in different units on the two sides.

    Days beside seconds would all lie at the very start of the log, and seconds beside days long after its
    end.
    """
    if len(side_times) < _FEW_TIMES or latest_in_log <= 0:
        return False
    too_small = 0 < side_times.max() * _UNIT_RATIO < latest_in_log
    return bool(too_small or np.median(side_times) > latest_in_log * _UNIT_RATIO)


def _differ_in_epoch(side_numbers: np.ndarray, in_log: pa.Array) -> bool:
    """Return whether the side table's numbers, read as Unix times, all lie long before the log."""
    side_times = times.number_seconds(side_numbers)
    side_times = side_times[np.isfinite(side_times)]
    spelt = time_text.parse(pc.ascii_lower(in_log[:_PARSED_ROWS]), day_first=None).clocks
    log_times = np.concatenate([spelt, times.number_seconds(_numbers(in_log))])
    log_times = log_times[np.isfinite(log_times)]
    if len(side_times) < _FEW_TIMES or not len(log_times):
        return False
    return bool(side_times.max() < np.median(log_times) - _OTHER_EPOCH_SECONDS)


def _incomparable(rows: SideRows, side_time: str, log_time: str, in_log: pa.Array) -> UserError:
    """Return the error for two time columns that cannot be compared, with an example from each."""
    side_example = (pc.max(rows.text(side_time)).as_py() or "")[:SHOWN_CHARACTERS]
    log_example = (pc.max(in_log).as_py() or "")[:SHOWN_CHARACTERS]
    return UserError(
        f"{rows.setting}: column {side_time!r} of {rows.chunks[0].path} has times such as "
        f"{side_example!r}, and the log's column {log_time!r} has {log_example!r}. They seem to "
        "count in different units, or from different starts, so rows could see their future. Write both as "
        "dates and times, or as Unix times."
    )
