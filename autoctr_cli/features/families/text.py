"""Text: how well two texts of one row match, such as a query and the title of the item that was shown."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from autoctr_cli.core.checked import Checked
from autoctr_cli.core.compiled import compiled
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.readings.content import Content
from autoctr_cli.features.readings.cosines import cosine
from autoctr_cli.features.row_feature import RowFeature
from autoctr_cli.features.schema import Schema

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.columns import Coded
    from autoctr_cli.features.encoding.encoder import Encoder

_MAX_PAIRS = 24
_MATCH_COST = 0.5  # as `BaseFeature.serving_cost` counts; it needs no state


@dataclass(frozen=True)
class TextMatch(Checked, RowFeature):
    """The cosine of two of a row's cells, which is unknown if either is empty.

    >>> TextMatch(Content("query", "words", 16), Content("title", "words", 16)).describe()
    'match of the words of query with the words of title'
    """

    first: Content
    second: Content

    outputs = ("cosine",)

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose each pair of texts, by their words and by their embeddings if they have any.

        Two texts of the item, or two of the user, are left out, since their match is the same in every row.
        """
        contents = [content for content in schema.contents if content.column in schema.texts]
        pairs = [pair for pair in itertools.combinations(contents, 2) if pair[0].kind == pair[1].kind]
        return [cls(*pair) for pair in pairs if not _have_one_owner(schema, *pair)][:_MAX_PAIRS]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return ["a query and a text of the item" if schema.texts else "a column of text"]

    def readings(self) -> tuple[Reading, ...]:
        return self.first, self.second

    def describe(self) -> str:
        return f"match of {self.first.describe()} with {self.second.describe()}"

    def explain(self) -> str:
        how = "in meaning" if self.first.is_dense else "in their words"
        return f"How alike the row's {self.first.column} and {self.second.column} are {how}."

    @property
    def serving_cost(self) -> float:
        return _MATCH_COST

    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        (firsts, first_codes), (seconds, second_codes) = parts
        answers = np.empty((len(first_codes), 1), np.float32)
        codes = np.array([first_codes, second_codes], np.int64)
        _compare(self.first.entries(firsts), self.second.entries(seconds), codes, answers)
        return answers


def _have_one_owner(schema: Schema, first: Content, second: Content) -> bool:
    """Tell whether both columns describe the item, or both the user."""
    return any(
        all(content.column == owner or schema.describes(content.column, owner) for content in (first, second))
        for owner in (schema.item, schema.user)
    )


@compiled
def _compare(firsts: np.ndarray, seconds: np.ndarray, codes: np.ndarray, answers: np.ndarray) -> None:
    """Write each row's cosine. `codes` [2, rows] has the row's position in `firsts` and then in `seconds`."""
    for row in range(len(answers)):
        answers[row, 0] = cosine(firsts, codes[0, row], seconds, codes[1, row])
