"""A hand-designed network, tuned and trained as a searched one is."""

import functools
import time

from autoctr_cli.evaluation.baselines import Baseline, assess
from autoctr_cli.search.recipe_tuning import tune_recipe
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.limits import Limits
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.loop import predict_logits
from autoctr_cli.training.recipe_space import RecipeSpace


def designed_network(
    architecture: Architecture, recipes: RecipeSpace, bench: Workbench, seed: int, seconds: float
) -> Baseline:
    splits, first = bench.store.summary.splits, recipes.portfolio(bench.train_rows)[0]
    scoring = bench.nominal_seconds(architecture, first, splits["valid"].rows + splits["test"].rows) / 2
    seconds = max(0.9 * seconds - scoring, seconds / 2)
    deadline = time.monotonic() + seconds
    # A large log is tuned on a subsample, and half of the time is kept for training on all of it.
    large = bench.nominal_seconds(architecture, first) > seconds / 4 and bench.train_rows > 50_000
    tuned = tune_recipe(bench, architecture, recipes, Limits(), seed, seconds * (0.4 if large else 0.9))
    trained = tuned.trained or bench.train(architecture, tuned.recipe, seed, deadline - time.monotonic())
    note = f"the best of {tuned.trials} recipes" if tuned.trials else "the given recipe"
    if trained.shortened:
        note += f", cut to {trained.rows_seen / bench.train_rows:.2g} epochs for lack of time"
    view = bench.data(tuned.recipe, architecture.drop).view
    predict = functools.partial(predict_logits, trained.network, view, bench.hardware)
    return assess(bench.store, predict, trained.network.plan.cost.macs, note)
