"""All that the feature code makes of one column's cell, as a record of 32-bit words."""

import itertools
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
from autoctr_cli.data.schema.keys import combined, key_hash, row_keys, row_moments
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller

_FEW_CELLS = 32  # for more, Arrow is the quicker
_PLAIN_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?", re.ASCII)

Parts = dict[Hashable, np.ndarray]  # each is [rows] or [rows, k], of 32 or 64 bits


class Column:
    """Its record has the encoded numbers, bins and ids, and then what the memory and joins need of it.

    Where it raises `UserError`, that only says that the cells have to be read together with their rows.
    """

    def __init__(self, name: str, encoder: Encoder, respeller: Respeller) -> None:
        self.name, self._encoder, self._respeller = name, encoder, respeller
        self._flat = flat = replace(encoder, derived=Derived()).only([name])
        memory, tables = encoder.derived.memory, encoder.joins.tables
        self._is_side, self._is_hashed = name in encoder.joins.columns, bool(memory and name in memory.hashed)
        self.dialect = encoder.dialect
        self._keyed = {t: t.link.readings[t.link.keys.index(name)] for t in tables if name in t.link.keys}
        clocks: list[Any] = [*filter(None, [memory]), *(table.link for table in tables)]
        self.calendars = list({clock.calendar for clock in clocks if clock.time == name})
        # Most columns have one role, in which their usual cells need not pass through Arrow.
        roles = [*(["number"] * len(flat.numeric)), *(each.reading.kind for each in flat.categorical)]
        roles += ["other"] * self._is_side
        roles += ["sequence" for each in encoder.derived.sequences if each.name == name]
        is_key = self._is_hashed or bool(self._keyed)
        self.is_clock = name in encoder.dated and not is_key and set(roles) <= set(TIME_KINDS)
        is_temporal = name in encoder.joins.time_keys or cells.counts_seconds(encoder.dialect, name)
        self.is_number = roles == ["number"] and not (is_key or self.calendars or is_temporal)
        self._is_category = roles == ["category"] and not (self.calendars or is_temporal)
        parts = self._parts(as_chunk({name: [None]}, 1, encoder.dialect))
        ends = list(itertools.accumulate((each.nbytes // 4 for each in parts.values()), initial=0))
        self.spans, self.width = dict(zip(parts, map(slice, ends, ends[1:]), strict=True)), ends[-1]

    def words(self, chunk: Chunk) -> np.ndarray:
        """[rows, words] of cells that need no respelling."""
        return _words(self._parts(chunk), len(chunk))

    def records(self, column: Sequence[Any], remarks: Remarks) -> list[bytes]:
        """Each type is read apart, so that a cell's record does not depend on the cells that it came with."""
        found: list[Any] = (
            list(map(self.of_plain, column)) if len(column) <= _FEW_CELLS else [None] * len(column)
        )
        groups = defaultdict(list)
        for number, cell in enumerate(column):
            if found[number] is None:
                groups[frozenset(map(type, cell)) if isinstance(cell, LISTS) else type(cell)].append(number)
        for numbers in groups.values():
            words = self.words(self._respelt([column[number] for number in numbers], remarks))
            for number, record in zip(numbers, words, strict=True):
                found[number] = bytes(record)
        return found

    def of_plain(self, cell: Any) -> bytes | None:
        """Of a number, or of a category's cell that is its own key, as new ids are."""
        if self.is_number and type(cell) is str and _PLAIN_NUMBER.fullmatch(cell):
            cell = float(cell)
        if self.is_number and type(cell) in (int, float) and abs(cell) <= cells.LARGEST:
            return struct.pack("fi", *self._flat.numeric[0].of_one(float(cell)))
        is_plain = self._is_category and (type(cell) is str or (type(cell) is int and abs(cell) < 2**63))
        if not (is_plain and len(key := str(cell)) < 100 and self._respeller.keeps(self.name, key)):
            return None
        parts = [np.array([self._flat.categorical[0].index.get(key, UNKNOWN)], np.int32)]
        if self._is_hashed or self._keyed:
            parts += self._terms(key_hash(key), lambda reading: key_hash(reading.of_plain(key))).values()
        return b"".join(part.tobytes() for part in parts)

    def _respelt(self, column: list[Any], remarks: Remarks) -> Chunk:
        name, dialect = self.name, self._encoder.dialect
        chunk = as_chunk({name: column}, len(column), dialect)
        shown = day_order([cells.keys(chunk, name)]) if name in self._encoder.dated else None
        if shown not in (None, dialect.day_first):
            raise UserError("A date decides how the others are read.")
        chunk = self._respeller.respell(chunk, remarks)
        return replace(chunk, columns={name: cells.keys(chunk, name)}) if self._is_side else chunk

    def _parts(self, chunk: Chunk) -> Parts:
        name, (dense, bins, ids) = self.name, self._flat.encode(chunk)
        ids = np.hstack([ids, *self._encoder.sequence_ids(chunk, name)])
        parts: Parts = {"dense": dense, "bins": bins.astype(np.int32), "ids": ids}
        if self._is_side:  # an empty cell leaves the stored one in place
            filled = pc.not_equal(chunk.columns[name].cast("string"), "").fill_null(False)
            parts["filled"] = filled.to_numpy(False).astype(np.int32)
        hashed = row_keys(chunk, name) if self._is_hashed else None
        parts |= self._terms(hashed, lambda reading: reading.hashes(chunk, name))
        return parts | {("moment", each): row_moments(chunk, name, each, False) for each in self.calendars}

    def _terms(self, hashed: Any, hash_keys: Callable[[KeyReading], np.ndarray]) -> Parts:
        """A side table that takes nothing else to find its row has its position here."""
        parts: Parts = {"hash": hashed} if self._is_hashed else {}
        for table, reading in self._keyed.items():
            key = hash_keys(reading)
            if table.linked_by == [self.name]:
                parts[table] = table.positions(combined(len(key), [key]), None)
            else:
                parts[reading] = key
        return parts


def _words(parts: Parts, rows: int) -> np.ndarray:
    return np.hstack([part.view(np.int32).reshape(rows, -1) for part in parts.values() if part.size])
