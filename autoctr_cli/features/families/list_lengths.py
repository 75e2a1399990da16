"""Aggregates of a row's own lists: how many items each has, which the mean of their embeddings hides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.row_feature import RowFeature
from autoctr_cli.features.schema import Schema

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.columns import Coded
    from autoctr_cli.features.encoding.encoder import Encoder

_MAX_LISTS = 8
_PRIOR_ITEMS = 1.0  # in each list, so that the shares of short lists are near even
_LENGTH_COST = 0.1  # as `BaseFeature.serving_cost` counts; the runtime caches a cell's length


@dataclass(frozen=True)
class ItemCount(Checked, Reading):
    """How many items a list has. `separator` is a sequence's, or None for that of the column's lists."""

    column: str
    separator: str | None = None

    @property
    def width(self) -> int:
        return 1

    def suits(self, encoder: "Encoder") -> bool:
        separators = {sequence.name: sequence.separator for sequence in encoder.derived.sequences}
        return separators.get(self.column) == self.separator

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        if self.separator:
            chunk = replace(chunk, dialect=replace(chunk.dialect, list_separator=self.separator))
        _, rows = cells.items(chunk, self.column)
        return np.bincount(rows, minlength=len(chunk)).astype(np.uint64)[:, None]


@dataclass(frozen=True)
class ListLengths(Checked, RowFeature):
    """log(1 + items) of each of some lists, and if there are several, each one's share of all their items.

    Of a user's viewed and bought items, the shares tell how often that user buys.

    >>> ListLengths((ItemCount("viewed"), ItemCount("bought"))).outputs
    ('length of viewed', 'length of bought', 'share of viewed', 'share of bought')
    """

    lists: tuple[ItemCount, ...]

    @property
    def outputs(self) -> Sequence[str]:  # type: ignore[override]
        """The names of its numbers."""
        quantities = ("length", "share") if len(self.lists) > 1 else ("length",)
        return tuple(f"{quantity} of {listed.column}" for quantity in quantities for listed in self.lists)

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose each sequence and list alone, and those that describe the user together."""
        lists = [ItemCount(sequence.name, sequence.separator) for sequence in schema.sequences]
        lists += map(ItemCount, schema.lists)
        of_user = [
            listed for listed in lists if listed.separator or schema.describes(listed.column, schema.user)
        ]
        if len(of_user) > 1:
            yield cls(tuple(of_user[:_MAX_LISTS]))
        yield from (cls((listed,)) for listed in lists[:_MAX_LISTS])

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return ["a column of lists"]

    def readings(self) -> tuple[Reading, ...]:
        return self.lists

    def describe(self) -> str:
        return f"length of {', '.join(listed.column for listed in self.lists)}"

    def explain(self) -> str:
        return f"How many items the row lists in {' and in '.join(listed.column for listed in self.lists)}."

    @property
    def serving_cost(self) -> float:
        return _LENGTH_COST

    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        lengths = np.column_stack([counts[codes, 0] for counts, codes in parts]).astype(np.float64)
        if len(parts) == 1:
            return np.log1p(lengths)
        smoothed = lengths + _PRIOR_ITEMS
        return np.hstack([np.log1p(lengths), smoothed / smoothed.sum(1, keepdims=True)])
