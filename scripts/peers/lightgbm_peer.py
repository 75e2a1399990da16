"""LightGBM with native categoricals. While time is left it tries more settings, for validation to judge."""

import math
import time
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from peers.frames import Task

PACKAGES = ("lightgbm",)
_PATIENCE = 50
_SCORING_SHARE = 0.05
_SETTINGS: tuple[dict[str, Any], ...] = (
    {"num_leaves": 63, "feature_fraction": 0.8},
    {"num_leaves": 15, "feature_fraction": 0.5, "cat_smooth": 50, "cat_l2": 50},
    {"num_leaves": 255, "feature_fraction": 0.8, "cat_smooth": 1, "min_data_per_group": 10},
    {"num_leaves": 63, "feature_fraction": 0.3, "cat_smooth": 50, "cat_l2": 50},
)


class _Fit(NamedTuple):
    """A booster, and its best round on the validation rows."""

    loss: float
    trees: int
    booster: lightgbm.Booster
    cut_short: bool


def predict(task: Task) -> tuple[np.ndarray, str]:
    end, fits = task.deadline - _SCORING_SHARE * task.seconds, []
    for settings in _SETTINGS:
        fits.append(_fit(task, settings, end))
        if time.time() > end:
            break
    best = min(fits, key=lambda fit: fit.loss)
    scores = best.booster.predict(task.test, num_iteration=best.trees, num_threads=task.cores)
    note = f"{best.trees} trees, setting {fits.index(best) + 1} of {len(fits)} tried"
    return np.asarray(scores), note + ", stopped by the time limit" * best.cut_short


def _fit(task: Task, settings: dict[str, Any], end: float) -> _Fit:
    fixed = {"objective": "binary", "learning_rate": 0.05, "seed": task.seed, "num_threads": task.cores}
    params = fixed | settings | {"verbosity": -1}
    train = lightgbm.Dataset(task.train, task.train_labels, params=params)
    booster = lightgbm.Booster(params, train)
    booster.add_valid(train.create_valid(task.valid, task.valid_labels), "valid")
    lowest, trees, rounds = math.inf, 0, 0
    while rounds < trees + _PATIENCE:
        booster.update()
        rounds += 1
        if (loss := booster.eval_valid()[0][2]) < lowest:
            lowest, trees = loss, rounds
        if time.time() > end:
            break
    return _Fit(lowest, trees, booster, rounds < trees + _PATIENCE)
