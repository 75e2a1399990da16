"""CatBoost with its own defaults, until it stops early. It is an extra, and only a worker imports it."""

import importlib.util
import time
from types import SimpleNamespace

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.learners.base import Fitted
from autoctr_cli.learners.fitting import STILL_IMPROVING
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

_MAX_TREES, _PATIENCE = 3000, 50
_CELLS_PER_SECOND = 25_000  # of one thread, until it stops early
_TRAINING_SHARE = 0.85  # after the last tree, it counts its categories over all the rows


def has_catboost() -> bool:
    return importlib.util.find_spec("catboost") is not None


def catboost_seconds(data: TrainingData, hardware: Hardware) -> float:
    encoder = data.store.encoder
    return data.train_rows * (encoder.widths[0] + encoder.slots) / (_CELLS_PER_SECOND * hardware.threads)


def fit_catboost(data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> Fitted:
    import catboost

    from autoctr_cli.learners.catboost import CatBoostMember

    deadline = time.monotonic() + _TRAINING_SHARE * seconds
    booster = catboost.CatBoostClassifier(
        _MAX_TREES,
        learning_rate=0.1,  # its own choice assumes that every iteration is run
        early_stopping_rounds=_PATIENCE,
        random_seed=derive_seed(seed, "catboost"),
        thread_count=hardware.threads,
        allow_writing_files=False,
        logging_level="Silent",
    )
    member = CatBoostMember(booster, data.store.encoder)
    train, valid = (member.pool(rows.take(), rows.clicks, rows.weights) for rows in data.splits())
    clock = SimpleNamespace(after_iteration=lambda _: time.monotonic() < deadline)
    booster.fit(train, eval_set=valid, use_best_model=True, callbacks=[clock])
    grown = len(booster.evals_result_["validation"]["Logloss"])
    if grown >= min(booster.tree_count_ + _PATIENCE // 2, _MAX_TREES):
        return Fitted(member, f"{booster.tree_count_} trees")
    needed = max(catboost_seconds(data, hardware), 3 * seconds)
    return Fitted(member, f"{booster.tree_count_} trees{STILL_IMPROVING}", needed)
