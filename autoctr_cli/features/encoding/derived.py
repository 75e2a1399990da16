"""What an encoder derives beside a log's own columns: crosses, sequences and the memory's features."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from autoctr_cli.config.dataset import MAX_ITEMS
from autoctr_cli.core.checked import Checked
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.features.families.crosses import Cross
from autoctr_cli.features.layout import Column, SlotColumn
from autoctr_cli.features.memory.design import MemoryDesign


@dataclass(frozen=True)
class Sequence(Checked):
    """One of `dataset.sequences`: a column that lists values of a categorical column, oldest first.

    It is encoded newest first, under the ids of that other column, so that both share their embeddings.
    """

    name: str
    of: str  # the categorical column whose values it lists
    slots: Annotated[int, Field(ge=1, le=MAX_ITEMS)]  # how many of the newest are kept
    separator: str = ""

    @property
    def column(self) -> SlotColumn:
        """Its column among the encoded ids."""
        return SlotColumn(f"sequence {self.name}", self.name, self.of, self.slots, "sequence")

    def spread(self, ids: np.ndarray, lists: np.ndarray, count: int) -> np.ndarray:
        """Arrange the items of `count` lists as [count, slots], newest first and padded with MISSING.

        `ids` has the items of all the lists in a row, and `lists` the number of the list that each is in.
        """
        places = np.cumsum(np.bincount(lists, minlength=count))[lists] - 1 - np.arange(len(lists))
        kept = places < self.slots
        matrix = np.full((count, self.slots), MISSING, np.int32)
        matrix[lists[kept], places[kept]] = ids[kept]
        return matrix


@dataclass(frozen=True)
class Derived(Checked):
    """The features that every member of a model may read, beside the log's own columns."""

    crosses: tuple[Cross, ...] = ()
    sequences: tuple[Sequence, ...] = ()
    memory: MemoryDesign | None = None

    def __bool__(self) -> bool:
        return bool(self.columns)

    @property
    def attends(self) -> bool:
        """Whether a network pools sequences by attention, and not by their mean."""
        return True

    @property
    def has_added_features(self) -> bool:
        """Whether some of its columns are only for the members that name them."""
        return bool(self.memory and self.memory.added)

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns that follow the log's own in the encoded rows."""
        crosses = (column for cross in self.crosses for column in cross.columns())
        sequences = (sequence.column for sequence in self.sequences)
        return (*crosses, *sequences, *(self.memory.columns if self.memory else ()))

    @property
    def reads(self) -> list[str]:
        """The log's columns that the sequences and the memory read, which the encoder's own may lack."""
        names = [sequence.name for sequence in self.sequences]
        if self.memory:
            names += [*self.memory.inputs.hashed, *self.memory.inputs.numbers]
            names += [self.memory.time] if self.memory.time else []
        return names


@dataclass(frozen=True)
class MemberDerived(Derived):
    """The features of one member: its part of the shared ones, and then those that it computes itself."""

    computed: tuple[Column, ...] = ()
    pools_by_mean: bool = False

    @property
    def attends(self) -> bool:
        return not self.pools_by_mean

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*super().columns, *self.computed)
