"""Encode and join a few rows quickly, by putting together what is remembered of their cells."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.features.respelling import Remarks, Respeller
from autoctr_cli.data.io.dicts import Columns
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import combined
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.runtime.cache import Cache
from autoctr_cli.runtime.column import Column

_ROOM, _SIDE_ROOM = 1 << 19, 1 << 12  # of the caches of all a row's own columns, and of each side column's
_SIDE_ROWS, _DOUBTFUL_ROWS = 1 << 16, 64


@dataclass(frozen=True)
class _Side:
    """A side table's rows as records, and last that of a row without a match."""

    table: SideTable
    columns: dict[str, tuple[Cache, slice]]
    span: slice
    words: np.ndarray
    doubtful: np.ndarray | None  # the rows near one that cannot be read, which matters only if it is joined


class Coder:
    """A row is its own columns' records and then those of its side rows. The arrays are picked from that."""

    def __init__(self, encoder: Encoder, respeller: Respeller) -> None:
        own, memory = encoder.columns, encoder.derived.memory
        columns = {name: Column(name, encoder, respeller) for name in (*own, *encoder.joins.columns)}
        self._places, self._width, spans = dict[tuple[str, Hashable], np.ndarray](), 0, {}
        for name, column in columns.items():
            start = self._width
            for part, width in column.widths.items():
                self._places[name, part] = np.arange(self._width, self._width + width)
                self._width += width
            spans[name] = slice(start, self._width)
        self._own = [Cache(columns[name], _ROOM // len(own), _usual(name, encoder)) for name in own]
        self._sides = [
            _side(table, {n: (Cache(columns[n], _SIDE_ROOM), spans[n]) for n in table.columns}, encoder)
            for table in encoder.joins.tables
        ]
        numeric = [column.name for column in encoder.numeric]
        fields = [each.name for each in encoder.categorical for _ in range(each.reading.slots)]
        fields += [each.name for each in encoder.derived.sequences for _ in range(each.slots)]
        owners = zip(Encoded._fields, (numeric, numeric, fields), strict=True)
        self._encoded = [self._in_order(columns.values(), part, of) for part, of in owners]
        self._values = self._of(memory.hashed if memory else (), "hash")
        self._times = self._of([memory.time], ("moment", memory.calendar)) if memory and memory.time else None

    def encode(
        self, columns: Columns, count: int, remarks: Remarks
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """And the rows' values and times for a memory. A `UserError` says only: read them the long way."""
        records = [each.records(columns[each.column.name], remarks) for each in self._own]
        if count > 1:
            records = [each * (count // len(each)) for each in records]
        joined = b"".join(itertools.chain.from_iterable(zip(*records, strict=True)))
        words = own = np.frombuffer(joined, np.int32).reshape(count, -1)
        if self._sides:
            words = np.empty((count, self._width), np.int32)
            words[:, : own.shape[1]] = own
        for side in self._sides:
            positions = self._positions(side.table, words)
            if side.doubtful is not None and side.doubtful[positions].any():
                raise UserError("A side row may be unreadable.")
            words[:, side.span] = side.words[positions]
            for name in side.columns.keys() & columns.keys():
                cache, span = side.columns[name]
                given = np.frombuffer(b"".join(cache.records(columns[name], remarks)), np.int32)
                given = given.reshape(len(columns[name]), -1)
                np.copyto(
                    words[:, span], given, where=given[:, self._places[name, "filled"] - span.start] > 0
                )
        dense, bins, ids = (words.take(places, 1) for places in self._encoded)
        times = np.zeros(count, np.int64) if self._times is None else _long(words, self._times)
        return Encoded(dense.view(np.float32), bins, ids), words.take(self._values, 1).view(np.uint64), times

    def _positions(self, table: SideTable, words: np.ndarray) -> np.ndarray:
        link, places = table.link, self._places
        if (remembered := places.get((link.keys[0], table))) is not None:
            return _long(words, remembered)
        hashes = combined(len(words), (_long(words, places[key, "key"]).view(np.uint64) for key in link.keys))
        moments = _long(words, places[link.time, ("moment", link.calendar)]) if link.time else None
        return table.positions(hashes, moments)

    def _of(self, names: Iterable[str], part: Hashable) -> np.ndarray:
        return np.array([place for name in names for place in self._places[name, part]], np.intp)

    def _in_order(self, columns: Iterable[Column], part: str, owners: Sequence[str]) -> np.ndarray:
        """The places of a part of `Encoded`, whose every position has one of these features as its owner."""
        found = np.empty(len(owners), np.intp)
        for column in columns:
            found[[owner in column.features for owner in owners]] = self._places[column.name, part]
        return found


def _usual(name: str, encoder: Encoder) -> Iterator[str]:
    """A column's known values, commonest first, and then the keys of its side tables."""
    known = [v.values for v in encoder.categorical if (v.name, v.reading.kind) == (name, "category")]
    known += [t.keys for t in encoder.joins.tables if t.link.keys == (name,) and t.keys is not None]
    return (text for each in known for text in each[:_ROOM].to_pylist())


def _long(words: np.ndarray, places: np.ndarray) -> np.ndarray:
    return words.take(places, 1).view(np.int64)[:, 0]


def _side(table: SideTable, columns: dict[str, tuple[Cache, slice]], encoder: Encoder) -> _Side:
    count, spans = len(table.table) + 1, [span for _, span in columns.values()]
    texts = {n: pa.concat_arrays([*table.table[n].chunks, pa.nulls(1, pa.string())]) for n in columns}
    whole, span = (
        Chunk(table.link.name, np.arange(count), texts, encoder.dialect),
        slice(spans[0].start, spans[-1].stop),
    )
    words, doubtful = np.zeros((count, span.stop - span.start), np.int32), np.zeros(count, bool)
    for cache, own in columns.values():
        pieces = [(at, _SIDE_ROWS) for at in range(0, count, _SIDE_ROWS)]
        for at, size in pieces:
            try:
                found = cache.column.words(whole.part(at, size))
                words[at : at + size, own.start - span.start : own.stop - span.start] = found
            except UserError:
                if size <= _DOUBTFUL_ROWS:
                    doubtful[at : at + size] = True
                else:
                    pieces += [(x, size // 2) for x in (at, at + size // 2) if x < count]
    return _Side(table, columns, span, words, doubtful if doubtful.any() else None)
