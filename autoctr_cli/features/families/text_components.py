"""Text: what a text is about, as the leading components of its vector from `features.text_model`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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

LEADING = 16  # components that become a model's inputs

_COMPONENTS_IN_A_WORD = 4  # each a float16
_SERVING_COST = 2.0  # they are cached with their cell, so it is mostly that of the members' wider input


@dataclass(frozen=True)
class LeadingComponents(Reading):
    """A text's LEADING components as float16, or zeros if the cell is empty."""

    column: str

    @property
    def width(self) -> int:
        return LEADING // _COMPONENTS_IN_A_WORD

    @property
    def needs_text_model(self) -> bool:
        return True

    def suits(self, encoder: "Encoder") -> bool:
        return encoder.text_model is not None and self.column in encoder.texts

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        assert encoder.text_model
        components = encoder.text_model.components(cells.keys(chunk, self.column))
        return np.ascontiguousarray(components[:, :LEADING]).view(np.uint64)


@dataclass(frozen=True)
class TextComponents(Checked, RowFeature):
    """A text's leading components as numbers, which are unknown for an empty text.

    Texts on one topic have similar numbers even if they share no word, so a new text is scored like those.

    >>> TextComponents("title").describe()
    'the meaning of title'
    """

    column: str

    outputs = tuple(f"component {number + 1}" for number in range(LEADING))

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose each text column, if there is a text model."""
        return [cls(content.column) for content in schema.contents if content.needs_text_model]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return ["features.text_model"] if schema.texts else ["a column of text"]

    def readings(self) -> tuple[Reading, ...]:
        return (LeadingComponents(self.column),)

    def describe(self) -> str:
        return f"the meaning of {self.column}"

    def explain(self) -> str:
        return f"What the {self.column} is about, as {LEADING} numbers from the sentence encoder."

    @property
    def serving_cost(self) -> float:
        return _SERVING_COST

    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        ((words, codes),) = parts
        components = np.ascontiguousarray(words).view(np.float16).astype(np.float32)
        components[~components.any(1)] = np.nan
        return components.take(codes, 0)
