"""A side table in memory, in which each row of a log finds at most one row."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import side_times
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.data.schema.keys import NO_MOMENT, combined, row_moments
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.formats.tables import END, HASH, KEY, MOMENT

_HIDDEN = (HASH, MOMENT, KEY, END)
KEY_SEPARATOR = "\x1f"


class Changes(NamedTuple):
    """The moments from which a key has another side row, in the order of the keys and then of time."""

    hashes: np.ndarray
    moments: np.ndarray
    positions: np.ndarray  # of the side row that is valid from then on, or -1


@dataclass(frozen=True, eq=False)
class SideTable:
    """Cells as text, in the order of their key's hash and then of their time."""

    link: Link
    table: pa.Table

    @classmethod
    def of(cls, rows: SideRows, link: Link) -> "SideTable":
        """Read the keys and the times of the rows as the link says, and refuse two rows that share them."""
        table = pa.concat_tables(_as_table(chunk, rows, link) for chunk in rows.chunks)
        order = np.lexsort([table[name].to_numpy() for name in (MOMENT, HASH)])
        side = cls(link, table.take(order).combine_chunks())
        repeats = (side.hashes[1:] == side.hashes[:-1]) & (side.moments[1:] == side.moments[:-1])
        if repeats.any():
            raise rows.repeated(order[repeats.argmax() :][:2])
        if rows.join.time and side.ends is not None:
            side_times.refuse_backwards(rows, side.moments, side.ends)
        return side

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table.column_names if name not in _HIDDEN]

    @property
    def keys(self) -> pa.ChunkedArray:
        """Each row's key as text, for an export that cannot hash."""
        return self.table[KEY]

    @property
    def linked_by(self) -> list[str]:
        """The columns that a row needs in order to find its side row."""
        return [*self.link.keys, *filter(None, [self.link.time])]

    def renamed(self, names: Sequence[str]) -> "SideTable":
        return replace(self, table=self.table.rename_columns([*self._hidden, *names]))

    def only(self, columns: Collection[str]) -> "SideTable":
        return replace(
            self, table=self.table.select([*self._hidden, *(c for c in self.columns if c in columns)])
        )

    def is_continued_by(self, rows: SideRows) -> bool:
        """Tell whether the rows are a later state of this table: joined alike, and with all its columns."""
        join = rows.join
        same_key = [*map(fold, self.link.keys)] == [*map(fold, join.key)]
        same_timing = bool(self.link.time) == join.is_timed and (self.ends is None or bool(join.until))
        return same_key and same_timing and None not in self.sources(rows.columns)

    def updated(self, rows: SideRows) -> "SideTable":
        """Add the rows. Of two with the same key and time, the newer one stays."""
        newer = SideTable.of(rows, self.link)
        older = self
        if self.ends is None and newer.ends is not None:
            open_ends = pa.array(np.full(len(self.table), NO_MOMENT))
            older = replace(self, table=self.table.add_column(len(self._hidden), END, open_ends))
        theirs = newer.table.select([*older._hidden, *self.sources(newer.columns)])
        both = pa.concat_tables([theirs.rename_columns(older.table.column_names), older.table])
        hashes, moments = (both[name].to_numpy() for name in (HASH, MOMENT))
        order = np.lexsort([moments, hashes])
        first = np.r_[
            True, (hashes[order][1:] != hashes[order][:-1]) | (moments[order][1:] != moments[order][:-1])
        ]
        return replace(self, table=both.take(order[first]).combine_chunks())

    def sources(self, names: Sequence[str]) -> list[str | None]:
        """Find each column among a file's `names`. Here it may have the name of the table in front."""
        prefixed = {fold(f"{self.link.name}." * times + name): name for times in (2, 1, 0) for name in names}
        return [prefixed.get(fold(name)) for name in self.columns]

    def find(self, chunk: Chunk) -> pa.Array:
        """Each row's position here, or null."""
        link = self.link
        moments = row_moments(chunk, link.time, link.calendar, False) if link.time else None
        positions = self.positions(_hashes(chunk, link.keys, link.readings), moments)
        return pa.array(positions, mask=positions < 0)

    def positions(self, hashes: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        """Return the side row for each of these `combined` keys, or -1.

        As of a time, it is the latest one that has begun and not ended. A row without a time counts as later
        than every time in the table.
        """
        first = position = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        if moments is not None:
            distinct, places = self._timeline
            rank = distinct.searchsorted(moments, "right")
            position = places.searchsorted(first * (len(distinct) + 1) + rank, "right") - 1
        position = np.where((self.hashes[first] != hashes) | (position < first), -1, position)
        if moments is not None and self.ends is not None:
            moments = np.minimum(moments, NO_MOMENT - 1)
            rows = np.flatnonzero(position >= 0)
            while len(rows := rows[(position[rows] >= 0) & (self.ends[position[rows]] <= moments[rows])]):
                position[rows] = self._outlasting[position[rows]]
        return position

    def changes(self) -> Changes:
        """Lay out all that `positions` can answer, for an export that can do no more than search."""
        if self.ends is None:
            return Changes(self.hashes, self.moments, np.arange(len(self.table)))
        ending = self.ends != NO_MOMENT
        hashes = np.concatenate([self.hashes, self.hashes[ending]])
        moments = np.concatenate([self.moments, self.ends[ending]])
        order = np.lexsort([moments, hashes])
        return Changes(hashes[order], moments[order], self.positions(hashes[order], moments[order]))

    @property
    def _hidden(self) -> list[str]:
        return [name for name in self.table.column_names if name in _HIDDEN]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return self.table[HASH].to_numpy()

    @functools.cached_property
    def moments(self) -> np.ndarray:
        return self.table[MOMENT].to_numpy()

    @functools.cached_property
    def ends(self) -> np.ndarray | None:
        """When each row stops being valid, or NO_MOMENT if it never does. None without `until`."""
        return self.table[END].to_numpy() if END in self._hidden else None

    @functools.cached_property
    def exact_hashes(self) -> np.ndarray:
        """The hashes of the keys that are told from every other spelling, as `030` is not from `30`."""
        if self.link.readings[0].kind == "text":
            return self.hashes
        return self.hashes[~pc.ascii_is_decimal(self.keys).to_numpy()]

    @functools.cached_property
    def _timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times, and one rising number for each row's key and time."""
        moments, ranks = np.unique(self.moments, return_inverse=True)
        return moments, np.searchsorted(self.hashes, self.hashes) * (len(moments) + 1) + ranks + 1

    @functools.cached_property
    def _outlasting(self) -> np.ndarray:
        """For each row, the latest earlier one of its key that ends later, or -1. That one holds after it."""
        assert self.ends is not None
        rows = np.flatnonzero(self.hashes[1:] == self.hashes[:-1]) + 1
        earlier = np.full(len(self.table), -1)
        earlier[rows] = rows - 1
        while len(rows := rows[(earlier[rows] >= 0) & (self.ends[earlier[rows]] <= self.ends[rows])]):
            earlier[rows] = earlier[earlier[rows]]
        return earlier


def _hashes(chunk: Chunk, keys: Sequence[str], readings: Sequence[KeyReading]) -> np.ndarray:
    parts = (reading.hashes(chunk, key) for key, reading in zip(keys, readings, strict=True))
    return combined(len(chunk), parts)


def _as_table(chunk: Chunk, rows: SideRows, link: Link) -> pa.Table:
    keys = (reading.keys(chunk, key) for key, reading in zip(rows.keys, link.readings, strict=True))
    hidden = {
        HASH: _hashes(chunk, rows.keys, link.readings),
        MOMENT: side_times.starts(chunk, rows.join.time, link),
        KEY: pc.binary_join_element_wise(*keys, KEY_SEPARATOR),
    }
    if rows.join.until:
        hidden[END] = side_times.ends(chunk, rows.join.until, link)
    return pa.table(hidden | {name: cells.keys(chunk, name) for name in rows.columns})
