"""Make the records of a time column without a cache, which cannot help when each request has a new time.

`coder.py` defines words and records.
"""

import math
import struct
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.fields import CLOCKS
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.readings.moments import Moment
from autoctr_cli.serving.runtime.column import ColumnCoder

_HOUR_SECONDS = 3600
_MOMENT_BYTES = 8  # A moment is an int64 of microseconds.


class TimeRecords:
    """Makes the records of Unix times and ISO 8601 times, for a column whose `is_time` is true.

    Such a column's record is the ids of its hour and weekday fields, followed by its `Moment` readings and
    its "moment" parts. The ids depend only on the local hour of the week, so the training code computes them
    once for all 168 hours.
    The record of 12:38:31 on a Friday is then the stored ids of Friday 12:00, and the exact time.
    """

    def __init__(self, column: ColumnCoder) -> None:
        dialect = column.dialect
        self._are_local = _are_local(column)
        self._pack = struct.Struct(f"{len(self._are_local)}q").pack
        self._zone = times.home_zone(dialect)
        self._is_utc = not dialect.timezone
        self._refused_forms = times.refused_forms(dialect, column.name)
        self._ids_by_hour = _ids_by_hour(column)

    def records(self, cells: list[Any]) -> list[bytes] | None:
        """Return each cell's record, or None if some cell is neither a Unix time nor a time in ISO 8601."""
        records = []
        for cell in cells:
            seconds = times.common_seconds(cell, self._zone, self._refused_forms)
            if seconds is None:
                return None
            clock = seconds + self._utc_offset(seconds)
            hour = int(clock // _HOUR_SECONDS) % len(self._ids_by_hour)
            moments = [round((clock if is_local else seconds) * SECOND) for is_local in self._are_local]
            records.append(self._ids_by_hour[hour] + self._pack(*moments))
        return records

    def _utc_offset(self, seconds: float) -> float:
        """Return how many seconds the model's time zone is ahead of UTC at this Unix time."""
        offset = None if self._is_utc else datetime.fromtimestamp(seconds, self._zone).utcoffset()
        return offset.total_seconds() if offset else 0.0


def _are_local(column: ColumnCoder) -> list[bool]:
    """Tell of each of the moments that end the column's record whether it is a local time or a Unix time."""
    of_readings = [part.is_local for part in column.spans if isinstance(part, Moment)]
    return of_readings + [False] * len(column.calendars)


def _ids_by_hour(column: ColumnCoder) -> list[bytes]:
    """Return the column's record without its moments, for each local hour of the week from 1970-01-01 on."""
    period_seconds = math.lcm(*(len(keys) * key_seconds for keys, key_seconds in CLOCKS.values()))
    hours = np.arange(0, period_seconds, _HOUR_SECONDS).astype("datetime64[s]").astype(str).tolist()
    # These hours are local already, so the dialect must neither convert them nor ask for their zone.
    as_written = replace(column.dialect, timezone=None, compared_time=None)
    records = map(bytes, column.words(as_chunk({column.name: hours}, len(hours), as_written)))
    moment_bytes = _MOMENT_BYTES * len(_are_local(column))
    return [record[: len(record) - moment_bytes] for record in records]
