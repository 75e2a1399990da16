"""The parts of which a report page is made. They hold plain text, which the renderer escapes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from autoctr_cli.core.metrics import Difference

_NUMERIC_CELL = re.compile(
    r"([-+±\d.,%/() ]|to|e[-+]|over|not used)*"
)  # one number or a few, such as an interval


class Explained(str):
    """A table's cell, with a `note` that a page shows below it in smaller type."""

    note: str

    def __new__(cls, text: str, note: str) -> Self:
        cell = super().__new__(cls, text)
        cell.note = note
        return cell


class Table(NamedTuple):
    """Cells of text under headings. The first column names the rows.

    >>> Table(("member", "weight", "design"), [("trees", "0.14", "48 trees")]).numeric_columns
    [False, True, False]
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def numeric_columns(self) -> list[bool]:
        """Whether each column holds only numbers, which are aligned right. The others are text that wraps."""
        return [
            position > 0 and all(_NUMERIC_CELL.fullmatch(row[position]) for row in self.rows)
            for position in range(len(self.columns))
        ]


@dataclass(frozen=True)
class Image:
    """An SVG drawing, with its alternative text."""

    svg: str
    description: str


@dataclass(frozen=True)
class Code:
    """A command for the reader to copy."""

    text: str


@dataclass(frozen=True)
class Bars:
    """A table of named differences, each drawn as a bar with its interval."""

    columns: tuple[str, str]
    values: Mapping[str, Difference]


@dataclass(frozen=True)
class Folded:
    """Parts that stay collapsed under a title until the reader clicks it."""

    title: str
    parts: Sequence["Part"]


# A str is a paragraph, and a dict is a list of names with their descriptions.
Part = str | dict[str, str] | Table | Image | Code | Bars | Folded
Sections = dict[str, Sequence[Part]]  # by their titles


@dataclass(frozen=True)
class Headline:
    """The verdict and the main figures, with which a page opens."""

    verdict: str
    detail: str
    tone: str = ""  # the verdict's result; "won" and "lost" colour the headline
    figures: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    """The whole report on one run.

    Example::

        headline = Headline("The model beat LightGBM.", "Its test logloss is 2% lower.", "won")
        write_page(Path("report.html"), Page("Model on clicks.csv", headline, [], {"Data": ["A paragraph."]}))
    """

    title: str
    headline: Headline
    caveats: Sequence[str]
    sections: Sections
