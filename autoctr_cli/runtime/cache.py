"""A column's records of the cells that it has met, in bounded memory."""

import contextlib
import sys
from collections.abc import Hashable, Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.features.respelling import Remarks
from autoctr_cli.data.io.dicts import LISTS
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.times import common_seconds
from autoctr_cli.runtime.column import Column

_PLAIN = (str, int)  # which are their own keys, unlike 1.0 and True, which equal 1
_LONGEST = 500  # characters of a key that is worth keeping


class Cache:
    """It has `room` for the usual cells, which stay, and as much for others, which go when that is full."""

    def __init__(self, column: Column, room: int, usual: Iterable[str] = ()) -> None:
        self.column, self._room, cells = column, room, dict[Any, None]()
        for text in (text for text in usual if len(text) <= _LONGEST):
            if len(cells) >= room:
                break
            cells |= dict.fromkeys([text, int(text)] if text.isdecimal() and len(text) < 19 else [text])
        self._usual: dict[Hashable, Any] = {}
        with contextlib.suppress(UserError):
            self._usual = dict(zip(cells, column.records(list(cells), {}), strict=True))
            column.records(["Not seen", 0.5], {})  # the first such cells build the tables that respell them
        self._known = self._usual.copy()

    def records(self, cells: list[Any], remarks: Remarks) -> list[bytes]:
        if self.column.is_clock and None not in (seconds := list(map(common_seconds, cells))):
            return list(map(self._of_time, seconds))  # type: ignore[arg-type]
        keys = [cell if type(cell) in _PLAIN else _key(cell) for cell in cells]
        found: list[Any] = list(map(self._known.get, keys))
        if None not in found:
            return found
        new = {key: cell for key, cell, record in zip(keys, cells, found, strict=True) if record is None}
        records = dict(zip(new, self.column.records(list(new.values()), remarks), strict=True))
        self._keep(records)
        return list(map(records.get, keys, found))

    def _of_time(self, seconds: float) -> bytes:
        """Its hour decides its ids, and its record ends in its moments."""
        moments = round(seconds * SECOND).to_bytes(8, sys.byteorder, signed=True) * len(self.column.calendars)
        if (ids := self._known.get(hour := (datetime, seconds // 3600))) is None:
            (record,) = self.column.records([datetime.fromtimestamp(hour[1] * 3600, UTC).isoformat()], {})
            self._keep({hour: (ids := record[: len(record) - len(moments)])})
        return ids + moments

    def _keep(self, records: dict[Hashable, bytes]) -> None:
        if len(self._known) + len(records) > len(self._usual) + self._room:
            self._known = self._usual.copy()
        if len(records) <= self._room:
            self._known.update({key: each for key, each in records.items() if len(str(key)) <= _LONGEST})


def _key(cell: Any) -> Hashable:
    """Equal for cells that are sure to be read alike."""
    if cell is None or type(cell) is float:
        return float, repr(cell)
    if isinstance(cell, int | str | np.generic | date | Decimal):
        return type(cell).__name__, repr(cell)
    if isinstance(cell, LISTS):
        return list, *(item if type(item) in _PLAIN else _key(item) for item in cell)
    if type(cell).__name__ == "NAType":  # of pandas
        return _key(None)
    raise UserError("A cell has a type of its own.")
