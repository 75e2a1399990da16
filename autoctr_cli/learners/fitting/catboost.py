"""The learner of the CatBoost baseline. CatBoost is an optional extra, and only a worker imports it."""

import importlib.util
import time
from dataclasses import dataclass
from types import SimpleNamespace

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.learners.base import FittedMember
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.base import STILL_IMPROVING, Learner, cells_per_row
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

_MAX_TREES = 3000
_PATIENCE = 50  # trees without a better validation logloss, after which it stops
_LEARNING_RATE = 0.1  # CatBoost's own choice assumes that all the trees are grown
_CELLS_PER_SECOND = 25_000  # that one thread gets through, up to the early stop
_TRAINING_SHARE = 0.85  # of the time; after the last tree, CatBoost counts its categories over all the rows
_RETRY_FACTOR = 3  # a fit that ran out of time asks for at least so many times as much


def has_catboost() -> bool:
    """Tell whether CatBoost is installed, without importing it."""
    return importlib.util.find_spec("catboost") is not None


@dataclass(frozen=True)
class CatBoostLearner(Learner):
    """CatBoost with its own defaults and early stopping. `threads` is how many it can expect to get."""

    threads: int = 1

    adapts_to_time = True
    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        import catboost

        from autoctr_cli.learners.catboost import CatBoostMember

        deadline = time.monotonic() + _TRAINING_SHARE * seconds
        booster = catboost.CatBoostClassifier(
            _MAX_TREES,
            learning_rate=_LEARNING_RATE,
            early_stopping_rounds=_PATIENCE,
            random_seed=derive_seed(seed, "catboost"),
            thread_count=hardware.threads,
            allow_writing_files=False,
            logging_level="Silent",
        )
        member = CatBoostMember(booster, data.store.encoder)
        train, valid = (member.pool(rows.take(), rows.clicks, rows.weights) for rows in data.splits())
        for pool, rows in zip((train, valid), data.splits(), strict=True):
            if rows.offsets is not None:
                pool.set_baseline(rows.offsets)
        clock = SimpleNamespace(after_iteration=lambda _: time.monotonic() < deadline)
        booster.fit(train, eval_set=valid, use_best_model=True, callbacks=[clock])
        grown = len(booster.evals_result_["validation"]["Logloss"])
        note = f"{booster.tree_count_} trees"
        if grown >= min(booster.tree_count_ + _PATIENCE // 2, _MAX_TREES):
            return FittedMember(member, note)
        seconds_needed = max(self._usual_seconds(data), _RETRY_FACTOR * seconds)
        return FittedMember(member, note + STILL_IMPROVING, seconds_needed, still_improving=True)

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        return self._usual_seconds(data)

    def _usual_seconds(self, data: TrainingData) -> float:
        return data.train_rows * cells_per_row(data) / (_CELLS_PER_SECOND * self.threads)
