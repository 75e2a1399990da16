"""What a page is made of, as plain text that the renderer escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autoctr_cli.core.metrics import Difference


class Table(NamedTuple):
    """The first column names the rows, and the others hold figures."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Image:
    svg: str
    description: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Facts:
    items: Mapping[str, str]


@dataclass(frozen=True)
class Bars:
    columns: tuple[str, str]
    values: Mapping[str, Difference]


@dataclass(frozen=True)
class Folded:
    """Parts that the reader opens with a click."""

    title: str
    parts: Sequence["Part"]


Part = str | Table | Image | Code | Facts | Bars | Folded
Sections = dict[str, Sequence[Part]]  # by their titles


@dataclass(frozen=True)
class Headline:
    verdict: str
    detail: str
    tone: str = ""  # won, tied or lost
    figures: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    title: str
    headline: Headline
    caveats: Sequence[str]
    sections: Sections
