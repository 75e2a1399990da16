"""Write Arrow's timestamps, dates, times of day and durations as text that keeps their zone and unit."""

from collections.abc import Iterable
from datetime import date, datetime, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core import zones
from autoctr_cli.core.errors import UserError

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MICROSECONDS = _TICKS_PER_SECOND["us"]


def is_temporal(kind: pa.DataType) -> bool:
    """Return whether a type is a timestamp, a date, a time of day or a duration."""
    return pa.types.is_temporal(kind) and not pa.types.is_interval(kind)


def as_text(cells: pa.Array, as_counts: bool = False) -> pa.Array:
    """Write temporal cells as text: a timestamp with its zone's offset, and a duration such as PT1.5S.

    If `as_counts` is set, a duration is written as the bare count of its unit.
    """
    if pa.types.is_duration(cells.type) and not as_counts:
        return _durations_as_text(cells)
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        return _zoned_as_text(cells)
    return cells.cast(pa.string())


def timestamp_seconds(cells: pa.Array) -> np.ndarray:
    """Return the seconds since 1970 that the timestamps hold, to the microsecond, and NaN for a null."""
    ticks = cells.cast(pa.int64())
    per_second = _TICKS_PER_SECOND[cells.type.unit]
    if per_second > _MICROSECONDS:  # a float64 cannot hold today's count of nanoseconds exactly
        ticks = pc.divide(ticks, per_second // _MICROSECONDS)
        per_second = _MICROSECONDS
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / per_second


def zone_of(kind: pa.TimestampType) -> tzinfo:
    """Return the time zone of a timestamp type that has one, and refuse a zone that is unknown."""
    zone = zones.find_zone(kind.tz)
    if zone is None:
        raise UserError(f"A column has the time zone {kind.tz!r}, which is unknown. Convert it to UTC.")
    return zone


def python_array(cells: Iterable[Any]) -> pa.Array | None:
    """Return a mix of Python's dates, naive datetimes and zoned datetimes as text, and None for other cells.

    Arrow would give them all the type of the first. It would drop the zones of those that follow one without
    a zone, and the time of day of those that follow a date.
    """
    # NaN, and pandas' NA and NaT, do not equal themselves.
    present = [cell if cell is not None and str(cell == cell) == "True" else None for cell in cells]
    if not all(isinstance(cell, date | None) for cell in present):
        return None
    kinds = {(isinstance(cell, datetime), bool(getattr(cell, "tzinfo", None))) for cell in present if cell}
    return pa.array([cell and str(cell) for cell in present], pa.string()) if len(kinds) > 1 else None


def _zoned_as_text(cells: pa.Array) -> pa.Array:
    """Write each timestamp as its zone's local time, followed by the offset that the zone had then."""
    unit = cells.type.unit
    offsets = zones.offsets_at(timestamp_seconds(cells), zone_of(cells.type)).astype(np.int64)
    clocks = pc.add(cells.cast(pa.int64()), pa.array(offsets * _TICKS_PER_SECOND[unit]))
    distinct, positions = np.unique(offsets, return_inverse=True)
    suffixes = ["Z" if cells.type.tz == "UTC" else _offset_as_text(offset) for offset in distinct.tolist()]
    return pc.binary_join_element_wise(
        clocks.cast(pa.timestamp(unit)).cast(pa.string()), pa.array(suffixes, pa.string()).take(positions), ""
    )


def _offset_as_text(seconds: int) -> str:
    hours, minutes = divmod(abs(seconds) // 60, 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02d}{minutes:02d}"


def _durations_as_text(cells: pa.Array) -> pa.Array:
    """Write durations as ISO 8601 seconds. The digits come from integers, so none is lost to a float."""
    per_second = _TICKS_PER_SECOND[cells.type.unit]
    ticks = cells.cast(pa.int64()).fill_null(0).to_numpy()
    whole, fraction = np.divmod(np.abs(ticks), per_second)
    decimals = pc.ascii_lpad(pa.array(fraction * (10**9 // per_second)).cast(pa.string()), 9, "0")
    decimals = pc.ascii_rtrim(pc.binary_join_element_wise(".", decimals, ""), ".0")
    start = pc.if_else(ticks < 0, "-PT", "PT")
    text = pc.binary_join_element_wise(start, pa.array(whole).cast(pa.string()), decimals, "S", "")
    return pc.if_else(cells.is_null(), None, text)
