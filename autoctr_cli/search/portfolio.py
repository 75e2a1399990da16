"""The portfolio: the designs that the default search starts from, in the order that suited other data."""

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
from autoctr_cli.learners.fitting.tree_inputs import should_follow_time
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.named import SHARING_BASELINES
from autoctr_cli.search.problem import SearchProblem

_BUILT_IN = Path(__file__).with_name("portfolio.json")
_BUILT_IN_FOR_REQUESTS = Path(__file__).with_name("request_portfolio.json")
_BEFORE_SHARING = 2  # designs that come before the multi-task networks: the first network and the first trees


@dataclass(frozen=True)
class Design(Checked):
    """A member that suits any data: a network with its recipe, trees, or the linear model.

    Attributes:
        kind: What kind of member it is.
        architecture: A network's blocks.
        options: The options of trees, or what a network's recipe changes in the usual one.
        passes: A network's epochs, as a multiple of those that so many rows usually get.
        length: The most time that a network may take, in usual trials. It gets fewer epochs if need be.
        across: The type of the block that a network gets on top of its own, on a log of requests.

    >>> load_portfolio(None)[0].kind
    'network'
    """

    kind: Literal["network", "trees", "linear"]
    architecture: Architecture = field(default_factory=lambda: Architecture(()))
    options: dict[str, Any] = field(default_factory=dict)
    passes: Positive = 1.0
    length: Positive = 1.0
    across: Literal["context", "request_attention"] | None = "context"


@dataclass(frozen=True)
class _Portfolio(Checked):
    """The content of a portfolio's file."""

    designs: Annotated[tuple[Design, ...], Field(min_length=1)]


def designs_of(problem: SearchProblem) -> list[Design]:
    """Return the portfolio of a search: the kinds that it wants, and designs for its labels and its base.

    Multi-label data adds the shared-bottom network and MMoE. A base comes first by itself, which shows what
    the additions to it gain. Both take the recipe of the portfolio's first network. Trees that follow
    the time come second among the trees, so that the verdict always has them.
    """
    assert problem.ensemble
    options = problem.ensemble
    path = options.portfolio
    if path is None and problem.data.store.encoder.allows_looking_across:
        path = str(_BUILT_IN_FOR_REQUESTS)
    designs = [design for design in load_portfolio(path) if design.kind in options.members]
    if options.portfolio is None and TREES in options.members and should_follow_time(problem.data):
        tree_places = [place for place, design in enumerate(designs) if design.kind == TREES]
        designs.insert(tree_places[1], Design("trees", options=trees.TURNOVER_START))
    first = next((design for design in designs if design.kind == NETWORK), Design("network"))
    if len(problem.labels) > 1:
        features = first.architecture.features
        designs[_BEFORE_SHARING:_BEFORE_SHARING] = [
            replace(first, architecture=replace(architecture, features=features))
            for architecture in SHARING_BASELINES.values()
        ]
    if problem.space.base:
        designs.insert(0, replace(first, architecture=Architecture(())))
    return designs


def load_portfolio(path: str | None) -> tuple[Design, ...]:
    """Read and check a portfolio's file. None stands for the built-in one."""
    file = Path(path).expanduser() if path else _BUILT_IN
    if not file.is_file():
        raise UserError(f"searcher.portfolio: no file at {file}.")
    designs = formats.PORTFOLIO.load(_Portfolio, file).designs
    for number, design in enumerate(designs):
        _check_options(design, f"{file}, design {number}")
    return designs


def save_portfolio(path: Path, designs: Sequence[Design]) -> None:
    """Write a file for `searcher.portfolio`."""
    formats.PORTFOLIO.write(path, plain(_Portfolio(tuple(designs))))


def _check_options(design: Design, place: str) -> None:
    options = design.options
    if design.kind == NETWORK:
        parse(Recipe, options, place)
        untunable = options.keys() - GRID.keys()
        if untunable:
            raise UserError(f"{place}: {min(untunable)!r} is set by the trainer, not by a design.")
    if design.kind == TREES:
        has_all = options.keys() == trees.GRID.keys()
        if not (has_all and all(options[name] in values for name, values in trees.GRID.items())):
            raise UserError(f"{place}: trees need one of these values for each option: {trees.GRID}")
