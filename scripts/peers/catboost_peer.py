"""CatBoost with its own statistics for the categories, stopped by the validation rows or the time."""

import time

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, Pool

from peers.frames import Task

PACKAGES = ("catboost",)
_FINISHING_SHARE = 0.1  # after the last tree, it still has to count its categories over all the rows
_MANY_ROWS = 100_000


class _TimeLimit:
    """A callback that ends the training at a Unix time."""

    def __init__(self, end: float) -> None:
        self.end, self.reached = end, False

    def after_iteration(self, info: object) -> bool:
        self.reached = time.time() > self.end
        return not self.reached


def predict(task: Task) -> tuple[np.ndarray, str]:
    def pool(rows: pd.DataFrame, labels: np.ndarray | None = None) -> Pool:
        codes = {name: rows[name].cat.codes for name in task.categorical}  # it refuses a missing category
        return Pool(rows.assign(**codes), labels, cat_features=task.categorical, thread_count=task.cores)

    model = CatBoostClassifier(
        iterations=100_000,
        learning_rate=0.1 if len(task.train) > _MANY_ROWS else 0.05,  # its own choice assumes every iteration
        early_stopping_rounds=100,
        use_best_model=True,
        random_seed=task.seed,
        thread_count=task.cores,
        allow_writing_files=False,
        verbose=100,
    )
    limit = _TimeLimit(task.deadline - _FINISHING_SHARE * task.seconds)
    train, valid = pool(task.train, task.train_labels), pool(task.valid, task.valid_labels)
    model.fit(train, eval_set=valid, callbacks=[limit])
    scores = model.predict_proba(pool(task.test), thread_count=task.cores)[:, 1]
    return scores, f"{model.tree_count_} trees" + ", stopped by the time limit" * limit.reached
