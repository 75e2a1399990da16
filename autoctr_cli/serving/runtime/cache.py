"""Cache the records of one column's cells, in bounded memory.

`coder.py` defines words and records.
"""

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
from autoctr_cli.serving.runtime.clock import TimeRecords
from autoctr_cli.serving.runtime.column import WORD_BYTES, ColumnCoder
from autoctr_cli.serving.runtime.side import SideRecords

# A cell of these types is its own cache key. Others are not, since Python takes 1.0 and True to equal 1.
_SELF_KEYED_TYPES = (str, int)
_MAX_KEY_SIZE = 500  # in characters. Longer cells are not kept, so that a count of records bounds the memory.
_NON_TEXT_KEY_SIZE = 8  # what a number or a type counts for in the size of a key
_MAX_INT_DIGITS = 18  # An int64 holds every number with this many digits.


class RecordCache:
    """Maps the cells of one column to their records, and computes the records that it lacks.

    There are two kinds of entry. The *pinned* ones are computed when the bundle loads, for the cells that
    training saw most, and always stay. The others are added as requests bring them, and are all dropped
    together when there are too many. So a hit is one look-up in a dict, without bookkeeping or a lock.

    An entry is the cell's record, followed by the side row that the cell finds in each of the `sides`.
    In the example of `coder.py`, the cache of `user` holds these eight words under "u7":

        id, hash (2 words), position (2 words), and from the side row: dense, bin, filled

    Args:
        capacity: How many entries are pinned, and also how many others are kept.
        common_cells: The cells to pin, the most frequent first.
        sides: The side tables whose rows are found by this column alone.
    """

    def __init__(
        self,
        column: ColumnCoder,
        capacity: int,
        common_cells: Iterable[str] = (),
        sides: Sequence[SideRecords] = (),
    ) -> None:
        self.column = column
        self.sides = sides
        self._capacity = capacity
        self._pinned: dict[Hashable, Any] = {}
        cells = _cells_to_pin(common_cells, capacity)
        with contextlib.suppress(UserError):  # The cache then starts with less, which only costs time.
            self._pinned = dict(zip(cells, self._compute(cells, {}), strict=True))
            # The first unknown text and the first float build the respeller's tables. No request should wait.
            column.records(["Not seen", 0.5], {})
        self._entries = self._pinned.copy()
        self._time_records = TimeRecords(column) if column.is_time else None

    def records(self, cells: list[Any], remarks: Remarks) -> list[bytes]:
        """Return each cell's record with its side rows. Respelling a new cell adds a warning to `remarks`.

        Raises:
            UserError: The cells must take the slow path.
        """
        # A request of one row comes here once for each column, so its two usual cases are tried first.
        if len(cells) == 1:
            cell = cells[0]
            if type(cell) in _SELF_KEYED_TYPES:
                record = self._entries.get(cell)
                if record:
                    return [record]
            if self.column.is_number:  # Computing a number's record is quicker than caching it.
                record = self.column.plain_record(cell)
                if record:
                    return [record]
        if self._time_records:
            records = self._time_records.records(cells)
            if records:
                return records
        if len(cells) > 1 and list in map(type, cells):
            # Candidates share the very list object of their context, and a long list is costly to key.
            distinct = {id(cell): cell for cell in cells}
            if len(distinct) < len(cells):
                by_id = dict(zip(distinct, self.records(list(distinct.values()), remarks), strict=True))
                return [by_id[id(cell)] for cell in cells]
        keys = [cell if type(cell) in _SELF_KEYED_TYPES else _cache_key(cell) for cell in cells]
        cached: list[Any] = list(map(self._entries.get, keys))
        if None not in cached:
            return cached
        missing = {key: cell for key, cell, record in zip(keys, cells, cached, strict=True) if record is None}
        computed = dict(zip(missing, self._compute(list(missing.values()), remarks), strict=True))
        self._store(computed)
        return list(map(computed.get, keys, cached))  # The cached record is the default of `get`.

    def _compute(self, cells: list[Any], remarks: Remarks) -> list[bytes]:
        """Compute the cells' records, and append to each the side rows whose positions it holds."""
        records = self.column.records(cells, remarks)
        for side in self.sides:
            offset = WORD_BYTES * self.column.spans[side.table].start
            records = [
                record + side.words(struct.unpack_from("q", record, offset)[0]).tobytes()
                for record in records
            ]
        return records

    def _store(self, new_entries: dict[Hashable, bytes]) -> None:
        """Keep the new entries. If there is no room for them, first drop all that are not pinned."""
        if len(self._entries) + len(new_entries) > len(self._pinned) + self._capacity:
            self._entries = self._pinned.copy()
        if len(new_entries) <= self._capacity:
            self._entries.update(
                {key: record for key, record in new_entries.items() if _key_size(key) <= _MAX_KEY_SIZE}
            )


def _cells_to_pin(texts: Iterable[str], capacity: int) -> list[Any]:
    """Return about `capacity` distinct cells from the first `texts`.

    A text such as "7" also gives the integer 7, since a request may have either.
    """
    cells: dict[str | int, None] = {}
    for text in texts:
        if len(cells) >= capacity:
            break
        if len(text) > _MAX_KEY_SIZE:
            continue
        cells[text] = None
        if text.isdecimal() and len(text) <= _MAX_INT_DIGITS:
            cells[int(text)] = None
    return list(cells)


def _key_size(key: Any) -> int:
    """Estimate the size of a cache key in characters."""
    if type(key) is tuple:
        return sum(map(_key_size, key))
    return len(key) + 1 if type(key) is str else _NON_TEXT_KEY_SIZE


def _cache_key(cell: Any) -> Hashable:
    """Return a key that two cells share only if they are sure to have the same record.

    Raises:
        UserError: The cell's type is unknown, so its `repr` may not tell its values apart.
    """
    if cell is None or type(cell) is float:
        return float, repr(cell)  # Unlike NaN itself, its text equals itself.
    if isinstance(cell, int | str | bytes | np.generic | date | timedelta | Decimal | UUID):
        return type(cell).__name__, repr(cell)
    if isinstance(cell, LISTS) and getattr(cell, "ndim", 1) != 0:
        return list, *(item if type(item) in _SELF_KEYED_TYPES else _cache_key(item) for item in cell)
    if type(cell).__name__ == "NAType":  # This is `pandas.NA`, and the runtime cannot import pandas.
        return _cache_key(None)
    raise UserError("A cell has a type of its own.")
