"""The settings of a search or a study: its budget, and the `blocks` and `fidelity` groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, Positive, Share
from autoctr_cli.core.errors import UserError

Strategy = Literal["subsample", "hash", "warm", "halving"]
_Fraction = Annotated[float, Field(gt=0, lt=1)]
MIN_ARCHITECTURES = 5  # that a study needs for a ranking
MIN_HASH_SIZE = 3  # one row for ids, beside those for unknown and missing values
PAPER_HASH_SIZE = 10_000
MLP_UNITS = (32, 64, 128, 256, 512, 1024)  # the paper's choices


@dataclass(frozen=True)
class Budget(Checked):
    """How long a search may take, and how that is shared. `search.schedule` turns it into phases.

    >>> Budget(minutes=2).seconds
    120
    """

    MAX_SHARES: ClassVar[float] = 0.9  # of `tune`, `refine` and `reseed` together; architectures get the rest

    trials: Count = 1500  # the most architectures
    minutes: Positive | None = 60.0  # None for no time limit
    initial: Count = 100  # the most architectures before a searcher's first, or designs before the first move
    # The share of the time for tuning the recipe first. None gives the default search none, and others 0.3.
    tune: Share | None = None
    refine: Share = 0.2  # the share for recipes on the best architecture; 0 also turns off the recipe moves
    reseed: Share = 0.12  # the share for the leaders on fresh seeds; 0 also turns off that move

    def __post_init__(self) -> None:
        if (self.tune or 0.0) + self.refine + self.reseed > self.MAX_SHARES:
            raise UserError(
                f"budget.tune, budget.refine and budget.reseed must add up to {self.MAX_SHARES} or less."
            )

    @property
    def seconds(self) -> float:
        """The time limit, which is infinite if there is none."""
        return math.inf if self.minutes is None else 60 * self.minutes


@dataclass(frozen=True)
class TimeBudget(Checked):
    """The budget of a command that does not search."""

    minutes: Positive | None = None

    @property
    def seconds(self) -> float:
        """The time limit, which is infinite if there is none."""
        return math.inf if self.minutes is None else 60 * self.minutes


def paper_blocks(units: Sequence[int] = MLP_UNITS) -> dict[str, dict[str, Any]]:
    """Return the paper's three block types, with these choices of an MLP's units."""
    return {"mlp": {"units": list(units)}, "fm": {}, "dp": {}}


@dataclass(frozen=True, kw_only=True)
class BlocksSettings(Checked):
    """The `blocks` group. The defaults are the paper's space."""

    name: str = "paper"
    slots: Annotated[int, Field(ge=1, le=16)] = 7  # the most blocks, beside those of a base
    min_blocks: Count = 1
    feature_groups: bool = False  # whether blocks choose among dataset.groups, or else among clusters
    drop_features: bool = False  # whether an architecture may leave out columns and groups
    across_requests: bool = True  # whether the blocks across a request join the types, on a log of requests
    types: Annotated[dict[str, dict[str, Any]], Field(min_length=1)] = field(default_factory=paper_blocks)

    def __post_init__(self) -> None:
        if self.min_blocks > self.slots:
            raise UserError(f"blocks.min_blocks is {self.min_blocks}, but blocks.slots is {self.slots}.")


@dataclass(frozen=True, kw_only=True)
class FidelitySettings(Checked):
    """The `fidelity` group. The defaults are a plain subsample."""

    rows: Annotated[int, Field(ge=50)] | Literal["auto"] | None = "auto"  # None for all training rows
    hash_size: Annotated[int, Field(ge=MIN_HASH_SIZE)] | None = None  # the most embedding rows per column
    warm: bool = False  # whether trials start from pretrained embeddings
    rungs: tuple[_Fraction, ...] = ()  # the shares of its training at which halving may stop a trial
    keep: _Fraction = 0.5  # the share of the trials at a rung that go on
    stretch: Annotated[float, Field(ge=1, le=10)] = 1.0  # how many times longer halving may make a trial

    def __post_init__(self) -> None:
        if list(self.rungs) != sorted(set(self.rungs)):
            raise UserError(f"fidelity.rungs must rise, as in [0.125,0.25,0.5], not {list(self.rungs)}.")


@dataclass(frozen=True)
class StudyOptions(Checked):
    """The `study` keys of a rank-consistency study."""

    architectures: Annotated[int, Field(ge=MIN_ARCHITECTURES, le=2000)] = 30
    repeats: Annotated[int, Field(ge=2, le=20)] = 3  # runs on all the rows, whose mean is the ground truth
    rows: Annotated[tuple[int, ...], Field(min_length=1)] | Literal["auto"] = "auto"  # subsample sizes
    strategies: Annotated[tuple[Strategy, ...], Field(min_length=1)] = ("subsample", "hash", "warm")
    hash_size: Annotated[int, Field(ge=MIN_HASH_SIZE)] | Literal["auto"] = "auto"


HALVING = FidelitySettings(rungs=(0.125, 0.25, 0.5), stretch=3.0)
FIDELITIES = {  # the options of the `fidelity` group, the default first
    "halving": HALVING,
    "subsample": FidelitySettings(),
    "hash": FidelitySettings(hash_size=PAPER_HASH_SIZE),
    "warm": FidelitySettings(hash_size=PAPER_HASH_SIZE, warm=True),
    "full": FidelitySettings(rows=None),
}
STUDY_BLOCKS = BlocksSettings(slots=5, min_blocks=5, types=paper_blocks([128]))
