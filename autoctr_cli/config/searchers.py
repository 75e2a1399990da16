"""The `searcher` group: the options of each built-in searcher."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, Natural, NonNegative, Positive, parse, plain
from autoctr_cli.core.errors import UserError

JOINT = "joint"  # the default search
EVOLUTION = "evo"
Move = Literal[
    "key", "cross", "half_life", "history", "drop", "embedding", "block", "recipe", "trees", "linear"
]
Objective = Literal["rank", "regression"]
_ABLATION_WEIGHT = 0.5  # of each term in the paper's Table 4


@dataclass(frozen=True)
class NoOptions(Checked):
    """The options of a searcher that has none."""


@dataclass(frozen=True)
class JointOptions(Checked):
    """The options of `joint`, the default search, which keeps its trials as the members of a blend.

    The options of its `searchers` are further keys of the same group, as in `searcher.population=20`.
    """

    moves: tuple[Move, ...] = get_args(Move)  # with none, it trains the portfolio and fresh seeds of it
    members: tuple[Literal["network", "trees", "linear"], ...] = ("network", "trees", "linear")
    portfolio: str | None = None  # a file that scripts/learn_portfolio.py wrote
    searchers: tuple[str, ...] = ()  # that propose blocks beside the moves: built-in names, or module:Class

    def __post_init__(self) -> None:
        if "network" not in self.members:
            raise UserError("searcher.members must have `network`: every model holds at least one.")


@dataclass(frozen=True)
class EvolutionOptions(Checked):
    """The options of `evo`, with the defaults of the paper's Appendix C.2."""

    population: Count = 100  # p; smaller while the run has few trials
    max_age: Count | None = 200  # q; shrinks with the population; None for no threshold
    age_weight: NonNegative = 1.0  # mu_1
    loss_weight: NonNegative = 0.1  # mu_2
    cost_weight: NonNegative = 0.1  # mu_3
    intensity: Natural = 10  # lambda
    neighbours: Count = 100  # mutants that the guider chooses from
    guider: Objective | Literal["random"] = "rank"
    objective: Literal["a", "r", "c", "ar", "ac", "rc", "arc"] | None = None  # in place of the weights

    @property
    def weights(self) -> tuple[float, ...]:
        """The weights of age, logloss and cost in the choice of survivors (Equation 1)."""
        if self.objective:
            return tuple(_ABLATION_WEIGHT * (term in self.objective) for term in "arc")
        return self.age_weight, self.loss_weight, self.cost_weight


@dataclass(frozen=True)
class ReinforceOptions(Checked):
    """The options of `rl`."""

    size: Count = 10  # of the input encoding and of the LSTM's state
    lr: Positive = 0.01
    entropy_weight: NonNegative = 0.1


@dataclass(frozen=True)
class TreeOptions(Checked):
    """The options of `lanas`."""

    depth: Annotated[int, Field(ge=1, le=16)] = 5  # levels, so at most 16 leaves
    update_every: Count = 20  # trials
    exploration: NonNegative = 0.5  # UCB's trade-off
    ridge: Annotated[float, Field(ge=1e-6, allow_inf_nan=False)] = 0.1  # the penalty of each regression
    tries: Count = 200  # of rejection sampling


@dataclass(frozen=True)
class TreePlusOptions(TreeOptions):
    """The options of `lanas_plus`."""

    candidates: Annotated[float, Field(gt=0, le=1)] = 0.5  # the share of a region that competes to be parent


@dataclass(frozen=True)
class GrowOptions(Checked):
    """The options of `grow`."""

    seedlings: Count = 4  # architectures of one block, before any is grown further
    beam: Count = 4  # the best architectures that share the next steps
    candidates: Count = 30  # extensions that the guider chooses from


OPTIONS: dict[str, type] = {
    JOINT: JointOptions,
    EVOLUTION: EvolutionOptions,
    "random": NoOptions,
    "rl": ReinforceOptions,
    "lanas": TreeOptions,
    "lanas_plus": TreePlusOptions,
    "grow": GrowOptions,
}


def with_defaults(searcher: Mapping[str, Any], options: type | None = None) -> dict[str, Any]:
    """Check a `searcher` group, and return it with the default of each option that it leaves out.

    A run from before an option existed then equals one that leaves the option alone. The group of a user's
    own searcher is returned as it is, unless the class of its `options` is given.

    >>> with_defaults({"kind": "grow", "beam": 2})
    {'kind': 'grow', 'seedlings': 4, 'beam': 2, 'candidates': 30}
    """
    given = dict(searcher)
    kind = str(given.pop("kind", ""))
    if kind == JOINT:
        return _joint_with_defaults(given)
    options = options or OPTIONS.get(kind)
    if not options:
        return dict(searcher)
    return {"kind": kind, **plain(parse(options, given, "searcher"))}


def options_of(searcher: Mapping[str, Any], options: type) -> dict[str, Any]:
    """Return those keys of a `searcher` group that belong to one dataclass of `options`."""
    return {field.name: searcher[field.name] for field in fields(options) if field.name in searcher}


def _joint_with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Return the default search's group, with any keys for the searchers that take part in it.

    An option of `evo` that no other searcher claims makes `evo` take part, since it would do nothing else.
    """
    joint = parse(JointOptions, options_of(given, JointOptions), "searcher")
    if JOINT in joint.searchers:
        raise UserError(
            "searcher.searchers lists those that take part in `joint`, so it cannot have `joint`."
        )
    group = {"kind": JOINT, **plain(joint)}
    further = {key: value for key, value in given.items() if key not in group}
    if all(name in OPTIONS for name in joint.searchers):  # only a user's own class knows its options
        claimed = {key for name in joint.searchers for key in options_of(further, OPTIONS[name])}
        unclaimed = {key: value for key, value in further.items() if key not in claimed}
        if unclaimed:
            parse(EvolutionOptions, unclaimed, "searcher")
            group["searchers"].append(EVOLUTION)
    return group | further
