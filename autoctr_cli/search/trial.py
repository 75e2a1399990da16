"""A trial and its record: the vocabulary of the loop, the proposers and the journal."""

from dataclasses import dataclass, field
from typing import Any, Literal

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate

StageName = Literal[
    "tune",  # a recipe, before any architecture is searched
    "initial",  # an architecture of the portfolio, or of a random initial sample
    "search",  # an architecture that a move or a searcher proposed
    "refine",  # a recipe, on an architecture that was searched
    "reseed",  # an earlier network on a fresh seed
    "promote",  # an earlier network on all the rows, with whole embedding tables
    "trees",
    "linear",
    # The trials of the following stages belong to no search, and are not journalled.
    "final",
    "student",
    "baseline",
    "refit",
    "study",
]

TRIALS_FILE = "trials.jsonl"
MEMBERS_FILE = "members.jsonl"
JOURNAL_FILES: dict[StageName, str] = {
    "tune": "recipes.jsonl",
    "initial": TRIALS_FILE,
    "search": TRIALS_FILE,
    "refine": "recipes.jsonl",
    "reseed": "reseeds.jsonl",
    "promote": MEMBERS_FILE,
    "trees": MEMBERS_FILE,
    "linear": MEMBERS_FILE,
}

# Values of `Trial.move` that several modules look for. The others are the names in `searcher.moves`.
PORTFOLIO = "portfolio"
SELECTED_FEATURES = "screened"
RECIPE = "recipe"
SEED = "seed"
PROMOTE = "promote"


@dataclass(frozen=True)
class Trial:
    """One training of a network, of boosted trees, of a linear model or of a baseline.

    Attributes:
        id: Its number within its `series`.
        stage: What it is for. In a search, this decides which journal file it goes to.
        architecture: The blocks and the features. Trees and linear models take only the features.
        recipe: The hyperparameters of a network's training.
        seed: The seed of the training.
        thresholds: The pruning thresholds: the highest validation logloss that passes each rung of halving.
            None lets any logloss pass.
        kind: "network", "trees" or "linear", or the name of a baseline.
        move: What kind of change made it, such as "portfolio", "block" or "seed".
        parent: The `name` of the trial that it changes, or the number of its design in the portfolio.
        options: The hyperparameters of trees or of a linear model.
        label: The position of the one label that trees or a linear model learn from multi-label data.

    >>> from autoctr_cli.nn.space.named import deepfm
    >>> Trial(3, "search", deepfm(2, 64), Recipe(), seed=0, move="block", parent="initial-1").name
    'search-3'
    """

    id: int
    stage: StageName
    architecture: Architecture
    recipe: Recipe
    seed: int
    thresholds: tuple[float | None, ...] = ()
    kind: str = NETWORK
    move: str | None = None
    parent: str | None = None
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    label: int | None = None

    @classmethod
    def of_network(cls, stage: StageName, candidate: Candidate, **attributes: Any) -> "Trial":
        """Return a trial of a network. `RunState.numbered` gives it an id and a seed."""
        return cls(0, stage, candidate.architecture, candidate.recipe, 0, **attributes)

    @classmethod
    def of_kind(cls, stage: StageName, kind: str, features: FeatureSet, **attributes: Any) -> "Trial":
        """Return a trial that has no blocks. `RunState.numbered` gives it an id and a seed."""
        return cls(0, stage, Architecture((), features=features), Recipe(), 0, kind=kind, **attributes)

    @property
    def name(self) -> str:
        """The name by which blends, children and the member library refer to this trial."""
        return f"{self.stage}-{self.id}"

    @property
    def candidate(self) -> Candidate:
        """The architecture and the recipe."""
        return Candidate(self.architecture, self.recipe)

    @property
    def features(self) -> FeatureSet:
        """The derived features that the trial reads."""
        return self.architecture.features

    @property
    def series(self) -> str:
        """The sequence in which its id counts from 0: its journal file, or outside a search its stage."""
        return JOURNAL_FILES.get(self.stage, self.stage)

    @property
    def is_new_architecture(self) -> bool:
        """Whether it is one of the trials that `budget.trials` counts."""
        return self.series == TRIALS_FILE

    @property
    def is_searched_network(self) -> bool:
        """Whether it is a network at a search's own fidelity, and so belongs on the leaderboard."""
        return self.stage in JOURNAL_FILES and self.series != MEMBERS_FILE

    @property
    def short_name(self) -> str:
        """The name for `final-fit trial=`: an architecture trial's id, or a recipe trial's after an `r`."""
        return str(self.id) if self.is_new_architecture else f"r{self.id}"


@dataclass(frozen=True)
class Record:
    """A trial that has ended, which is one line of a search's journal.

    Only a search that keeps its trials as members fills in the last three attributes. Their loglosses are
    taken on the held-out rows with the best intercept, so they are not the same as `outcome.valid_logloss`.

    Attributes:
        trial: What was trained.
        outcome: What it scored, or why it failed.
        elapsed: The run's seconds when it ended, summed over all the run's resumptions.
        held_out_logloss: Its own logloss, or None if it failed or was pruned.
        blend: The weight of each trial, by name, in the best blend after this one.
        blend_logloss: The logloss of that blend.
    """

    trial: Trial
    outcome: Outcome
    elapsed: float
    held_out_logloss: float | None = None
    blend: dict[str, float] = field(default_factory=dict)
    blend_logloss: float | None = None
