"""The hashes that identify rows. A ledger and an observed log store them, so they never change."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT, combined, key_hash, row_keys, row_moments
from autoctr_cli.features.identity.scheme import Scheme

# A row that lacks an anchor has one of these, until `as_one_input` gives it the hash of its cells instead.
_ANONYMOUS = 0  # the row's cells are too few to identify it
_UNANCHORED = 1  # they identify it, but only among rows of its own layout

ANONYMOUS_LAYOUT = 2  # that of rows which are identified by their whole input


class Impressions(NamedTuple):
    """What identifies each of some rows. The hashes are uint64, and a layout is a set of columns."""

    cells: np.ndarray  # the hash of the row's cells and of its layout
    layouts: np.ndarray  # the hash of the names of those cells
    anchors: np.ndarray  # the hash of the cells that rows of every layout have
    keys: np.ndarray  # the hash of the cells of `Scheme.keys`
    times: np.ndarray  # int64 microseconds, or 0 without a time

    @classmethod
    def of(cls, scheme: Scheme, chunk: Chunk, labels: Collection[str | None] = ()) -> "Impressions":
        """Identify the rows of a chunk. Call `as_one_input` once all the chunks of a file are joined.

        `labels` are this input's names for the labels. A column that cannot be read takes no part.
        """
        names = scheme.identifying(name for name in chunk.columns if name not in labels)
        chunk = replace(chunk, columns={own: chunk.columns[given] for given, own in names.items()})
        hashes = {}
        for name in sorted(chunk.columns, key=fold):
            with contextlib.suppress(UserError):
                hashes[name] = _cell_hashes(scheme, chunk, name)
        count = len(chunk)
        layout = sum(_name_hash(scheme, name) for name in hashes) % 2**64
        layouts = np.full(count, layout, np.uint64)
        own = mixed(count, [layouts, *hashes.values()])
        keys = mixed(count, [row_keys(chunk, name) for name in scheme.keys])
        if not scheme.time:
            return cls(own, layouts, _untimed_anchors(scheme, hashes, count), keys, np.zeros(count, np.int64))
        times = row_moments(chunk, scheme.time, scheme.calendar, required=True)
        anchors = mixed(count, [times, *(row_keys(chunk, name) for name in scheme.anchor)])
        return cls(own, layouts, anchors, keys, times)

    @classmethod
    def join(cls, parts: Sequence["Impressions"]) -> "Impressions":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, positions: np.ndarray | slice) -> "Impressions":
        return Impressions(*(array[positions] for array in self))

    def as_one_input(self) -> "Impressions":
        """Identify the rows whose cells say too little by their whole file or request as well.

        Two rows of a few categories and no time are more often two impressions than one. They count as the
        same only if they come among the same other rows again.
        """
        whole_input = np.full(len(self.cells), self.cells.sum())
        salted = mixed(len(self.cells), [self.cells, whole_input])
        cells = np.where(self.anchors == _ANONYMOUS, salted, self.cells)
        layouts = np.where(self.anchors == _ANONYMOUS, np.uint64(ANONYMOUS_LAYOUT), self.layouts)
        anchors = np.where(self.anchors <= _UNANCHORED, cells, self.anchors)
        return self._replace(cells=cells, layouts=layouts, anchors=anchors)

    @property
    def lack_anchors(self) -> np.ndarray:
        """Which rows cannot be matched with rows of another layout."""
        return self.anchors == self.cells

    def with_cells(self, cells: np.ndarray, layouts: np.ndarray) -> "Impressions":
        """Return the rows under hashes that were worked out earlier, from more columns than they have now."""
        anchors = np.where(self.lack_anchors, cells, self.anchors)
        return self._replace(cells=cells, layouts=layouts, anchors=anchors)


def mixed(rows: int, columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return one hash of several columns of 64-bit integers, in which a 0 is a value like any other."""
    unsigned = (column.astype(np.uint64) for column in columns)
    return combined(rows, (np.where(column == NO_KEY, np.uint64(2**63), column) for column in unsigned))


def _untimed_anchors(scheme: Scheme, hashes: dict[str, np.ndarray], count: int) -> np.ndarray:
    has_anchor = hashes.keys() >= set(scheme.anchor)
    if has_anchor and not scheme.indistinct:
        return mixed(count, [hashes[name] for name in scheme.anchor])
    is_anonymous = hashes.keys() <= set(scheme.indistinct or scheme.anchor)
    return np.full(count, _ANONYMOUS if is_anonymous else _UNANCHORED, np.uint64)


def _name_hash(scheme: Scheme, name: str) -> int:
    """Two models that read a column differently hash its cells differently, so their layouts must differ."""
    ways: dict[str, Collection[str | None]] = {
        "time": [scheme.time, *scheme.timestamps],
        "number": scheme.numbers,
        "list": scheme.lists,
    }
    way = next((way for way, names in ways.items() if name in names), "text")
    return int(key_hash(f"{way} {fold(name)}")[0])


def _cell_hashes(scheme: Scheme, chunk: Chunk, name: str) -> np.ndarray:
    """Return hashes that do not depend on the form of the file, such as CSV, Parquet or JSON."""
    if name == scheme.time or name in scheme.timestamps:
        moments = row_moments(chunk, name, scheme.calendar or name != scheme.time, required=False)
        return np.where(moments == NO_MOMENT, NO_KEY, moments)
    if name in scheme.numbers:
        columns = cells.numeric_columns(chunk, [name] * scheme.numbers[name])
        return mixed(len(chunk), (_number_bits(values)[codes] for values, codes in columns))
    if name in scheme.lists:
        dialect = replace(chunk.dialect, list_separator=scheme.lists[name])
        items, rows = cells.items(replace(chunk, dialect=dialect), name)
        sums = np.zeros(len(chunk), np.uint64)
        if len(items):
            keys = row_keys(replace(chunk, rows=chunk.rows[rows], columns={name: items}), name)
            np.add.at(sums, rows, mixed(len(rows), [keys]))
        return sums
    return row_keys(chunk, name)


def _number_bits(values: np.ndarray) -> np.ndarray:
    """A fraction is compared as a float32, since some file on its way may have stored it as one."""
    rounded = np.where(values == np.floor(values), values, values.astype(np.float32))
    return (np.nan_to_num(rounded, nan=np.inf) + 0.0).view(np.uint64)
