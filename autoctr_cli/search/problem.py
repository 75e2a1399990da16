"""What a search is asked to do, and what follows from that before its first trial."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import Budget
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.space import Space
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.starts import StartingPoint, find_start


@dataclass(frozen=True)
class SearchProblem:
    """The data, the space, the searcher, the recipes and the constraints of one search."""

    data: TrainingData
    cost_model: CostModel
    space: SpaceSpec
    new_searcher: Callable[[Space], Searcher]
    recipes: RecipeSpace
    limits: Limits
    budget: Budget
    workers: int
    seed: int
    on_cpu: bool = True

    @functools.cached_property
    def shares(self) -> Budget:
        """The budget, without shares for recipes if there is nothing to tune.

        A recipe tuned on warm embeddings would not suit the final fit, which starts cold.
        """
        tunes = self.recipes.free and not self.data.fidelity.warm
        return self.budget if tunes else replace(self.budget, tune=0.0, refine=0.0)

    @functools.cached_property
    def start(self) -> StartingPoint:
        start = find_start(self.data, self.space, self.recipes, self.limits)
        return start.within(self._trial_seconds(), self.data, self.cost_model, self.recipes)

    def space_for(self, recipe: Recipe) -> Space:
        """The architectures that may be trained under `recipe`."""
        space = self.space.space(self.data.features(recipe).columns)
        affordable = functools.partial(self._affordable, recipe)
        allowed, drop = functools.partial(self._within_limits, recipe), self.start.architectures[0].drop
        return replace(space, affordable=affordable, within_limits=allowed, forced_drop=drop)

    def suits(self, architecture: Architecture, recipe: Recipe) -> bool:
        """Without bins, numeric data has no embeddings, and a block that reads them would vanish."""
        columns = self.data.features(recipe).columns.without(architecture.drop)
        whole = architecture.pruned(columns.raw_inputs(architecture.groups)) == architecture
        return whole and self._within_limits(recipe, architecture) and self._affordable(recipe, architecture)

    def _within_limits(self, recipe: Recipe, architecture: Architecture) -> bool:
        return self.limits == Limits() or self.limits.allow(self.data.final_cost(architecture, recipe))

    def _affordable(self, recipe: Recipe, architecture: Architecture) -> bool:
        most = self._most_seconds
        return math.isinf(most) or self.cost_model.seconds(self.data, Candidate(architecture, recipe)) <= most

    @functools.cached_property
    def _most_seconds(self) -> float:
        return max(self._trial_seconds(), 2 * self.cost_model.seconds(self.data, self.start.candidate))

    def _trial_seconds(self) -> float:
        seconds = self.budget.trial_seconds(self.workers, self.data.fidelity.stretch)
        return seconds if self.recipes.free else math.inf
