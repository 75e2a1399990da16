"""What a joint search is asked to do, and how large its trials may be."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.search import Budget
from autoctr_cli.config.searchers import JointOptions
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.space.named import product_network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.fidelity import affordable_rows
from autoctr_cli.search.joint.portfolio import Design, load_portfolio, with_sharing
from autoctr_cli.search.joint_journal import PROMOTE, JointTrial

_FEW_CLICKS = 2000  # among the validation rows, below which they cannot tell good members apart
_FOLDED_COST = 4.0  # times that of one training
_DERIVING_SECONDS, _DERIVING_SHARE, _MAX_WIDENINGS = 2e-6, 0.08, 3  # for each row and key, and of the time
_FURTHER_KEYS = 4


@dataclass(frozen=True)
class JointProblem:
    """The data, the space, the recipes and the constraints of one search."""

    data: TrainingData  # with the fidelity of the networks' trials
    folded: bool
    cost_model: CostModel
    space: SpaceSpec
    recipes: RecipeSpace
    options: JointOptions
    limits: Limits
    budget: Budget
    workers: int
    seed: int
    derives: bool  # whether it may add features
    own_keys: bool  # whether the user has chosen the memory's keys
    size: int  # the most networks of the model
    families: Sequence[type[BaseFeature]] = ()  # that it may use
    design: MemoryDesign | None = None  # of the memory that selected features would join

    @functools.cached_property
    def designs(self) -> list[Design]:
        found = [each for each in load_portfolio(self.options.portfolio) if each.kind in self.options.members]
        return with_sharing(found) if len(self.labels) > 1 else found

    @property
    def labels(self) -> list[int | None]:
        """Those that trees and linear models are for."""
        return self.data.store.encoder.member_labels

    @property
    def whole(self) -> TrainingData:
        return replace(self.data, fidelity=Fidelity())

    @property
    def sampled(self) -> bool:
        return self.data.train_rows < self.whole.train_rows

    @property
    def trial_seconds(self) -> float:
        return _trial_seconds(self.budget, self.workers)

    @property
    def other_seconds(self) -> float:
        """Of a trial of trees or of the linear model, which each label needs its own of."""
        return self.trial_seconds / len(self.labels)

    @functools.cached_property
    def first_features(self) -> FeatureSet:
        """All that the memory has, by name, since the search may widen it."""
        return FeatureSet.of_memory(self.data.store.encoder.derived.memory)

    @functools.cached_property
    def widenings(self) -> int:
        """How often there is time to derive the memory again."""
        if not self.derives:
            return 0
        rows = self.whole.train_rows + self.whole.held_out_rows
        seconds = 1 + _DERIVING_SECONDS * rows * (len(self.first_features.keys) + _FURTHER_KEYS)
        return int(min(_DERIVING_SHARE * self.budget.seconds / seconds, _MAX_WIDENINGS))

    def families_to_select(self, selections: int) -> list[type[BaseFeature]]:
        """Return the families that the selector tests, after it has run so many times.

        A live memory's rates are fresher than a member's counts, so they take the place of those while there
        is time to derive the memory again. A user's own families are tested at least once.
        """
        design = self.data.store.encoder.derived.memory
        may_widen = selections < self.widenings
        is_live = bool(design and design.lag and not self.own_keys and may_widen)
        unsuited = KeyCounts if is_live and KeyRates in self.families else KeyRates
        return [
            family
            for family in self.families
            if family is not unsuited and (may_widen or not selections or not issubclass(family, Feature))
        ]

    def seconds(self, trial: JointTrial, data: TrainingData, rows_seen: int | None = None) -> float:
        """By the cost model, so that a seed repeats a run. `data` has all the features."""
        if trial.kind != NETWORK or trial.move == PROMOTE:
            data = replace(data, fidelity=Fidelity())
        if trial.kind == NETWORK:
            once = self.cost_model.seconds(data, trial.candidate, rows_seen)
        else:
            once = trial.design.seconds(data, rows_seen)
        return once * (_FOLDED_COST if self.folded else 1)


def choose_size(
    settings: SearchSettings, data: TrainingData, cost_model: CostModel, recipes: RecipeSpace, workers: int
) -> tuple[Fidelity, bool]:
    """Trials see all the rows unless one epoch would outlast a trial. Then whether they have folds."""
    asked, most = settings.fidelity, _trial_seconds(settings.budget, workers)
    if settings.base or asked.hash_size or asked.warm:
        what = "a base" if settings.base else "hashed or pretrained embeddings"
        raise UserError(
            f"searcher=joint keeps its trials as members, so it cannot have {what}. Use searcher=evo."
        )
    usual = Candidate(product_network(128), recipes.portfolio(data.train_rows)[0])
    rows = asked.rows
    if rows == "auto":
        ample = cost_model.seconds(data, usual, data.train_rows) <= most
        rows = None if ample else affordable_rows(data, cost_model, usual, most)
    _, valid = data.splits()
    folded = (
        (rows or math.inf) >= data.train_rows
        and min(np.bincount(own.clicks).min() for own in valid.each_label(conditional=True)) < _FEW_CLICKS
        and _FOLDED_COST * cost_model.seconds(data, usual) <= most
        and all(
            own.has_both_classes
            for pair in data.folds()
            for x in pair
            for own in x.each_label(conditional=True)
        )
    )
    return Fidelity(rows, None, settings.seed, None, asked.rungs, asked.keep), bool(folded)


def _trial_seconds(budget: Budget, workers: int) -> float:
    return budget.seconds * min(workers / 14, 1 / 5)
