"""What a search is asked to do, and what follows from that before its first trial."""

import functools
import math
from dataclasses import dataclass, replace

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import Budget
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.search.starts import StartingPoint, find_start
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import Candidate
from autoctr_cli.space.spec import SpaceSpec
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace


@dataclass(frozen=True)
class SearchProblem:
    """The data, the space, the recipes and the constraints of one search."""

    data: TrainingData
    cost_model: CostModel
    space: SpaceSpec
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
        return start.within(self._trial_seconds, self.data, self.cost_model, self.recipes)

    def within_limits(self, architecture: Architecture, recipe: Recipe) -> bool:
        return self.limits == Limits() or self.limits.allow(self.data.final_cost(architecture, recipe))

    def affordable(self, architecture: Architecture, recipe: Recipe) -> bool:
        most = self._most_seconds
        return math.isinf(most) or self.cost_model.seconds(self.data, Candidate(architecture, recipe)) <= most

    @property
    def _trial_seconds(self) -> float:
        return (
            self.budget.trial_seconds(self.workers, self.data.fidelity.stretch)
            if self.recipes.free
            else math.inf
        )

    @functools.cached_property
    def _most_seconds(self) -> float:
        return max(self._trial_seconds, 2 * self.cost_model.seconds(self.data, self.start.candidate))
