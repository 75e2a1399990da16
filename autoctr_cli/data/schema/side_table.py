"""Hold a side table in memory, and look up the one row of it that belongs to each row of a log.

In a join as of a time, a key may have many rows. Each is valid from its start, and up to its end if the table
has ends. Times are moments in microseconds, as in `keys`.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import side_times
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.data.schema.keys import NO_MOMENT, combine_hashes, row_moments
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.formats.tables import END, HASH, KEY, MOMENT

_HIDDEN = (HASH, MOMENT, KEY, END)  # the columns of the index, which come before the user's
KEY_SEPARATOR = "\x1f"  # between the parts of a key that has more than one column


class Changes(NamedTuple):
    """Every moment at which a key's side row may change, sorted by key and then by time."""

    hashes: np.ndarray  # uint64 [changes]
    moments: np.ndarray  # int64 [changes]
    positions: np.ndarray  # [changes]: the side row that is valid from then on, or -1 if none is


@dataclass(frozen=True, eq=False)
class SideTable:
    """A side table's cells as text, sorted by the hash of their key and then by their start time.

    Example::

        side = SideTable.of(rows, link)
        positions = side.find(chunk)  # null where a row of the log has no side row
        brands = side.cells("brand", positions)
    """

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
            first = repeats.argmax()
            raise rows.repeated(order[first : first + 2])
        if rows.join.time and side.ends is not None:
            side_times.refuse_backwards(rows, side.moments, side.ends)
        return side

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the table adds to the log."""
        return [name for name in self.table.column_names if name not in _HIDDEN]

    @property
    def keys(self) -> pa.ChunkedArray:
        """Each row's key as text, for an export that cannot hash."""
        return self.table[KEY]

    @property
    def linked_by(self) -> list[str]:
        """The columns that a row of the log needs in order to find its side row."""
        return [*self.link.keys, *filter(None, [self.link.time])]

    @property
    def stored(self) -> pa.Table:
        """What a model stores of the table, beside its link."""
        return self.table

    def cells(self, name: str, positions: pa.Array) -> pa.Array:
        """Return a column's cells at `positions`, in which null stands for a row without a side row."""
        return self.table[name].take(positions).combine_chunks()

    def as_chunk(self, dialect: Dialect) -> Chunk:
        """Return all the side rows, and after them the cells that a row without a side row gets."""
        numbers = np.arange(len(self.table) + 1)
        positions = pa.array(numbers, mask=numbers == len(self.table))
        columns = {name: self.cells(name, positions) for name in self.columns}
        return Chunk(self.link.name, numbers, columns, dialect)

    def renamed(self, names: Sequence[str]) -> "SideTable":
        """Return the table with these names for its `columns`, in order."""
        return replace(self, table=self.table.rename_columns([*self._hidden, *names]))

    def only(self, columns: Collection[str]) -> "SideTable":
        """Return the table with only these of its columns."""
        kept = [name for name in self.columns if name in columns]
        return replace(self, table=self.table.select([*self._hidden, *kept]))

    def is_continued_by(self, rows: SideRows) -> bool:
        """Return whether `rows` can update this table: they are joined alike, and have all its columns."""
        join = rows.join
        same_timing = bool(self.link.time) == join.is_timed and (self.ends is None or bool(join.until))
        has_columns = None not in self.sources(rows.columns)
        return not rows.are_events and self._has_key_of(rows) and same_timing and has_columns

    def _has_key_of(self, rows: SideRows) -> bool:
        return [*map(fold_name, self.link.keys)] == [*map(fold_name, rows.join.key)]

    def updated(self, rows: SideRows) -> "SideTable":
        """Return the table with `rows` added. A new row replaces an old one with the same key and start."""
        newer = SideTable.of(rows, self.link)
        older = self
        if self.ends is None and newer.ends is not None:
            open_ends = pa.array(np.full(len(self.table), NO_MOMENT))
            older = replace(self, table=self.table.add_column(len(self._hidden), END, open_ends))
        added = newer.table.select([*older._hidden, *self.sources(newer.columns)])
        # The new rows come first and the sort is stable, so they are the ones kept among equals.
        both = pa.concat_tables([added.rename_columns(older.table.column_names), older.table])
        order = np.lexsort([both[name].to_numpy() for name in (MOMENT, HASH)])
        hashes = both[HASH].to_numpy()[order]
        moments = both[MOMENT].to_numpy()[order]
        is_first = np.r_[True, (hashes[1:] != hashes[:-1]) | (moments[1:] != moments[:-1])]
        return replace(self, table=both.take(order[is_first]).combine_chunks())

    def sources(self, names: Sequence[str]) -> list[str | None]:
        """Return, for each of `columns`, its name among a file's `names`, or None if it is not there.

        `Joins.of` may have put the table's name in front of a column, once or twice.
        """
        prefix = f"{self.link.name}."
        originals = {
            fold_name(start + name): name for start in (prefix + prefix, prefix, "") for name in names
        }
        return [originals.get(fold_name(name)) for name in self.columns]

    def find(self, chunk: Chunk) -> pa.Array:
        """Return the position in `table` of each chunk row's side row, or null where it has none."""
        link = self.link
        moments = row_moments(chunk, link.time, link.calendar, required=False) if link.time else None
        positions = self.positions(_hashes(chunk, link.keys, link.readings), moments)
        return pa.array(positions, mask=positions < 0)

    def positions(self, hashes: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        """Return the position [rows] of the side row for each key and time, or -1 where there is none.

        `hashes` are the keys as `keys.combine_hashes` gives them. `moments` is None unless the join is as of
        a time. A row then gets the latest side row that has begun and not ended. NO_MOMENT counts as later
        than every time in the table.
        """
        first_of_key = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        positions = first_of_key
        if moments is not None:
            starts, sort_keys = self._timeline
            ranks = starts.searchsorted(moments, "right")
            positions = sort_keys.searchsorted(first_of_key * (len(starts) + 1) + ranks, "right") - 1
        is_unmatched = (self.hashes[first_of_key] != hashes) | (positions < first_of_key)
        positions = np.where(is_unmatched, -1, positions)
        if moments is None or self.ends is None:
            return positions
        # Where the latest side row has ended, fall back on earlier ones until one is still valid.
        moments = np.minimum(moments, NO_MOMENT - 1)  # so that a side row without an end never ends
        rows = np.flatnonzero(positions >= 0)
        while True:
            rows = rows[(positions[rows] >= 0) & (self.ends[positions[rows]] <= moments[rows])]
            if not len(rows):
                return positions
            positions[rows] = self._outlasting[positions[rows]]

    def changes(self) -> Changes:
        """Precompute `positions` at every start and end, for an export that can only search a table."""
        if self.ends is None:
            return Changes(self.hashes, self.moments, np.arange(len(self.table)))
        ending = self.ends != NO_MOMENT
        hashes = np.concatenate([self.hashes, self.hashes[ending]])
        moments = np.concatenate([self.moments, self.ends[ending]])
        order = np.lexsort([moments, hashes])
        return Changes(hashes[order], moments[order], self.positions(hashes[order], moments[order]))

    @property
    def _hidden(self) -> list[str]:
        """The names of the index columns that this table has."""
        return [name for name in self.table.column_names if name in _HIDDEN]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """The hash of each side row's key, as sorted uint64 [side rows]."""
        return self.table[HASH].to_numpy()

    @functools.cached_property
    def moments(self) -> np.ndarray:
        """The moment from which each side row is valid, as int64 [side rows]."""
        return self.table[MOMENT].to_numpy()

    @functools.cached_property
    def ends(self) -> np.ndarray | None:
        """The moment at which each side row ends, or NO_MOMENT. It is None if the join has no `until`."""
        return self.table[END].to_numpy() if END in self._hidden else None

    @functools.cached_property
    def exact_hashes(self) -> np.ndarray:
        """The hashes of the keys that match only one spelling, unlike `30`, which `030` matches too."""
        if self.link.readings[0].kind == "text":
            return self.hashes
        return self.hashes[~pc.ascii_is_decimal(self.keys).to_numpy()]

    @functools.cached_property
    def _timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted distinct start times, and an ascending integer for each side row's key and start.

        The integer combines the position of the key's first row with the rank of the start, from 1. One
        binary search in it thus looks up a key and a time together.
        """
        moments, ranks = np.unique(self.moments, return_inverse=True)
        return moments, np.searchsorted(self.hashes, self.hashes) * (len(moments) + 1) + ranks + 1

    @functools.cached_property
    def _outlasting(self) -> np.ndarray:
        """The position, for each side row, of the latest earlier row of its key that ends later, or else -1.

        That row is the next to try once this one has ended.
        """
        assert self.ends is not None
        rows = np.flatnonzero(self.hashes[1:] == self.hashes[:-1]) + 1
        earlier = np.full(len(self.table), -1)
        earlier[rows] = rows - 1
        while True:
            rows = rows[(earlier[rows] >= 0) & (self.ends[earlier[rows]] <= self.ends[rows])]
            if not len(rows):
                return earlier
            earlier[rows] = earlier[earlier[rows]]


def _hashes(chunk: Chunk, keys: Sequence[str], readings: Sequence[KeyReading]) -> np.ndarray:
    """Return one uint64 hash [rows] of each row's normalised key, whose columns are `keys`."""
    parts = (reading.hashes(chunk, key) for key, reading in zip(keys, readings, strict=True))
    return combine_hashes(len(chunk), parts)


def key_columns(chunk: Chunk, rows: SideRows, link: Link) -> dict[str, np.ndarray | pa.Array]:
    """Return the index columns HASH and KEY of one of the chunks of `rows`."""
    keys = (reading.keys(chunk, key) for key, reading in zip(rows.keys, link.readings, strict=True))
    text = pc.binary_join_element_wise(*keys, KEY_SEPARATOR)
    return {HASH: _hashes(chunk, rows.keys, link.readings), KEY: text}


def _as_table(chunk: Chunk, rows: SideRows, link: Link) -> pa.Table:
    """Return a chunk of side rows as the index columns, followed by the user's columns as text."""
    keys = key_columns(chunk, rows, link)
    hidden = {HASH: keys[HASH], MOMENT: side_times.starts(chunk, rows.join.time, link), KEY: keys[KEY]}
    if rows.join.until:
        hidden[END] = side_times.ends(chunk, rows.join.until, link)
    return pa.table(hidden | {name: cells.keys(chunk, name) for name in rows.columns})
