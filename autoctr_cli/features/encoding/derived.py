"""What an encoder derives beside a log's own columns: crosses, sequences and the memory's features."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from autoctr_cli.config.dataset import MAX_ITEMS
from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.features.memory.design import MemoryDesign, key_name


@dataclass(frozen=True)
class Cross(Checked):
    """Two categorical columns as one field, hashed from their ids."""

    first: str
    second: str
    size: Count

    def ids(self, first: Any, second: Any) -> Any:
        """Of int64 arrays or tensors, so that an exported graph does the same."""
        return (first * 2_654_435_761 + second * 40_503_997) % 2_147_483_647 % self.size


@dataclass(frozen=True)
class Sequence(Checked):
    """Values of a categorical column in order, newest first, under that column's ids."""

    name: str  # of the column that lists them, oldest first, unless the memory does
    of: str
    slots: Annotated[int, Field(ge=1, le=MAX_ITEMS)]
    separator: str = ""

    def spread(self, ids: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """[count, slots] from the items of `count` lists, and the list of each. They end in MISSING."""
        places = np.cumsum(np.bincount(cells, minlength=count))[cells] - 1 - np.arange(len(cells))
        matrix, kept = np.full((count, self.slots), MISSING, np.int32), places < self.slots
        matrix[cells[kept], places[kept]] = ids[kept]
        return matrix


@dataclass(frozen=True)
class Placed:
    """A sequence, and where its ids and their ages begin among the derived slots."""

    sequence: Sequence
    start: int
    ages: int | None = None


@dataclass(frozen=True)
class Derived(Checked):
    """The memory's numbers follow the numeric columns, and sequences and then histories follow the fields."""

    crosses: tuple[Cross, ...] = ()
    sequences: tuple[Sequence, ...] = ()
    memory: MemoryDesign | None = None

    def __bool__(self) -> bool:
        return bool(self.crosses or self.sequences or self.memory)

    @property
    def attends(self) -> bool:
        """Whether a network pools sequences by attention, or else takes their means."""
        return True

    @property
    def placed(self) -> list[Placed]:
        """The given sequences, and then the histories."""
        found, start = [], 0
        for sequence in self.sequences:
            found.append(Placed(sequence, start))
            start += sequence.slots
        if histories := self.memory and self.memory.histories:
            for side in ("clicked", "other"):
                ages = start + len(histories.columns) * histories.length
                for number, column in enumerate(histories.columns):
                    sequence = Sequence(f"history of {side} {column}", column, histories.length)
                    found.append(Placed(sequence, start + number * histories.length, ages))
                start = ages + histories.length
        return found

    @property
    def dense_names(self) -> list[str]:
        """For each number. A key's features share one name."""
        memory = self.memory
        return (
            [f"memory of {key_name(k)}" for k in memory.keys for _ in memory.key_features] if memory else []
        )

    @property
    def slot_names(self) -> list[str]:
        """For each slot. The histories share one name."""
        given = [sequence.name for sequence in self.sequences for _ in range(sequence.slots)]
        if not (self.memory and self.memory.histories):
            return given
        return given + [f"history of {self.memory.histories.user}"] * self.memory.history_slots

    @property
    def dense_owners(self) -> list[str]:
        """For each number, the column with which an architecture groups or drops it."""
        memory = self.memory
        return (
            [(*key, memory.time or "")[0] for key in memory.keys for _ in memory.key_features]
            if memory
            else []
        )

    @property
    def field_owners(self) -> list[str]:
        """Likewise, for each cross and sequence."""
        return [*(cross.first for cross in self.crosses), *(each.sequence.of for each in self.placed)]

    @property
    def columns(self) -> list[str]:
        """The raw columns that it reads, beside the encoder's own."""
        remembered = [*self.memory.hashed, *filter(None, [self.memory.time])] if self.memory else []
        return [*(sequence.name for sequence in self.sequences), *remembered]
