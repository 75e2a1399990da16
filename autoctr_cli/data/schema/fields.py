"""Describe the fields of a model: the categorical inputs that a column gives, each with its own vocabulary.

A field is a column's value, the items of its list, the words of its text, or the hour or the weekday of its
time. A timestamp column thus gives two fields, and so does a text that is also read as a value.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from autoctr_cli.config.dataset import MAX_ITEMS
from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.words import split_words

# Every vocabulary begins with these ids.
UNKNOWN = 0  # a value that is not in the vocabulary
MISSING = 1  # an empty cell, or the padding of a list
RESERVED = 2  # the number of such ids, and so the id of the first real value

Kind = Literal["category", "list", "words", "hour", "weekday"]
TIME_KINDS: tuple[Kind, ...] = ("hour", "weekday")
MANY_KEY_KINDS: tuple[Kind, ...] = ("list", "words")  # those whose cells have any number of keys

NO_TIME = "?"  # the key of a cell that is not a time
_HOURS = tuple(map(str, range(24)))
_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # 1970-01-01 was a Thursday
# For each kind of time field: its cycle of keys, and how many seconds one key lasts.
CLOCKS = {"hour": (_HOURS, 3600), "weekday": (_WEEKDAYS, 86400)}


@dataclass(frozen=True)
class Keys:
    """The category keys of some cells, in one flat array. Its `len` is the number of cells."""

    values: pa.Array
    lengths: np.ndarray | None = None  # [cells]: how many keys each cell has, or None if each has one

    def __len__(self) -> int:
        return len(self.values if self.lengths is None else self.lengths)


@dataclass(frozen=True)
class FieldType(Checked):
    """How a field turns the cells of its column into category keys.

    >>> from autoctr_cli.config.dialect import Dialect
    >>> chunk = Chunk("log.csv", np.arange(2), {"tags": pa.array(["a|b|c", "d"])}, Dialect("click"))
    >>> tags = FieldType("list", slots=2)
    >>> keys = tags.keys(chunk, "tags")
    >>> keys.values.to_pylist(), keys.lengths.tolist()
    (['a', 'b', 'd'], [2, 1])
    >>> tags.spread(np.array([5, 3, 4]), keys.lengths).tolist()
    [[3, 4], [5, 1]]
    """

    kind: Kind = "category"
    slots: Annotated[int, Field(ge=1, le=MAX_ITEMS)] = 1  # ids per row; a longer list or text is cut
    lenient: bool = False  # whether a cell that is not a time gets the key NO_TIME, instead of an error

    def keys(self, chunk: Chunk, column: str) -> Keys:
        """Return the keys that this field reads from a column: one for each row, or up to `slots` items."""
        if self.kind == "category":
            return Keys(cells.keys(chunk, column))
        if self.kind == "list":
            return self._leading(cells.items(chunk, column), len(chunk))
        if self.kind == "words":
            return self._leading(split_words(cells.keys(chunk, column)), len(chunk))
        return Keys(self._clock(chunk, column))

    def spread(self, ids: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
        """Arrange flat ids as [slots, cells]. `lengths` is that of the `Keys` which the ids stand for.

        Each list's ids are sorted, so that the order of its items does not matter, and padded with MISSING.
        """
        if lengths is None:
            return ids[None]
        padding = np.iinfo(np.int32).max  # sorts after every id
        matrix = np.full((self.slots, len(lengths)), padding, np.int32)
        item_slots = _positions_in_lists(lengths)
        item_cells = np.repeat(np.arange(len(lengths)), lengths)
        kept = item_slots < self.slots
        matrix[item_slots[kept], item_cells[kept]] = ids[kept]
        matrix.sort(0)
        return np.where(matrix == padding, MISSING, matrix)

    def _leading(self, listed: lists.Items, cell_count: int) -> Keys:
        """Return the first `slots` items of each cell."""
        items, rows = listed
        lengths = np.bincount(rows, minlength=cell_count)
        return Keys(items.filter(_positions_in_lists(lengths) < self.slots), lengths.clip(max=self.slots))

    def _clock(self, chunk: Chunk, column: str) -> pa.Array:
        """Return each row's hour or weekday, `""` for an empty cell, and NO_TIME for an unreadable one."""
        clocks = times.clock_readings(chunk, column)
        is_unreadable = clocks == times.UNREADABLE
        if not self.lenient:
            chunk.refuse_any(column, is_unreadable, times.NOT_A_TIME)
        names, seconds_each = CLOCKS[self.kind]
        positions = np.nan_to_num(clocks, posinf=0) // seconds_each % len(names)
        positions = np.select([np.isnan(clocks), is_unreadable], [len(names), len(names) + 1], positions)
        return pa.array([*names, "", NO_TIME]).take(positions.astype(int))


def _positions_in_lists(lengths: np.ndarray) -> np.ndarray:
    """Return each item's position in its own list, so that the lengths [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
