"""What a search is asked to do, and what follows from that before its first trial."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autoctr_cli.config.commands import ModelSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import Budget
from autoctr_cli.config.searchers import JOINT, JointOptions, options_of
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.log_cells import LogCells
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.space import Space
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.schedule import MAX_WIDENINGS, STARTING_NETWORK_SHARE, Schedule
from autoctr_cli.search.searchers.base import Searcher, find_searcher, read_searcher
from autoctr_cli.search.starts import StartingPoint, find_start
from autoctr_cli.store.arrays import Store

# The time to derive the memory again.
_DERIVING_START_SECONDS = 1.0
_DERIVING_SECONDS_PER_CELL = 1e-6  # for one key of one row
_FURTHER_KEYS = 4  # that a selection typically adds


@dataclass(frozen=True)
class NamedSearcher:
    """A `Searcher` that takes part in a search, under the name that the user gave for it."""

    name: str
    searcher_class: type[Searcher]
    options: Any  # an instance of the class's `Options`

    def build(self, space: Space) -> Searcher:
        """Return a new searcher of this space."""
        return self.searcher_class(space, self.options)


def read_searchers(group: Mapping[str, Any]) -> list[NamedSearcher]:
    """Return the one searcher that a `searcher` group names, or those that join the default search."""
    if group["kind"] != JOINT:
        return [NamedSearcher(group["kind"], *read_searcher(group))]
    unclaimed = group.keys() - {"kind", *vars(JointOptions())}
    searchers = []
    for name in dict.fromkeys(group["searchers"]):
        searcher_class = find_searcher(name, "searcher.searchers")
        given = options_of(group, searcher_class.Options)
        searchers.append(
            NamedSearcher(name, searcher_class, parse(searcher_class.Options, given, "searcher"))
        )
        unclaimed -= given.keys()
    if unclaimed:
        raise UserError(
            f"searcher.{min(unclaimed)} is not an option of `joint` or of one of searcher.searchers."
        )
    return searchers


@dataclass(frozen=True)
class FeatureSearch:
    """What a search may do about derived features. The defaults allow nothing.

    Attributes:
        families: The families of `features.families`.
        design: The design of the memory that selected features would join.
        cells: The log's raw cells, on which features of the memory are tested.
        has_stated_keys: Whether the user chose the memory's keys, which are then left as they are.
        widen: Returns the data with a memory that has all that a feature set names. It derives that memory
            unless the cache has it.
        widens_on_workers: Whether the workers can read the log's files and write to the cache.
    """

    families: Sequence[type[BaseFeature]] = ()
    design: MemoryDesign | None = None
    cells: LogCells | None = None
    has_stated_keys: bool = False
    widen: Callable[[FeatureSet], Store] | None = None
    widens_on_workers: bool = True

    def allows(self, family: str) -> bool:
        """Tell whether the built-in family with this name may be used."""
        return any(allowed.family() == family for allowed in self.families)


@dataclass(frozen=True)
class SearchProblem:
    """The data, the space, the constraints and the schedule of one search.

    Attributes:
        data: The rows, at the fidelity of the networks' trials.
        cost_model: Predicts the seconds of a network's training.
        space: The blocks that may be used, and any base.
        recipes: The hyperparameters that are pinned, and those that may be tuned.
        limits: The most that a network or the blend may cost.
        budget: The most trials, and the keys that switch kinds of trial off.
        schedule: How the time is spent.
        hardware: What the workers train on.
        workers: How many trials run at once.
        seed: Decides all random draws.
        searchers: The one searcher of a search of architectures, or those that join the default search.
        ensemble: The options of the default search. None makes this a search for one architecture.
        size: The most networks in the blend.
        folded: Whether members are also scored on folds of the training rows.
        features: What may be done about derived features.
    """

    data: TrainingData
    cost_model: CostModel
    space: SpaceSpec
    recipes: RecipeSpace
    limits: Limits
    budget: Budget
    schedule: Schedule
    hardware: Hardware
    workers: int
    seed: int
    searchers: Sequence[NamedSearcher] = ()
    ensemble: JointOptions | None = None
    size: int = ModelSettings.ensemble
    folded: bool = False
    features: FeatureSearch = FeatureSearch()

    @property
    def labels(self) -> list[int | None]:
        """The values of `Trial.label` for trees and linear models: each label's position, or only None."""
        return self.data.store.encoder.member_labels

    @property
    def whole(self) -> TrainingData:
        """The data at full fidelity."""
        return replace(self.data, fidelity=Fidelity())

    @property
    def trial_seconds(self) -> float:
        """The length of a usual trial."""
        return self.schedule.allowances.trial

    @functools.cached_property
    def first_features(self) -> FeatureSet:
        """The first trial's features: any base's, the relative ones, and by name all that the memory has.

        Naming those keeps a member to them when the search later widens the memory.
        """
        memory = FeatureSet.of_memory(self.data.store.encoder.derived.memory)
        base = self.space.base.features if self.space.base else FeatureSet()
        features = replace(
            base, keys=base.keys or memory.keys, half_lives=base.half_lives or memory.half_lives
        )
        return (
            features.for_requests(self.data.store.encoder) if self.features.allows("relative") else features
        )

    @functools.cached_property
    def deriving_seconds(self) -> float:
        """The expected time to derive the memory again, with the keys that a selection typically adds."""
        rows = self.whole.train_rows + self.whole.held_out_rows
        cells = rows * (len(self.first_features.keys) + _FURTHER_KEYS)
        return _DERIVING_START_SECONDS + _DERIVING_SECONDS_PER_CELL * cells

    @functools.cached_property
    def widenings(self) -> int:
        """The number of times that there is time to derive the memory again."""
        if not self.features.families:
            return 0
        return int(min(self.schedule.allowances.widening / self.deriving_seconds, MAX_WIDENINGS))

    @functools.cached_property
    def start(self) -> StartingPoint:
        """The first architectures and recipes, within the limits and the time of a trial."""
        start = find_start(self.data, self.space, self.recipes, self.limits)
        return start.within(self._seconds_of_tuned_trial, self.data, self.cost_model, self.recipes)

    def architectures_under(self, recipe: Recipe) -> Space:
        """Return the space of a search of architectures that trains them all under `recipe`."""
        return replace(
            self.space.space(self.data.features(recipe).columns),
            affordable=lambda architecture: self._is_affordable(Candidate(architecture, recipe)),
            within_limits=lambda architecture: self.is_within_limits(
                Candidate(architecture, recipe), self.data
            ),
            forced_drop=self.start.architectures[0].drop,
        )

    def blocks_under(self, candidate: Candidate) -> Space:
        """Return the space of the blocks that could take the place of a candidate's, for its features.

        It drops no columns, since the default search does that by a move of its own.
        """
        columns = self.data.with_features(candidate.architecture.features).features(candidate.recipe).columns
        return replace(self.space, drop_features=False).space(columns)

    def may_tune_to(self, candidate: Candidate) -> bool:
        """Tell whether tuning may try this recipe on this architecture."""
        return self.is_allowed(candidate, self.data) and self._is_affordable(candidate)

    def is_allowed(self, candidate: Candidate, data: TrainingData) -> bool:
        """Tell whether a network meets the limits on `data`, and every block of it has an input there.

        Under a recipe without bins, numeric data has no embeddings, and a block that reads them would vanish.
        """
        architecture, recipe = candidate
        columns = (
            data.with_features(architecture.features).features(recipe).columns.without(architecture.drop)
        )
        has_all_blocks = architecture.pruned(columns.raw_inputs(architecture.groups)) == architecture
        return has_all_blocks and self.is_within_limits(candidate, data)

    def is_within_limits(self, candidate: Candidate, data: TrainingData) -> bool:
        """Tell whether a network meets the user's limits, at the size that it would have in a model."""
        return self.limits == Limits() or self.limits.allow(data.final_cost(*candidate))

    def _is_affordable(self, candidate: Candidate) -> bool:
        most = self._most_seconds
        return math.isinf(most) or self.cost_model.seconds(self.data, candidate) <= most

    @functools.cached_property
    def _most_seconds(self) -> float:
        """A trial's time, or twice the starting network's if that is more, so that there is a choice."""
        starting_seconds = self.cost_model.seconds(self.data, self.start.candidate)
        return max(self._seconds_of_tuned_trial, starting_seconds / STARTING_NETWORK_SHARE)

    @property
    def _seconds_of_tuned_trial(self) -> float:
        """A recipe that the user has pinned, as the paper's is, takes as long as it takes."""
        return self.trial_seconds if self.recipes.free else math.inf


def bare_blocks(space: Space, architecture: Architecture) -> Architecture:
    """Return an architecture's blocks in the canonical form of `space`, without the choices beside them."""
    return space.express(architecture.blocks[architecture.base_size :])


def with_blocks(architecture: Architecture, source: Architecture) -> Architecture:
    """Return the architecture with the blocks of `source`. Every head then reads the default blocks."""
    return replace(architecture, blocks=source.blocks, sharing=architecture.sharing.relinked({}))
