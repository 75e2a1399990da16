"""A column's records of the cells that it has met, in bounded memory."""

import contextlib
import struct
from collections.abc import Hashable, Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.objects import LISTS
from autoctr_cli.features.encoding.respelling import Remarks
from autoctr_cli.serving.runtime.clock import Clock
from autoctr_cli.serving.runtime.column import Column
from autoctr_cli.serving.runtime.side import Side

_PLAIN = (str, int)  # which are their own keys, unlike 1.0 and True, which equal 1
_LONGEST = 500  # characters of a key that is worth keeping


class Cache:
    """It has `room` for the usual cells, which stay, and as much for others, which go when that is full."""

    def __init__(
        self, column: Column, room: int, usual: Iterable[str] = (), sides: Sequence[Side] = ()
    ) -> None:
        self.column, self._room, self._sides, cells = column, room, sides, dict[Any, None]()
        for text in (text for text in usual if len(text) <= _LONGEST):
            if len(cells) >= room:
                break
            cells |= dict.fromkeys([text, int(text)] if text.isdecimal() and len(text) < 19 else [text])
        self._usual: dict[Hashable, Any] = {}
        with contextlib.suppress(UserError):
            self._usual = dict(zip(cells, self._read(list(cells), {}), strict=True))
            column.records(["Not seen", 0.5], {})  # the first such cells build the tables that respell them
        self._known = self._usual.copy()
        self._clock = Clock(column) if column.is_clock else None

    def records(self, cells: list[Any], remarks: Remarks) -> list[bytes]:
        if len(cells) == 1 and type(cells[0]) in _PLAIN and (record := self._known.get(cells[0])):
            return [record]
        if len(cells) == 1 and self.column.is_number and (record := self.column.of_plain(cells[0])):
            return [record]  # which is quicker than keeping it
        if self._clock and (of_times := self._clock.records(cells)):
            return of_times
        if len(cells) > 1 and list in map(type, cells):
            # A context's list is the cell of each candidate that has none, and is worth reading only once.
            distinct = {id(cell): cell for cell in cells}
            if len(distinct) < len(cells):
                by_id = dict(zip(distinct, self.records(list(distinct.values()), remarks), strict=True))
                return [by_id[id(cell)] for cell in cells]
        keys = [cell if type(cell) in _PLAIN else _key(cell) for cell in cells]
        found: list[Any] = list(map(self._known.get, keys))
        if None not in found:
            return found
        new = {key: cell for key, cell, record in zip(keys, cells, found, strict=True) if record is None}
        records = dict(zip(new, self._read(list(new.values()), remarks), strict=True))
        if len(self._known) + len(records) > len(self._usual) + self._room:
            self._known = self._usual.copy()
        if len(records) <= self._room:
            self._known.update({key: each for key, each in records.items() if _size(key) <= _LONGEST})
        return list(map(records.get, keys, found))

    def _read(self, cells: list[Any], remarks: Remarks) -> list[bytes]:
        """Each record goes on with the rows that it finds in the `sides`."""
        records = self.column.records(cells, remarks)
        for side in self._sides:
            at = 4 * self.column.spans[side.table].start
            records = [x + side.words(struct.unpack_from("q", x, at)[0]).tobytes() for x in records]
        return records


def _size(key: Any) -> int:
    return sum(map(_size, key)) if type(key) is tuple else len(key) + 1 if type(key) is str else 8


def _key(cell: Any) -> Hashable:
    """Equal for cells that are sure to be read alike."""
    if cell is None or type(cell) is float:
        return float, repr(cell)
    if isinstance(cell, int | str | bytes | np.generic | date | timedelta | Decimal | UUID):
        return type(cell).__name__, repr(cell)
    if isinstance(cell, LISTS) and getattr(cell, "ndim", 1) != 0:
        return list, *(item if type(item) in _PLAIN else _key(item) for item in cell)
    if type(cell).__name__ == "NAType":  # of pandas
        return _key(None)
    raise UserError("A cell has a type of its own.")
