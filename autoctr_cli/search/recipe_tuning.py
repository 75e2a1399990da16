"""Tune the recipe of one given architecture, in one process."""

import time
from dataclasses import dataclass

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.search.fidelity import affordable_rows
from autoctr_cli.search.starts import StartingPoint
from autoctr_cli.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.candidate import train_candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.loop import Diverged, Trained
from autoctr_cli.training.recipe_space import RecipeSpace, carry_over

_MAX_TRIALS = 16
_MIN_TRIALS = 4  # no trial may take more than this part of the time


@dataclass(frozen=True)
class TunedRecipe:
    """The best recipe that tuning found."""

    recipe: Recipe  # for all the training rows
    trials: int
    trained: Trained | None  # its best network, if that saw all the training rows


def tune_recipe(
    architecture: Architecture,
    recipes: RecipeSpace,
    limits: Limits,
    cost_model: CostModel,
    whole: TrainingData,
    hardware: Hardware,
    seed: int,
    seconds: float,
) -> TunedRecipe:
    deadline, cap = time.monotonic() + seconds, seconds / _MIN_TRIALS
    first = recipes.portfolio(whole.train_rows)[0]
    if not recipes.free:
        return TunedRecipe(first, 0, None)
    data = whole.subsample(affordable_rows(whole, cost_model, Candidate(architecture, first), cap), seed)

    def allowed(recipe: Recipe) -> bool:
        return limits.allow(data.plan(architecture, recipe).cost)

    def affordable(recipe: Recipe) -> bool:
        needed = cost_model.seconds(data, Candidate(architecture, recipe))
        return allowed(recipe) and (not best or needed <= min(deadline - time.monotonic(), 1.5 * cap))

    portfolio = [next(filter(allowed, recipes.lighter(r)), r) for r in recipes.portfolio(data.train_rows)]
    starts = StartingPoint([architecture], portfolio).within(cap, data, cost_model, recipes).recipes
    tried: list[RecipeResult] = []
    best: tuple[Recipe, Trained] | None = None
    while len(tried) < _MAX_TRIALS and (
        recipe := propose_recipe(recipes, starts, tried, (), affordable, stream(seed, "tune", len(tried)))
    ):
        candidate, left = Candidate(architecture, recipe), deadline - time.monotonic()
        try:
            trained = train_candidate(candidate, data, hardware, derive_seed(seed, len(tried)), left)
        except Diverged:
            tried.append(RecipeResult(recipe, None))
            continue
        tried.append(RecipeResult(recipe, trained.best.loss))
        if not best or trained.best.loss < best[1].best.loss:
            best = recipe, trained
    if not best:
        raise RunError("no recipe trained it without diverging")
    recipe = recipes.enforce(carry_over(best[0], data.train_rows, whole.train_rows))
    return TunedRecipe(recipe, len(tried), best[1] if data.train_rows == whole.train_rows else None)
