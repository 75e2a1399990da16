"""Choose how much of the data a search's networks train on, so that its trials fit its budget."""

import math
from dataclasses import replace

import numpy as np

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.space.named import product_network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.schedule import STARTING_NETWORK_SHARE, ensemble_trial_seconds, tuned_trial_seconds

FOLDED_COST = 4.0  # of a trial that is also scored on folds, against one that is not
MIN_SUBSAMPLE_ROWS = 50_000  # fewer rank networks too badly
_MAX_ROWS = 1_600_000  # the paper trains on 80% of 2 million rows
_MIN_CLICKS = 1000  # in a subsample
_FEW_CLICKS = 2000  # of a class in the validation rows, below which those cannot tell good members apart
_EPOCHS = 6  # that a subsample is sized for
_USUAL_UNITS = 128  # of the network by which trials are sized
_ROUNDING = 1e-6  # keeps a quotient that should be whole from being rounded down
_PRICED_ROWS = 1_000_000  # enough to make a training's fixed cost negligible


def fidelity_of_ensemble_search(
    settings: SearchSettings, data: TrainingData, cost_model: CostModel, recipes: RecipeSpace, workers: int
) -> tuple[Fidelity, bool]:
    """Return the fidelity of the default search, and whether its members are also scored on folds.

    Its networks see all the rows, unless one epoch would outlast a trial.
    """
    asked = settings.fidelity
    seconds = ensemble_trial_seconds(settings.budget, workers)
    usual = Candidate(product_network(_USUAL_UNITS), recipes.portfolio(data.train_rows)[0])
    rows = asked.rows
    if rows == "auto":
        affords_an_epoch = cost_model.seconds(data, usual, data.train_rows) <= seconds
        rows = None if affords_an_epoch else affordable_rows(data, cost_model, usual, seconds)
    warm = usual.recipe if asked.warm else None
    fidelity = Fidelity(rows, asked.hash_size, settings.seed, warm, asked.rungs, asked.keep)
    is_folded = (
        not is_reduced(replace(data, fidelity=fidelity))
        and _has_few_validation_clicks(data)
        and FOLDED_COST * cost_model.seconds(data, usual) <= seconds
        and _folds_have_both_classes(data)
    )
    return fidelity, is_folded


def fidelity_of_architecture_search(
    settings: SearchSettings, data: TrainingData, cost_model: CostModel, recipes: RecipeSpace, workers: int
) -> Fidelity:
    """Return the fidelity of a search of architectures, at which the starting network takes half a trial.

    Halving stretches a trial, but only until it holds each starting recipe whole, and the subsample's few
    epochs twice over.
    """
    asked = settings.fidelity
    starts = [
        Candidate(product_network(_USUAL_UNITS), recipe) for recipe in recipes.portfolio(data.train_rows)
    ]
    most_rows = _MAX_ROWS if asked.rows == "auto" else asked.rows or math.inf
    rows = int(min(data.train_rows, most_rows))
    whole_recipes = [
        start.recipe.usual_epochs * cost_model.seconds(data, start, rows) + _ROUNDING for start in starts
    ]
    subsample_seconds = rows * _row_seconds(data, cost_model, starts[0])
    ample_seconds = max(subsample_seconds / STARTING_NETWORK_SHARE, *whole_recipes)
    most_stretch = asked.stretch if asked.rungs and recipes.free else 1.0
    stretch = min(max(ample_seconds / tuned_trial_seconds(settings.budget, workers), 1.0), most_stretch)
    seconds = STARTING_NETWORK_SHARE * tuned_trial_seconds(settings.budget, workers, stretch)
    chosen = affordable_rows(data, cost_model, starts[0], seconds) if asked.rows == "auto" else asked.rows
    warm = starts[0].recipe if asked.warm else None
    return Fidelity(chosen, asked.hash_size, settings.seed, warm, asked.rungs, asked.keep, stretch)


def is_reduced(data: TrainingData) -> bool:
    """Tell whether networks train on a subsample, on hashed ids or from pretrained embeddings."""
    is_subsample = data.train_rows < data.store.summary.splits["train"].rows
    return bool(is_subsample or data.fidelity.hash_size or data.fidelity.warm)


def affordable_rows(data: TrainingData, cost_model: CostModel, candidate: Candidate, seconds: float) -> int:
    """Return the size of a subsample that takes `seconds` for a few epochs, but can still rank networks."""
    least = max(MIN_SUBSAMPLE_ROWS, _MIN_CLICKS / data.store.summary.splits["train"].click_rate)
    affordable = seconds / _row_seconds(data, cost_model, candidate) + _ROUNDING
    return int(max(least, min(affordable, _MAX_ROWS)))


def _row_seconds(data: TrainingData, cost_model: CostModel, candidate: Candidate) -> float:
    """Return what one row of a subsample costs, over all its epochs."""
    return _EPOCHS * (cost_model.seconds(data, candidate, _PRICED_ROWS) / _PRICED_ROWS)


def _has_few_validation_clicks(data: TrainingData) -> bool:
    _, valid = data.splits()
    return any(np.bincount(rows.clicks).min() < _FEW_CLICKS for rows in valid.each_label(conditional=True))


def _folds_have_both_classes(data: TrainingData) -> bool:
    parts = (rows for fold in data.folds() for rows in fold)
    return all(rows.has_both_classes for part in parts for rows in part.each_label(conditional=True))
