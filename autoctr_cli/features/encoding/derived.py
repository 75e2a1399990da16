"""Describe the features that follow a log's own columns: crosses, sequences and those of the memory."""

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
from autoctr_cli.features.memory.events import Inputs


@dataclass(frozen=True)
class Sequence(Checked):
    """One entry of `dataset.sequences`: a column whose cells list values of a categorical column.

    The log lists the items oldest first, and they are encoded newest first. They get the ids of that other
    column, so that both share their embeddings.

    >>> viewed = Sequence("viewed", of="item", slots=2)
    >>> viewed.spread(ids=np.array([7, 8, 9, 5]), lists=np.array([0, 0, 0, 1]), count=2).tolist()
    [[9, 8], [5, 1]]
    """

    name: str  # the column that holds the lists
    of: str  # the categorical column whose values they list
    slots: Annotated[int, Field(ge=1, le=MAX_ITEMS)]  # how many of the newest items are kept
    separator: str = ""  # the text between the items of a list

    @property
    def column(self) -> SlotColumn:
        """The sequence's entry in the `Layout` of the encoded rows."""
        return SlotColumn(f"sequence {self.name}", self.name, self.of, self.slots, "sequence")

    def spread(self, ids: np.ndarray, lists: np.ndarray, count: int) -> np.ndarray:
        """Arrange the items of `count` lists as int32 [count, slots], newest first and padded with MISSING.

        `ids` [items] holds the items of one list after another, and `lists` [items] each item's list number.
        """
        list_ends = np.cumsum(np.bincount(lists, minlength=count))
        places_from_end = list_ends[lists] - 1 - np.arange(len(lists))
        kept = places_from_end < self.slots
        matrix = np.full((count, self.slots), MISSING, np.int32)
        matrix[lists[kept], places_from_end[kept]] = ids[kept]
        return matrix


@dataclass(frozen=True)
class Derived(Checked):
    """The derived features that all the members of a model may read. It is false if there are none.

    >>> derived = Derived(sequences=(Sequence("viewed", of="item", slots=2),))
    >>> derived.reads, bool(derived), bool(Derived())
    (['viewed'], True, False)
    """

    crosses: tuple[Cross, ...] = ()
    sequences: tuple[Sequence, ...] = ()
    memory: MemoryDesign | None = None

    def __bool__(self) -> bool:
        return bool(self.columns)

    @property
    def attends(self) -> bool:
        """Whether a network pools each sequence by attention, as opposed to taking its mean."""
        return True

    @property
    def has_added_features(self) -> bool:
        """Whether the memory has features that a member reads only if its `FeatureSet` names them."""
        return bool(self.memory and self.memory.added)

    @property
    def kept_memory(self) -> MemoryDesign | None:
        """The design of the `Memory` that a model keeps. It keeps none for features of a row's own cells."""
        return None if self.memory is None or self.memory.is_row_wise else self.memory

    @property
    def memory_inputs(self) -> Inputs:
        """What `Encoder.events` reads of a row."""
        return self.memory.inputs if self.memory else Inputs()

    @property
    def columns(self) -> tuple[Column, ...]:
        """The derived columns, in the order in which they follow the log's own in the encoded rows."""
        crosses = (column for cross in self.crosses for column in cross.columns())
        sequences = (sequence.column for sequence in self.sequences)
        return (*crosses, *sequences, *(self.memory.columns if self.memory else ()))

    @property
    def reads(self) -> list[str]:
        """The columns whose raw cells the sequences and the memory read. They need not be features."""
        names = [sequence.name for sequence in self.sequences]
        if self.memory:
            names += self.memory_inputs.cell_columns
            if self.memory.time:
                names.append(self.memory.time)
        return names


@dataclass(frozen=True)
class ObservedDerived(Derived):
    """The derived features of rows that only feed the memory, and are not scored. It is never stored.

    Such rows need no column that is read only by a feature of the row's own cells, such as a long sequence.
    """

    @property
    def memory_inputs(self) -> Inputs:
        return super().memory_inputs.of_states


@dataclass(frozen=True)
class MemberDerived(Derived):
    """The derived features of one member: the shared ones that it reads, and then those that it computes.

    `features.derivation.member_encoder` builds it, and it is never stored.

    >>> MemberDerived(pools_by_mean=True).attends
    False
    """

    computed: tuple[Column, ...] = ()  # the columns that the member computes from the encoded rows
    pools_by_mean: bool = False

    @property
    def attends(self) -> bool:
        return not self.pools_by_mean

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*super().columns, *self.computed)
