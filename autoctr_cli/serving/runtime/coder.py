"""Encode and join a few rows quickly, by putting together what is remembered of their cells."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from autoctr_cli.data.io.dicts import Columns
from autoctr_cli.data.schema.keys import combined
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.serving.runtime.cache import Cache
from autoctr_cli.serving.runtime.column import Column
from autoctr_cli.serving.runtime.side import Side

_ROOM, _SIDE_ROOM = 1 << 19, 1 << 12  # of the caches of all a row's own columns, and of each side column's


class Coder:
    """A row is a run of records, and the arrays are picked from that.

    An own column's cache also has the side rows that its cell alone finds. The other side rows come last.
    """

    def __init__(self, encoder: Encoder, respeller: Respeller) -> None:
        own, memory = encoder.columns, encoder.derived.memory
        columns = {name: Column(name, encoder, respeller) for name in (*own, *encoder.joins.columns)}
        self._sides = [
            Side(t, [columns[n] for n in t.columns], encoder.dialect) for t in encoder.joins.tables
        ]
        self._given = {name: Cache(columns[name], _SIDE_ROOM) for name in encoder.joins.columns}
        self._own, self._later, self._starts, self._width = [], list(self._sides), dict[str, int](), 0
        for name in own:
            direct = [side for side in self._sides if side.table.linked_by == [name] and side.is_sound]
            self._later = [side for side in self._later if side not in direct]
            self._own.append(Cache(columns[name], _ROOM // len(own), _usual(name, encoder), direct))
            self._place([columns[name], *(column for side in direct for column in side.columns)])
        self._place(column for side in self._later for column in side.columns)
        self._places = {
            (name, part): self._starts[name] + np.arange(span.start, span.stop)
            for name, column in columns.items()
            for part, span in column.spans.items()
        }
        numeric = [column.name for column in encoder.numeric]
        fields = [each.name for each in encoder.categorical for _ in range(each.reading.slots)]
        fields += [each.name for each in encoder.derived.sequences for _ in range(each.slots)]
        owners = zip(Encoded._fields, (numeric, numeric, fields), strict=True)
        self._dense, self._bins, self._ids = (self._in_order(columns.values(), *each) for each in owners)
        self._values = self._of(memory.hashed if memory else (), "hash")
        self._times = self._of([memory.time], ("moment", memory.calendar)) if memory and memory.time else None

    def encode(
        self, columns: Columns, count: int, remarks: Remarks
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """And the rows' values and times for a memory. A `UserError` says only: read them the long way."""
        records = [each.records(columns[each.column.name], remarks) for each in self._own]
        by_row = zip(*(x * (count // len(x)) for x in records), strict=True) if count > 1 else records
        joined = b"".join(itertools.chain.from_iterable(by_row))
        words: np.ndarray = np.ndarray((count, len(joined) // count // 4), np.int32, joined)
        if self._later or len(columns) > len(records):
            words = self._with_sides(words, columns, remarks)
        dense, times = words.take(self._dense, 1).view(np.float32), self._times
        return (
            Encoded(dense, words.take(self._bins, 1), words.take(self._ids, 1)),
            words.take(self._values, 1).view(np.uint64),
            np.zeros(count, np.int64) if times is None else _long(words, times),
        )

    def _with_sides(self, own: np.ndarray, columns: Columns, remarks: Remarks) -> np.ndarray:
        """Table by table, since a key may be a column of an earlier one, or given in its place."""
        words = np.empty((len(own), self._width), np.int32)
        words[:, : own.shape[1]] = own
        for side in self._sides:
            if side in self._later:
                found, start = (
                    side.words(self._positions(side.table, words)),
                    self._starts[side.columns[0].name],
                )
                words[:, start : start + found.shape[1]] = found
            for column in (column for column in side.columns if column.name in columns):
                records = self._given[column.name].records(columns[column.name], remarks)
                given, start = (
                    np.frombuffer(b"".join(records), np.int32).reshape(len(records), -1),
                    self._starts[column.name],
                )
                np.copyto(
                    words[:, start : start + column.width], given, where=given[:, column.spans["filled"]] > 0
                )
        return words

    def _positions(self, table: SideTable, words: np.ndarray) -> np.ndarray:
        link, places = table.link, self._places
        if (remembered := places.get((link.keys[0], table))) is not None:
            return _long(words, remembered)
        keys = (places[key, reading] for key, reading in zip(link.keys, link.readings, strict=True))
        hashes = combined(len(words), (_long(words, key).view(np.uint64) for key in keys))
        moments = _long(words, places[link.time, ("moment", link.calendar)]) if link.time else None
        return table.positions(hashes, moments)

    def _place(self, columns: Iterable[Column]) -> None:
        for column in columns:
            self._starts[column.name] = self._width
            self._width += column.width

    def _of(self, names: Iterable[str], part: Hashable) -> np.ndarray:
        return np.array([place for name in names for place in self._places[name, part]], np.intp)

    def _in_order(self, columns: Iterable[Column], part: str, owners: Sequence[str]) -> np.ndarray:
        """The places of a part of `Encoded`, whose every position has one of these features as its owner."""
        found = np.empty(len(owners), np.intp)
        for column in columns:
            found[[owner == column.name for owner in owners]] = self._places[column.name, part]
        return found


def _usual(name: str, encoder: Encoder) -> Iterator[str]:
    """A column's known values, commonest first, and then the keys of its side tables."""
    known = [v.values for v in encoder.categorical if (v.name, v.reading.kind) == (name, "category")]
    tables = (t for t in encoder.joins.tables if t.link.keys == (name,) and t.link.readings[0].kind != "time")
    known += [table.keys for table in tables]
    return (text for each in known for text in each[:_ROOM].to_pylist())


def _long(words: np.ndarray, places: np.ndarray) -> np.ndarray:
    return words.take(places, 1).view(np.int64)[:, 0]
