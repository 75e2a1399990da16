"""Tune the recipe of one given architecture, in one process."""

import time
from dataclasses import dataclass, replace

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.search.starts import affordable_rows, fewer_epochs
from autoctr_cli.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.limits import Limits
from autoctr_cli.training.data import Fidelity, Workbench
from autoctr_cli.training.loop import Diverged, Trained
from autoctr_cli.training.recipe_space import RecipeSpace, carry_over

_MAX_TRIALS = 16
_MIN_TRIALS = 4  # no trial may take more than this part of the time


@dataclass(frozen=True)
class Tuned:
    recipe: Recipe  # for all the training rows
    trials: int
    trained: Trained | None  # its best network, if that saw all the training rows


def tune_recipe(
    full: Workbench,
    architecture: Architecture,
    recipes: RecipeSpace,
    limits: Limits,
    seed: int,
    seconds: float,
) -> Tuned:
    deadline, cap = time.monotonic() + seconds, seconds / _MIN_TRIALS
    first = recipes.portfolio(full.train_rows)[0]
    if not recipes.free:
        return Tuned(first, 0, None)
    bench = replace(full, fidelity=Fidelity(affordable_rows(full, architecture, first, cap), seed=seed))

    def allowed(recipe: Recipe) -> bool:
        return limits.allow(bench.plan(architecture, recipe).cost)

    portfolio = (next(filter(allowed, recipes.lighter(r)), r) for r in recipes.portfolio(bench.train_rows))
    starts = [fewer_epochs(bench, architecture, recipe, recipes, cap) for recipe in portfolio]
    tried: list[RecipeResult] = []
    best: tuple[float, Recipe, Trained] | None = None

    def affordable(recipe: Recipe) -> bool:
        left = deadline - time.monotonic()
        return allowed(recipe) and (
            not best or bench.nominal_seconds(architecture, recipe) <= min(left, 1.5 * cap)
        )

    while len(tried) < _MAX_TRIALS and (
        recipe := propose_recipe(recipes, starts, tried, (), affordable, stream(seed, "tune", len(tried)))
    ):
        try:
            trained = bench.train(
                architecture, recipe, derive_seed(seed, len(tried)), deadline - time.monotonic()
            )
        except Diverged:
            tried.append(RecipeResult(recipe, None))
            continue
        loss = bench.data(recipe).valid.logloss(trained.valid_logits)
        tried.append(RecipeResult(recipe, loss))
        if not best or loss < best[0]:
            best = loss, recipe, trained
    if not best:
        raise RunError("no recipe trained it without diverging")
    recipe = recipes.enforce(carry_over(best[1], bench.train_rows, full.train_rows))
    return Tuned(recipe, len(tried), best[2] if bench.train_rows == full.train_rows else None)
