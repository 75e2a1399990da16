"""LightGBM with native categoricals, tuned on validation rows by local search."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.members.base import Fitted
from autoctr_cli.members.fitting import rows_note
from autoctr_cli.members.trees import TreeMember, tree_columns
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.view import FeatureView
from autoctr_cli.training.data import TrainingData

_GRID: dict[str, tuple[float, ...]] = {
    "num_leaves": (3, 7, 15, 31, 63, 127, 255, 511),
    "learning_rate": (0.02, 0.05, 0.1, 0.2),
    "min_data_in_leaf": (2, 5, 20, 50, 200),
    "feature_fraction": (0.2, 0.35, 0.5, 0.8, 1.0),
    "lambda_l2": (0, 1, 10, 100),
    "cat_smooth": (1, 3, 10, 30, 100),
    "cat_l2": (1, 10, 100),
    "min_data_per_group": (5, 20, 100),
    "max_cat_threshold": (4, 16, 32, 128),
    "rare_below": (2, 10, 50, 200),
}
# In the order of _GRID: small trees for weak signal, large ones for strong interactions, the defaults.
_STARTS = (
    (7, 0.05, 50, 0.35, 10, 30, 10, 100, 16, 50),
    (255, 0.1, 5, 0.8, 1, 1, 1, 5, 32, 2),
    (31, 0.1, 20, 1.0, 0, 10, 10, 100, 32, 10),
)
_MAX_FITS, _MAX_TREES, _PATIENCE = 30, 3000, 30
_CELLS_PER_SECOND = 150_000
_MAX_CELLS = 200_000_000

Settings = dict[str, Any]


class _Fit(NamedTuple):
    """The trees of one set of settings."""

    loss: float
    booster: lightgbm.Booster
    cut_short: bool


def fit_trees(data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> Fitted:
    hardware.activate()
    encoder = data.store.encoder
    columns = len(encoder.numeric) + encoder.slots
    most = max(50_000, int(min(_CELLS_PER_SECOND * seconds, _MAX_CELLS)) // columns)
    train, valid = data.subsample(most, seed).splits()
    # Walking the trees for the held-out rows has to fit into the time as well.
    held_out = data.held_out_rows / len(train)
    deadline = time.monotonic() + 0.95 * seconds / (1 + 0.5 * held_out)
    span = deadline - time.monotonic()
    best: _Fit | None = None
    leader: Settings = {}
    for fits, settings in enumerate(_proposals(leader, stream(seed, "lightgbm")), 1):
        # No starting point may use up the time of the others.
        until = min(deadline, time.monotonic() + span / 4) if fits <= len(_STARTS) else deadline
        params = settings | {"seed": derive_seed(seed, "lightgbm", fits), "num_threads": hardware.threads}
        fit = _fit(data.view(Recipe(rare_below=params.pop("rare_below"))), params, train, valid, until)
        if best is None or fit.loss < best.loss:
            best = fit
            leader.update(settings)
        if fits == _MAX_FITS or time.monotonic() > deadline:
            break
    assert best is not None
    booster = best.booster
    note = f"{booster.num_trees()} trees of {leader['num_leaves']} leaves, the best of {fits} fits"
    note += ", still improving when its time ran out" if best.cut_short else ""
    member = TreeMember(booster, leader["rare_below"], encoder)
    return Fitted(member, note + rows_note(len(train), data), best.cut_short)


def _proposals(best: Settings, rng: np.random.Generator) -> Iterator[Settings]:
    """The starting points, and then neighbours of `best`, which the caller keeps up to date."""
    yield from (dict(zip(_GRID, start, strict=True)) for start in _STARTS)
    while True:
        settings = dict(best)
        for name in rng.choice(list(_GRID), 3, replace=False).tolist():
            at = _GRID[name].index(best[name])
            moves = [i for i in (at - 1, at + 1) if 0 <= i < len(_GRID[name])]
            settings[name] = _GRID[name][rng.choice(moves)]
        yield settings


def _fit(view: FeatureView, params: Settings, train: Rows, valid: Rows, deadline: float) -> _Fit:
    params |= {"objective": "binary", "verbosity": -1}
    params |= {"deterministic": True, "force_col_wise": True, "feature_pre_filter": False}
    columns, held_out = (tree_columns(view, rows.take()).numpy() for rows in (train, valid))
    ids = list(range(view.features.lookups))
    data = lightgbm.Dataset(
        columns, train.labels, weight=train.weights, categorical_feature=ids, params=params
    )
    booster = lightgbm.Booster(params, data)
    booster.add_valid(data.create_valid(held_out, valid.labels, valid.weights, params=params), "valid")
    best_loss, best_trees = math.inf, 0
    for trees in range(1, _MAX_TREES + 1):
        booster.update()
        if (loss := booster.eval_valid()[0][2]) < best_loss:
            best_loss, best_trees = loss, trees
        if trees >= best_trees + _PATIENCE or time.monotonic() > deadline:
            break
    kept = lightgbm.Booster(model_str=booster.model_to_string(best_trees))
    return _Fit(best_loss, kept, cut_short=trees < min(best_trees + _PATIENCE // 2, _MAX_TREES))
