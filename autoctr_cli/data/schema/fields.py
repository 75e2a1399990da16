"""What a network embeds of a column: its value, the items of its list, or the hour or weekday of its time."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from autoctr_cli.config.dataset import MAX_ITEMS
from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times

UNKNOWN, MISSING, RESERVED = 0, 1, 2
Kind = Literal["category", "list", "hour", "weekday"]
TIME_KINDS: tuple[Kind, ...] = ("hour", "weekday")

NO_TIME = "?"  # the key of a cell that is not a time
_HOURS = tuple(map(str, range(24)))
_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # from 1970-01-01 on
CLOCKS = {"hour": (_HOURS, 3600), "weekday": (_WEEKDAYS, 86400)}  # the keys, and the seconds of each


@dataclass(frozen=True)
class Keys:
    """The keys of some cells, one after another."""

    values: pa.Array
    lengths: np.ndarray | None = None  # how many each cell has, unless all have one

    def __len__(self) -> int:
        return len(self.values if self.lengths is None else self.lengths)


@dataclass(frozen=True)
class FieldType(Checked):
    """The way in which a field reads its column."""

    kind: Kind = "category"
    slots: Annotated[int, Field(ge=1, le=MAX_ITEMS)] = 1  # ids per row; a longer list is cut
    lenient: bool = False  # whether a cell that is not a time is a value of its own, and no mistake

    def keys(self, chunk: Chunk, column: str) -> Keys:
        if self.kind == "category":
            return Keys(cells.keys(chunk, column))
        return self._items(chunk, column) if self.kind == "list" else Keys(self._clock(chunk, column))

    def spread(self, ids: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
        """[slots, cells]. A list's ids are sorted, so that its order is of no account, and end in MISSING."""
        if lengths is None:
            return ids[None]
        last, places = np.iinfo(np.int32).max, _places(lengths)
        matrix, kept = np.full((self.slots, len(lengths)), last, np.int32), places < self.slots
        matrix[places[kept], np.repeat(np.arange(len(lengths)), lengths)[kept]] = ids[kept]
        matrix.sort(0)
        return np.where(matrix == last, MISSING, matrix)

    def _items(self, chunk: Chunk, column: str) -> Keys:
        items, rows = cells.items(chunk, column)
        lengths = np.bincount(rows, minlength=len(chunk))
        return Keys(items.filter(_places(lengths) < self.slots), lengths.clip(max=self.slots))

    def _clock(self, chunk: Chunk, column: str) -> pa.Array:
        clocks = times.clock_readings(chunk, column)
        bad = clocks == times.UNREADABLE
        chunk.refuse_any(column, bad & (not self.lenient), times.NOT_A_TIME)
        names, unit = CLOCKS[self.kind]
        positions = np.nan_to_num(clocks, posinf=0) // unit % len(names)
        positions = np.select([np.isnan(clocks), bad], [len(names), len(names) + 1], positions)
        return pa.array([*names, "", NO_TIME]).take(positions.astype(int))


def _places(lengths: np.ndarray) -> np.ndarray:
    """Each item's position in its own list."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
