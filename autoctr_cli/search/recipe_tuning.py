"""Tune the recipe of one given architecture, in one process."""

import time
from dataclasses import dataclass

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.learners.base import Fitted
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.network import as_fitted
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.candidate import train_candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Diverged, Trained
from autoctr_cli.nn.training.recipe_space import RecipeSpace, carry_over
from autoctr_cli.search.fidelity import affordable_rows
from autoctr_cli.search.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.search.starts import StartingPoint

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


def fit_tuned_network(
    architecture: Architecture,
    recipes: RecipeSpace,
    cost_model: CostModel,
    data: TrainingData,
    hardware: Hardware,
    seed: int,
    seconds: float,
) -> Fitted:
    """A hand-designed network, tuned and trained as a searched one is."""
    first = Candidate(architecture, recipes.portfolio(data.train_rows)[0])
    scoring = cost_model.seconds(data, first, data.held_out_rows) / 2
    seconds = max(0.9 * seconds - scoring, seconds / 2)
    deadline = time.monotonic() + seconds
    # A large log is tuned on a subsample, and half of the time is kept for training on all of it.
    share = 0.4 if cost_model.seconds(data, first) > seconds / 4 and data.train_rows > 50_000 else 0.9
    tuned = tune_recipe(architecture, recipes, Limits(), cost_model, data, hardware, seed, share * seconds)
    candidate = Candidate(architecture, tuned.recipe)
    trained = tuned.trained or train_candidate(candidate, data, hardware, seed, deadline - time.monotonic())
    fitted = as_fitted(candidate, trained, data)
    note = f"the best of {tuned.trials} recipes" if tuned.trials else "the given recipe"
    needed = fitted.seconds_needed and max(2 * fitted.seconds_needed, 1.5 * seconds)  # tuning takes its share
    return Fitted(fitted.member, note + fitted.note, needed)  # its logits may be those of a subsample
