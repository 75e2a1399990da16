"""The LightGBM peer, with native categorical features. It tries a few settings while time is left."""

import math
import time
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from peers.frames import Task

PACKAGES = ("lightgbm",)  # whose versions are recorded
_PATIENCE = 50  # rounds without a better validation logloss, after which a fit stops
_SCORING_SHARE = 0.05  # the share of the time budget that is kept for scoring the test rows
_SETTINGS: tuple[dict[str, Any], ...] = (
    {"num_leaves": 63, "feature_fraction": 0.8},
    {"num_leaves": 15, "feature_fraction": 0.5, "cat_smooth": 50, "cat_l2": 50},
    {"num_leaves": 255, "feature_fraction": 0.8, "cat_smooth": 1, "min_data_per_group": 10},
    {"num_leaves": 63, "feature_fraction": 0.3, "cat_smooth": 50, "cat_l2": 50},
)


class _Fit(NamedTuple):
    """A trained booster, and its best round on the validation rows."""

    loss: float  # the validation logloss of that round
    trees: int  # the number of trees up to that round
    booster: lightgbm.Booster
    cut_short: bool  # whether the time ran out before early stopping


def predict(task: Task) -> tuple[np.ndarray, str]:
    """Return the probabilities [test rows] of the setting that validates best, and a note on that setting."""
    end = task.deadline - _SCORING_SHARE * task.seconds
    fits = []
    for settings in _SETTINGS:
        fits.append(_fit(task, settings, end))
        if time.time() > end:
            break
    best = min(fits, key=lambda fit: fit.loss)
    scores = best.booster.predict(task.test, num_iteration=best.trees, num_threads=task.cores)
    note = f"{best.trees} trees, setting {fits.index(best) + 1} of {len(fits)} tried"
    if best.cut_short:
        note += ", stopped by the time limit"
    return np.asarray(scores), note


def _fit(task: Task, settings: dict[str, Any], end: float) -> _Fit:
    """Add trees until the validation logloss stops improving, or until the Unix time `end`."""
    fixed = {"objective": "binary", "learning_rate": 0.05, "seed": task.seed, "num_threads": task.cores}
    params = fixed | settings | {"verbosity": -1}
    train = lightgbm.Dataset(task.train, task.train_labels, params=params)
    booster = lightgbm.Booster(params, train)
    booster.add_valid(train.create_valid(task.valid, task.valid_labels), "valid")

    best_loss = math.inf
    best_round = 0
    rounds = 0
    while rounds < best_round + _PATIENCE:
        booster.update()
        rounds += 1
        loss = booster.eval_valid()[0][2]  # the value of the only metric
        if loss < best_loss:
            best_loss = loss
            best_round = rounds
        if time.time() > end:
            break
    return _Fit(best_loss, best_round, booster, cut_short=rounds < best_round + _PATIENCE)
