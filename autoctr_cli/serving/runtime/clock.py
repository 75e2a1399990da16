"""The records of a time column's usual cells, which no cache can hold, since each request has a new time."""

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
from autoctr_cli.serving.runtime.column import Column

_HOUR = 3600
_MOMENT_BYTES = 8


class Clock:
    """A record is that of the time's hour in the week, followed by its moment."""

    def __init__(self, column: Column) -> None:
        dialect = column.dialect
        self._moments = len(column.calendars)
        self._zone = times.home_zone(dialect)
        self._is_utc = not dialect.timezone
        self._refused = times.refused_forms(dialect, column.name)
        period = math.lcm(*(len(names) * unit for names, unit in CLOCKS.values()))
        hours = np.arange(0, period, _HOUR).astype("datetime64[s]").astype(str).tolist()
        as_written = replace(dialect, timezone=None, compared_time=None)
        records = map(bytes, column.words(as_chunk({column.name: hours}, len(hours), as_written)))
        self._hours = [record[: len(record) - _MOMENT_BYTES * self._moments] for record in records]

    def records(self, cells: list[Any]) -> list[bytes] | None:
        """Return None if some cell is neither a Unix time nor a time in ISO 8601."""
        records = []
        for cell in cells:
            if (seconds := times.common_seconds(cell, self._zone, self._refused)) is None:
                return None
            hour = int((seconds + self._offset(seconds)) // _HOUR) % len(self._hours)
            records.append(self._hours[hour] + struct.pack("q", round(seconds * SECOND)) * self._moments)
        return records

    def _offset(self, seconds: float) -> float:
        offset = None if self._is_utc else datetime.fromtimestamp(seconds, self._zone).utcoffset()
        return offset.total_seconds() if offset else 0.0
