"""Compute the record of a cell: all that the feature code derives from it, as 32-bit words.

`coder.py` defines the terms and shows a whole row. A record has these parts, in this order:

    name of the part       type      words   content
    "dense"                float32   n       the cell's n numbers, transformed and standardised
    "bins"                 int32     n       their quantile bins
    "ids"                  int32     k       the ids in the k slots of the column's fields and its sequence
    "filled"               int32     1       1 unless the cell is empty, if it is a side column
    a `Reading`            uint64    2 w     its w words, if a feature of the memory reads the cell so
    "hash"                 uint64    2       the cell's hash, if the memory counts by the column
    a `SideTable`          int64     2       the side row's position or -1, if this column alone finds it
    a `KeyReading`         uint64    2       the cell's hash as a key, if a join needs other columns too
    ("moment", calendar)   int64     2       the time in microseconds, if the memory or a join goes by it

The first three parts are always listed, but may have no words. The others exist only where they apply.
`calendar` is true if the times are dates, and false if they are plain numbers.

`ColumnCoder._parts` defines the layout. Two shortcuts write the same bytes without it, and must change with
it: `ColumnCoder.plain_record`, and `TimeRecords` in `clock.py`.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.data.io.objects import LISTS
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.day_order import day_order
from autoctr_cli.data.schema.fields import TIME_KINDS, UNKNOWN
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.data.schema.keys import combine_hashes, key_hash, row_keys, row_moments
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.memory.events import Inputs
from autoctr_cli.features.readings.moments import Moment
from autoctr_cli.features.readings.plain import CellNumber

WORD_BYTES = 4

_MAX_PLAIN_CELLS = 32  # Arrow reads more cells than this sooner than Python reads them one by one.
_PLAIN_KEY_CHARACTERS = 100  # A key this long is left to the training code, which limits a cell's size.
_INT64_LIMIT = 2**63
_PLAIN_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?", re.ASCII)

Parts = dict[Hashable, np.ndarray]  # each part by its name, as [rows] or [rows, k] of a 32- or 64-bit type


class ColumnCoder:
    """Computes the records of one column's cells, by running the training code on that column alone.

    A `UserError` from any method only means that the cells must take the slow path, with their whole rows.

    Attributes:
        spans: The slice of a record's words that each part takes.
        width: The number of words in a record.
        calendars: The `calendar` of each ("moment", calendar) part.
        is_number: Whether the cell is one number and nothing else, so its record is a float32 and a bin.
        is_time: Whether the cell is a time and nothing else, so `TimeRecords` can make its record.

    Example::

        user = ColumnCoder("user", encoder, respeller)  # the column of the example in `coder.py`
        user.spans["ids"], user.spans["hash"], user.width  # slice(0, 1), slice(1, 3), 5
        user.records(["u7", "u8"], remarks={})  # two records of 20 bytes
    """

    def __init__(self, name: str, encoder: Encoder, respeller: Respeller) -> None:
        self.name = name
        self.dialect = encoder.dialect
        self._encoder = encoder
        self._respeller = respeller
        # This one encodes only the column's numbers and fields. Its sequence takes another column's ids.
        self._column_encoder = replace(encoder, derived=Derived()).only([name])
        memory = encoder.derived.memory
        self._is_side_column = name in encoder.joins.columns
        self._is_memory_key = bool(memory and name in memory.inputs.hashed)
        inputs = memory.inputs if memory else Inputs()
        readings = dict.fromkeys([*map(CellNumber, inputs.numbers), *inputs.all_readings])
        self._readings = [reading for reading in readings if reading.column == name]
        self._key_readings = {  # how the cell is read by each side table in whose key the column is
            table: table.link.readings[table.link.keys.index(name)]
            for table in encoder.joins.tables
            if name in table.link.keys
        }
        self.calendars = _calendars(name, encoder)

        # Most columns have a single role, and then their usual cells need not pass through Arrow.
        roles = self._roles()
        is_key = self._is_memory_key or bool(self._key_readings)
        is_duration = cells.is_duration_column(encoder.dialect, name)
        is_temporal = bool(self.calendars) or name in encoder.joins.time_keys or is_duration
        self.is_time = name in encoder.time_columns and not is_key and set(roles) <= {*TIME_KINDS, "moment"}
        self.is_number = roles == ["number"] and not is_key and not is_temporal
        self._is_category = roles == ["category"] and not is_temporal

        # Every record has the same layout, so that of one empty cell shows it.
        self.spans: dict[Hashable, slice] = {}
        self.width = 0
        for part, values in self._parts(as_chunk({name: [None]}, 1, encoder.dialect)).items():
            start = self.width
            self.width += values.nbytes // WORD_BYTES
            self.spans[part] = slice(start, self.width)

    def words(self, chunk: Chunk) -> np.ndarray:
        """Return the records of the column's cells in `chunk` as int32 [rows, width], without respelling."""
        parts = self._parts(chunk).values()
        return np.hstack([part.view(np.int32).reshape(len(chunk), -1) for part in parts if part.size])

    def records(self, raw_cells: Sequence[Any], remarks: Remarks) -> list[bytes]:
        """Return the record of each Python value in `raw_cells`. Respelling adds warnings to `remarks`.

        Arrow gives an array one type, so cells of different types are read separately. Otherwise a cell's
        record would depend on the cells that it came with, and could not be cached.
        """
        records: list[Any]
        if len(raw_cells) <= _MAX_PLAIN_CELLS:
            records = list(map(self.plain_record, raw_cells))
        else:
            records = [None] * len(raw_cells)
        positions_by_type = defaultdict(list)
        for position, cell in enumerate(raw_cells):
            if records[position] is None:
                cell_type = frozenset(map(type, cell)) if isinstance(cell, LISTS) else type(cell)
                positions_by_type[cell_type].append(position)
        for positions in positions_by_type.values():
            chunk = self._respelt_chunk([raw_cells[position] for position in positions], remarks)
            for position, words in zip(positions, self.words(chunk), strict=True):
                records[position] = bytes(words)
        return records

    def plain_record(self, cell: Any) -> bytes | None:
        """Return a cell's record without the cost of Arrow, or None if the cell needs the training code.

        This serves ordinary numbers, and categories that need no tidying or respelling, as most new ids.
        """
        if self.is_number:
            if type(cell) is str and _PLAIN_NUMBER.fullmatch(cell):
                cell = float(cell)
            if type(cell) in (int, float) and abs(cell) <= cells.LARGEST:
                return struct.pack("fi", *self._column_encoder.numeric[0].encode_value(float(cell)))
        elif self._is_category and (type(cell) is str or (type(cell) is int and abs(cell) < _INT64_LIMIT)):
            key = str(cell)
            if len(key) < _PLAIN_KEY_CHARACTERS and self._respeller.keeps(self.name, key):
                return self._category_record(key)
        return None

    def _category_record(self, key: str) -> bytes:
        """Return the record of a category that is spelt as `key` already: its id, then its key parts."""
        vocabulary = self._column_encoder.categorical[0]
        parts = [np.array([vocabulary.index.get(key, UNKNOWN)], np.int32)]
        if self._is_memory_key or self._key_readings:
            parts += self._key_parts(
                key_hash(key), lambda reading: key_hash(reading.normalise_key(key))
            ).values()
        return b"".join(part.tobytes() for part in parts)

    def _roles(self) -> list[str]:
        """List the ways in which the model reads the column, with one entry for each number and field."""
        roles = ["number" for _ in self._column_encoder.numeric]
        roles += [field.reading.kind for field in self._column_encoder.categorical]
        roles += ["sequence" for sequence in self._encoder.derived.sequences if sequence.name == self.name]
        if self._is_side_column:
            roles.append("side column")
        roles += ["moment" if isinstance(reading, Moment) else "reading" for reading in self._readings]
        return roles

    def _respelt_chunk(self, raw_cells: list[Any], remarks: Remarks) -> Chunk:
        """Return the cells as a chunk of one column, with categories spelt as they were in training."""
        name = self.name
        chunk = as_chunk({name: raw_cells}, len(raw_cells), self.dialect)
        if name in self._encoder.time_columns:
            # A date such as 23/03/2024 may show another order of day and month than training had.
            day_first = day_order([cells.keys(chunk, name)])
            if day_first not in (None, self.dialect.day_first):
                raise UserError("A date decides how the others are read.")
        chunk = self._respeller.respell(chunk, remarks)
        if self._is_side_column:  # A side table holds text, so a join turns the request's cells into text.
            return replace(chunk, columns={name: cells.keys(chunk, name)})
        return chunk

    def _parts(self, chunk: Chunk) -> Parts:
        """Compute the parts of the records of the column's cells in `chunk`, in the order of a record."""
        name = self.name
        dense, bins, field_ids = self._column_encoder.encode(chunk).cells
        ids = np.hstack([field_ids, *self._encoder.sequence_ids(chunk, name)])
        parts: Parts = {"dense": dense, "bins": bins.astype(np.int32), "ids": ids}
        if self._is_side_column:  # An empty cell in a request leaves the side table's cell in place.
            is_filled = pc.not_equal(chunk.columns[name].cast("string"), "").fill_null(False)
            parts["filled"] = is_filled.to_numpy(zero_copy_only=False).astype(np.int32)
        for reading in self._readings:
            parts[reading] = reading.of_chunk(self._encoder, chunk)
        memory_hashes = row_keys(chunk, name) if self._is_memory_key else None
        parts |= self._key_parts(memory_hashes, lambda reading: reading.hashes(chunk, name))
        for calendar in self.calendars:
            parts["moment", calendar] = row_moments(chunk, name, calendar, required=False)
        return parts

    def _key_parts(self, memory_hashes: Any, hash_as: Callable[[KeyReading], np.ndarray]) -> Parts:
        """Compute the parts by which the memory and the side tables look the cells up.

        Args:
            memory_hashes: The cells' uint64 hashes [rows]. They are ignored unless the memory needs them.
            hash_as: Returns the cells' uint64 hashes [rows] when they are read as a side table's key is.
        """
        parts: Parts = {"hash": memory_hashes} if self._is_memory_key else {}
        for table, reading in self._key_readings.items():
            hashes = hash_as(reading)
            if table.linked_by == [self.name]:
                parts[table] = table.positions(combine_hashes(len(hashes), [hashes]), None)
            else:
                parts[reading] = hashes
        return parts


def _calendars(name: str, encoder: Encoder) -> list[bool]:
    """Return the distinct `calendar` settings with which the memory and the joins read a column as a time."""
    calendars = {table.link.calendar for table in encoder.joins.tables if table.link.time == name}
    memory = encoder.derived.memory
    if memory and memory.time == name:
        calendars.add(memory.calendar)
    return sorted(calendars)
