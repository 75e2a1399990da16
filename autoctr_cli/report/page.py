"""What a page is made of, as plain text that the renderer escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autoctr_cli.core.metrics import Difference


class Table(NamedTuple):
    """Cells of text under headings. The first column names the rows, and the others hold figures."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Image:
    """A drawing, with the text that stands in for it."""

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
    """Parts that the reader opens with a click."""

    title: str
    parts: Sequence["Part"]


Part = str | dict[str, str] | Table | Image | Code | Bars | Folded  # a paragraph, a list of facts, ...
Sections = dict[str, Sequence[Part]]  # by their titles


@dataclass(frozen=True)
class Headline:
    """The verdict and the main figures, with which a page opens."""

    verdict: str
    detail: str
    tone: str = ""  # the verdict's result
    figures: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    """The whole report on one run."""

    title: str
    headline: Headline
    caveats: Sequence[str]
    sections: Sections
