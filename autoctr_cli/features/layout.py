"""Named columns, and where each of them lies in the arrays of encoded rows.

A feature says which columns it gives. The `Layout` of an encoder is the only place that turns their names
into positions, so no other module works out an offset.
"""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

AGE_BINS = 32  # an age's bin is the binary logarithm of its seconds, so the last bin begins at 34 years


@dataclass(frozen=True)
class NumberColumn:
    """One float32 of each row, in `Encoded.dense`."""

    name: str
    group: str  # the columns of one group are shuffled together when their importance is measured
    owner: str  # the log's column with which an architecture groups or drops it
    is_rate: bool = False  # whether it is a click rate of earlier rows
    is_relative: bool = False  # whether it depends on the other rows of the request. Those come last


@dataclass(frozen=True)
class SlotColumn:
    """One or more neighbouring int32 slots of each row, in `Encoded.ids`.

    A `field` has the ids of one of the log's categories or lists. A `sequence` has ids of the field of
    `owner`, newest first. An `ages` column has the age bin of each entry of the sequences that name it.
    """

    name: str
    group: str
    owner: str
    slots: int
    kind: Literal["field", "sequence", "ages"]
    ages: str | None = None  # the name of a sequence's column of ages, if it has one


@dataclass(frozen=True)
class HashedField:
    """A field that is hashed from the ids of two of the log's categories.

    It is not stored. Each member computes it after it has merged the rare ids, and gives it an embedding.
    """

    inputs: tuple[str, str]
    size: int  # the number of ids that it has

    def ids(self, first: Any, second: Any) -> Any:
        """Return its ids from int64 arrays or tensors [rows]. Stored models depend on these factors."""
        return (first * 2_654_435_761 + second * 40_503_997) % 2_147_483_647 % self.size


Column = NumberColumn | SlotColumn | HashedField


@dataclass(frozen=True)
class Layout:
    """All the columns of encoded rows, in order: first the log's own, and then the derived ones.

    >>> user = SlotColumn("user", "user", "user", slots=1, kind="field")
    >>> seen = SlotColumn("seen", "seen", "item", slots=3, kind="sequence")
    >>> Layout.of([user, seen]).span("seen")
    range(1, 4)
    """

    numbers: tuple[NumberColumn, ...]
    slots: tuple[SlotColumn, ...]
    hashed: tuple[HashedField, ...]

    @classmethod
    def of(cls, columns: Iterable[Column]) -> "Layout":
        """Sort columns by their kind. Those of one kind keep their order."""
        columns = list(columns)
        return cls(
            numbers=tuple(column for column in columns if isinstance(column, NumberColumn)),
            slots=tuple(column for column in columns if isinstance(column, SlotColumn)),
            hashed=tuple(column for column in columns if isinstance(column, HashedField)),
        )

    @property
    def sequences(self) -> list[SlotColumn]:
        """The log's ordered lists, and then the memory's histories."""
        return [column for column in self.slots if column.kind == "sequence"]

    @property
    def relative_count(self) -> int:
        """How many of the numbers, which are the last ones, depend on the other rows of the request."""
        return sum(column.is_relative for column in self.numbers)

    @property
    def number_groups(self) -> list[str]:
        """The group of each position of `Encoded.dense`."""
        return [column.group for column in self.numbers]

    @property
    def slot_groups(self) -> list[str]:
        """The group of each position of `Encoded.ids`."""
        return [column.group for column in self.slots for _ in range(column.slots)]

    def span(self, name: str) -> range:
        """Return the positions in `Encoded.ids` of the slot column with this name."""
        return self._spans[name]

    def number_positions(self, columns: Iterable[NumberColumn]) -> list[int]:
        """Return the position in `Encoded.dense` of each of these columns."""
        positions = {column: position for position, column in enumerate(self.numbers)}
        return [positions[column] for column in columns]

    def slot_positions(self, columns: Iterable[SlotColumn]) -> list[int]:
        """Return the position in `Encoded.ids` of each slot of these columns.

        A sequence that is asked for with fewer slots than it has here gets the newest entries.
        """
        return [position for column in columns for position in self.span(column.name)[: column.slots]]

    @functools.cached_property
    def _spans(self) -> dict[str, range]:
        ends = itertools.accumulate((column.slots for column in self.slots), initial=0)
        spans = itertools.starmap(range, itertools.pairwise(ends))
        return {column.name: span for column, span in zip(self.slots, spans, strict=True)}
