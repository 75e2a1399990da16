"""The designs that a joint search starts from, in the order that served other data best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli import formats
from autoctr_cli.config.recipe import GRID, Recipe
from autoctr_cli.core.checked import Checked, Positive, parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.learners.base import NETWORK, TREES
from autoctr_cli.learners.fitting import trees
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.named import SHARING_BASELINES

_BUILT_IN = Path(__file__).with_name("portfolio.json")
_BEFORE_SHARING = 2


@dataclass(frozen=True)
class Design(Checked):
    """A member that suits any data: a network with its recipe, trees, or the linear model."""

    kind: Literal["network", "trees", "linear"]
    architecture: Architecture = field(default_factory=lambda: Architecture(()))
    options: dict[str, Any] = field(default_factory=dict)  # of the trees, or what the recipe changes
    passes: Positive = 1.0  # times the epochs that so many rows usually get


@dataclass(frozen=True)
class _Portfolio(Checked):
    """The content of its file."""

    designs: Annotated[tuple[Design, ...], Field(min_length=1)]


def load_portfolio(path: str | None) -> tuple[Design, ...]:
    file = Path(path).expanduser() if path else _BUILT_IN
    if not file.is_file():
        raise UserError(f"searcher.portfolio: no file at {file}.")
    designs = formats.PORTFOLIO.load(_Portfolio, file).designs
    for number, design in enumerate(designs):
        place, options = f"{file}, design {number}", design.options
        if (
            design.kind == NETWORK
            and parse(Recipe, options, place)
            and (other := options.keys() - GRID.keys())
        ):
            raise UserError(f"{place}: {min(other)!r} is set by the trainer, not by a design.")
        if design.kind == TREES and not (
            options.keys() == trees.GRID.keys()
            and all(options[name] in each for name, each in trees.GRID.items())
        ):
            raise UserError(f"{place}: trees need one of these values for each option: {trees.GRID}")
    return designs


def with_sharing(designs: Sequence[Design]) -> list[Design]:
    """Insert shared-bottom and MMoE, for multi-label data, after the first few and with the first recipe."""
    first = next((each for each in designs if each.kind == NETWORK), Design("network"))
    features = first.architecture.features
    added = [
        replace(first, architecture=replace(each, features=features)) for each in SHARING_BASELINES.values()
    ]
    return [*designs[:_BEFORE_SHARING], *added, *designs[_BEFORE_SHARING:]]


def save_portfolio(path: Path, designs: Sequence[Design]) -> None:
    formats.PORTFOLIO.write(path, plain(_Portfolio(tuple(designs))))
