"""A side table in memory, in which each row of a log finds at most one row."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect, Join
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, column_names, locate, read_files
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.headers import idle_folders, partial_columns
from autoctr_cli.data.schema.keys import (
    NO_KEY,
    NO_MOMENT,
    are_codes,
    combined,
    is_calendar,
    row_keys,
    row_moments,
)

_HASH, _MOMENT, _KEY = _HIDDEN = "", " ", "  "  # no column of a file has these names
KEY_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Link(Checked):
    """How rows find their side row."""

    name: str  # of the table, from that of its file
    keys: tuple[str, ...]  # the log's columns
    time: str | None = None  # the log's column, in a join as of a time
    calendar: bool = True


@dataclass(frozen=True, eq=False)
class SideTable:
    """Cells as text, in the order of their key's hash and then of their time."""

    link: Link
    table: pa.Table

    @classmethod
    def read(cls, join: Join, paths: Sequence[Path], dialect: Dialect, log_time: str | None) -> "SideTable":
        keys, time = join.side_key or join.key, join.time
        linking, dialect = [*keys, *filter(None, [time])], replace(dialect, columns=(), separator=None)
        header = column_names(paths[0], dialect, linking)
        partial = [name for name in partial_columns(paths, dialect, linking) if name not in linking]
        header += [name for name in partial if fold(name) not in map(fold, header)]
        idle, dialect = idle_folders(paths, (), dialect, linking), replace(dialect, optional=tuple(partial))
        try:
            taken = {locate(name, header, paths[0]) for name in linking}
        except UserError as error:
            raise UserError(f"{error} See key, side_key and time in dataset.joins.") from None
        names = [name for position, name in enumerate(header) if position not in taken and name not in idle]
        if time and (first := times.day_order_in(paths, dialect, [time])) is not None:
            dialect = replace(dialect, day_first=first)
        # The log decides what NA means in a column, once it is joined.
        dialect = replace(dialect, na_codes=(*keys, *names))
        chunks = [
            chunk.where(_keyed(chunk, keys)) for chunk in read_files(paths, dialect, [*linking, *names])
        ]
        if not (chunks := list(filter(len, chunks))):
            raise UserError(f"dataset.joins: {paths[0]} has no rows with a key.")
        calendar = not time or is_calendar(chunks[0], time)
        table = pa.concat_tables(_as_table(chunk, keys, time, calendar, names) for chunk in chunks)
        order = np.lexsort([table[name].to_numpy() for name in (_MOMENT, _HASH)])
        name = Path(join.path).name.partition(".")[0].strip("*-_") or "side"
        found = cls(Link(name, join.key, time and log_time, calendar), table.take(order).combine_chunks())
        repeats = (found.hashes[1:] == found.hashes[:-1]) & (found.moments[1:] == found.moments[:-1])
        if repeats.any():
            raise _repeated(chunks, linking, order[repeats.argmax() :][:2], bool(time))
        return found

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table.column_names if name not in _HIDDEN]

    @property
    def keys(self) -> pa.ChunkedArray | None:
        """Each row's key as text, for an export that cannot hash. Older models have the hashes alone."""
        return self.table[_KEY] if _KEY in self._hidden else None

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

    def gives_columns_of(self, newer: "SideTable") -> bool:
        """Whether the `newer` table is a later state of this one."""
        return bool(self.link.time) == bool(newer.link.time) and None not in self._sources(newer)

    def updated(self, newer: "SideTable") -> "SideTable":
        """Of rows with the same key and time, the `newer` one stays."""
        theirs = newer.table.select([*self._hidden, *self._sources(newer)]).rename_columns(
            self.table.column_names
        )
        both = pa.concat_tables([theirs, self.table])
        hashes, moments = (both[name].to_numpy() for name in (_HASH, _MOMENT))
        order = np.lexsort([moments, hashes])
        first = np.r_[
            True, (hashes[order][1:] != hashes[order][:-1]) | (moments[order][1:] != moments[order][:-1])
        ]
        return replace(self, table=both.take(order[first]).combine_chunks())

    def _sources(self, newer: "SideTable") -> list[str | None]:
        """Its name for each column, which here may have that of the table in front."""
        names = {
            fold(f"{self.link.name}." * times + name): name for times in (2, 1, 0) for name in newer.columns
        }
        return [names.get(fold(name)) for name in self.columns]

    def find(self, chunk: Chunk) -> pa.Array:
        """Each row's position here, or null."""
        link = self.link
        moments = row_moments(chunk, link.time, link.calendar, False) if link.time else None
        found = self.positions(_hashes(chunk, link.keys), moments)
        return pa.array(found, mask=found < 0)

    def positions(self, hashes: np.ndarray, moments: np.ndarray | None) -> np.ndarray:
        """Of rows with these `combined` keys, or -1. A row without a time gets its key's latest side row."""
        first = position = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        if moments is not None:
            distinct, places = self._timeline
            rank = distinct.searchsorted(moments, "right")
            position = places.searchsorted(first * (len(distinct) + 1) + rank, "right") - 1
        return np.where((self.hashes[first] != hashes) | (position < first), -1, position)

    @property
    def _hidden(self) -> list[str]:
        return [name for name in self.table.column_names if name in _HIDDEN]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return self.table[_HASH].to_numpy()

    @functools.cached_property
    def moments(self) -> np.ndarray:
        return self.table[_MOMENT].to_numpy()

    @functools.cached_property
    def _timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times, and one rising number for each row's key and time."""
        moments, ranks = np.unique(self.moments, return_inverse=True)
        return moments, np.searchsorted(self.hashes, self.hashes) * (len(moments) + 1) + ranks + 1


def as_keys(chunk: Chunk, keys: Sequence[str]) -> Chunk:
    """NA finds Namibia, if the side table has it."""
    return replace(chunk, dialect=replace(chunk.dialect, na_codes=tuple(keys)))


def _hashes(chunk: Chunk, keys: Sequence[str]) -> np.ndarray:
    return combined(len(chunk), (row_keys(as_keys(chunk, keys), key) for key in keys))


def _keyed(chunk: Chunk, keys: Sequence[str]) -> np.ndarray:
    keyed = _hashes(chunk, keys) != NO_KEY
    for found in (cells.keys(chunk, key) for key in keys):
        keyed &= are_codes(found) or pc.not_equal(found, "NA").to_numpy(False)
    return keyed


def _as_table(
    chunk: Chunk, keys: Sequence[str], time: str | None, calendar: bool, names: list[str]
) -> pa.Table:
    moments = row_moments(chunk, time, calendar, True) if time else np.full(len(chunk), NO_MOMENT)
    spelt = pc.binary_join_element_wise(*(cells.keys(as_keys(chunk, keys), k) for k in keys), KEY_SEPARATOR)
    hidden = {_HASH: _hashes(chunk, keys), _MOMENT: moments, _KEY: spelt}
    return pa.table(hidden | {name: cells.keys(chunk, name) for name in names})


def _repeated(chunks: list[Chunk], linking: list[str], positions: np.ndarray, timed: bool) -> UserError:
    starts = np.cumsum([0, *map(len, chunks)])
    rows = [
        chunks[n].part(at - starts[n], 1) for at in positions for n in [starts.searchsorted(at, "right") - 1]
    ]
    places = " and ".join(f"{row.path}, row {row.rows[0]}" for row in rows)
    key = ", ".join(f"{name}={cells.keys(rows[0], name)[0].as_py()[:60]!r}" for name in linking)
    cure = "Keep one of them" + ", or add a column to its key, or give it a time" * (not timed)
    return UserError(f"dataset.joins: the key {key} repeats, in {places}. {cure}.")
