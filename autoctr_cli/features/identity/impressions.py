"""Hash rows into the identities by which they are recognised when they come again.

Ledgers and a server's log of observed rows store these hashes, so the way they are computed must not change.
"""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.delays import is_delay
from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT, combine_hashes, key_hash, row_keys, row_moments
from autoctr_cli.features.identity.scheme import IdentityScheme

# Without a time, rows may have no usable anchor. They then hold one of these two markers in its place, until
# `as_one_input` replaces it with the hash of their cells.
_ANONYMOUS = 0  # the row's cells say too little to identify it
_UNANCHORED = 1  # the cells identify it, but only among rows of its own layout

ANONYMOUS_LAYOUT = 2  # the layout that `as_one_input` gives to anonymous rows, whatever their columns
REQUEST_LAYOUT = 3  # that of the rows which are identified by their request and their item

_ZERO_STAND_IN = np.uint64(
    2**63
)  # replaces 0 in `hash_columns`, since `combine_hashes` takes 0 for "missing"


class Impressions(NamedTuple):
    """The identities of some rows. Every array has the shape [rows], and the hashes are uint64.

    Attributes:
        cells: The hash of the row's identifying cells and of its layout.
        layouts: The hash of the set of columns that those cells are in.
        anchors: The hash of the cells that rows of every layout have: `IdentityScheme.anchor` and the time.
        keys: The hash of the cells in `IdentityScheme.keys`, which `MatchByKeys` uses.
        times: The row's time in int64 microseconds, or 0 if the scheme has no time.

    Example::

        parts = [Impressions.of(scheme, chunk) for chunk in chunks_of_one_file]
        impressions = Impressions.join(parts).as_one_input()
    """

    cells: np.ndarray
    layouts: np.ndarray
    anchors: np.ndarray
    keys: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, scheme: IdentityScheme, chunk: Chunk, labels: Collection[str | None] = ()) -> "Impressions":
        """Hash the rows of a chunk. Call `as_one_input` once all the chunks of the input are joined.

        `labels` are this input's names for the label columns, which take no part. Nor does a column whose
        cells cannot be read.
        """
        given_names = (name for name in chunk.columns if name not in labels and not is_delay(name))
        model_names = scheme.identifying(given_names)
        columns = {model_name: chunk.columns[given_name] for given_name, model_name in model_names.items()}
        chunk = replace(chunk, columns=columns)
        column_hashes = {}
        for name in sorted(chunk.columns, key=fold_name):
            with contextlib.suppress(UserError):
                column_hashes[name] = _cell_hashes(scheme, chunk, name)
        row_count = len(chunk)
        layout = sum(_name_hash(scheme, name) for name in column_hashes) % 2**64
        layouts = np.full(row_count, layout, np.uint64)
        row_hashes = hash_columns(row_count, [layouts, *column_hashes.values()])
        keys = hash_columns(row_count, [row_keys(chunk, name) for name in scheme.keys])
        if scheme.time:
            times = row_moments(chunk, scheme.time, scheme.calendar, required=True)
            anchors = hash_columns(row_count, [times, *(row_keys(chunk, name) for name in scheme.anchor)])
        else:
            times = np.zeros(row_count, np.int64)
            anchors = _untimed_anchors(scheme, column_hashes, row_count)
        return cls(row_hashes, layouts, anchors, keys, times)

    @classmethod
    def join(cls, parts: Sequence["Impressions"]) -> "Impressions":
        """Concatenate the rows of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, positions: np.ndarray | slice) -> "Impressions":
        """Return the rows that an index array, a mask or a slice selects."""
        return Impressions(*(array[positions] for array in self))

    def as_one_input(self) -> "Impressions":
        """Return the final identities, given that these are all the rows of one file or request.

        Two equal rows with a few categories and no time are more often two impressions than one. So such an
        anonymous row is also identified by the hash of its whole input, and is a repeat only if it comes
        among the same other rows again. A row without an anchor becomes its own anchor.
        """
        row_count = len(self.cells)
        is_anonymous = self.anchors == _ANONYMOUS
        has_no_anchor = self.anchors <= _UNANCHORED  # that is, either marker
        input_hash = np.full(row_count, self.cells.sum())  # a sum does not depend on the order of the rows
        cells = np.where(is_anonymous, hash_columns(row_count, [self.cells, input_hash]), self.cells)
        layouts = np.where(is_anonymous, np.uint64(ANONYMOUS_LAYOUT), self.layouts)
        anchors = np.where(has_no_anchor, cells, self.anchors)
        return self._replace(cells=cells, layouts=layouts, anchors=anchors)

    @property
    def lack_anchors(self) -> np.ndarray:
        """A mask [rows] of the rows that are their own anchor, and so match no row of another layout."""
        return self.anchors == self.cells

    def with_cells(self, cells: np.ndarray, layouts: np.ndarray) -> "Impressions":
        """Return the rows with these hashes [rows] of their cells and layouts in place of their own.

        A server logs only the columns that the model reads, with the hashes of the whole rows. This restores
        their original identities when that log is replayed.
        """
        anchors = np.where(self.lack_anchors, cells, self.anchors)
        return self._replace(cells=cells, layouts=layouts, anchors=anchors)


def hash_columns(row_count: int, columns: Iterable[np.ndarray]) -> np.ndarray:
    """Combine columns of 64-bit integers, each [rows], into one uint64 hash for each row.

    Unlike in `combine_hashes`, a 0 is a value like any other, so a row with an empty cell still has an
    identity.
    """
    unsigned = (column.astype(np.uint64) for column in columns)
    return combine_hashes(
        row_count, (np.where(column == NO_KEY, _ZERO_STAND_IN, column) for column in unsigned)
    )


def _untimed_anchors(
    scheme: IdentityScheme, column_hashes: dict[str, np.ndarray], row_count: int
) -> np.ndarray:
    """Return the anchors [rows] under a scheme without time, or a marker if the rows have no usable anchor.

    The anchor is unusable if the input lacks some of its columns, or if it often repeats in the training log.
    Rows are then anonymous, unless they have some further column that may be an id.
    """
    has_anchor_columns = column_hashes.keys() >= set(scheme.anchor)
    if has_anchor_columns and not scheme.indistinct:
        return hash_columns(row_count, [column_hashes[name] for name in scheme.anchor])
    is_anonymous = column_hashes.keys() <= set(scheme.indistinct or scheme.anchor)
    return np.full(row_count, _ANONYMOUS if is_anonymous else _UNANCHORED, np.uint64)


def _name_hash(scheme: IdentityScheme, name: str) -> int:
    """Return a column's term in the hash of a layout, which covers its name and the way it is read.

    Two models that read a column differently hash its cells differently, so their layouts must differ too.
    """
    if name == scheme.time or name in scheme.timestamps:
        read_as = "time"
    elif name in scheme.numbers:
        read_as = "number"
    elif name in scheme.lists:
        read_as = "list"
    else:
        read_as = "text"
    return int(key_hash(f"{read_as} {fold_name(name)}")[0])


def _cell_hashes(scheme: IdentityScheme, chunk: Chunk, name: str) -> np.ndarray:
    """Return a 64-bit hash [rows] of each cell of a column, the same from CSV, Parquet, a frame or JSON."""
    if name == scheme.time or name in scheme.timestamps:
        holds_dates = scheme.calendar or name != scheme.time  # only the memory's time may be a plain number
        moments = row_moments(chunk, name, holds_dates, required=False)
        return np.where(moments == NO_MOMENT, NO_KEY, moments)
    if name in scheme.numbers:
        # Naming the column n times asks for the n numbers that each of its cells holds.
        columns = cells.numeric_columns(chunk, [name] * scheme.numbers[name])
        return hash_columns(len(chunk), (_number_bits(values)[codes] for values, codes in columns))
    if name in scheme.lists:
        return _list_hashes(chunk, name, separator=scheme.lists[name])
    return row_keys(chunk, name)


def _list_hashes(chunk: Chunk, name: str, separator: str) -> np.ndarray:
    """Return a hash [rows] of each cell of a column of lists. The order of a list's items does not count."""
    dialect = replace(chunk.dialect, list_separator=separator)
    items, item_rows = cells.items(replace(chunk, dialect=dialect), name)
    sums = np.zeros(len(chunk), np.uint64)
    if len(items):
        item_keys = row_keys(replace(chunk, rows=chunk.rows[item_rows], columns={name: items}), name)
        np.add.at(sums, item_rows, hash_columns(len(item_rows), [item_keys]))
    return sums


def _number_bits(values: np.ndarray) -> np.ndarray:
    """Return float64 `values` as uint64 bit patterns that are equal wherever the numbers count as equal."""
    # A fraction is rounded to float32, since some file on its way may have stored it as one.
    rounded = np.where(values == np.floor(values), values, values.astype(np.float32))
    # NaN has many bit patterns and so becomes infinity. Adding 0.0 turns -0.0 into 0.0.
    return (np.nan_to_num(rounded, nan=np.inf) + 0.0).view(np.uint64)
