"""The CatBoost peer, with its own target statistics for categories, early stopping and a time limit."""

import time

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, Pool

from peers.frames import Task

PACKAGES = ("catboost",)  # whose versions are recorded
# The share of the time budget that is kept for after the last tree, when CatBoost still has to count its
# categories over all the rows.
_FINISHING_SHARE = 0.1
_MANY_ROWS = 100_000  # above this many training rows, the higher learning rate is used


class _TimeLimit:
    """A CatBoost callback that ends the training at the Unix time `end`."""

    def __init__(self, end: float) -> None:
        self.end = end
        self.reached = False

    def after_iteration(self, info: object) -> bool:
        """Return whether the training should go on."""
        self.reached = time.time() > self.end
        return not self.reached


def predict(task: Task) -> tuple[np.ndarray, str]:
    """Fit CatBoost, and return its probabilities [test rows] and a note on how the training ended."""
    model = CatBoostClassifier(
        iterations=100_000,  # never reached: early stopping or the time limit comes first
        # CatBoost would derive its rate from `iterations`, and so choose one that is far too low.
        learning_rate=0.1 if len(task.train) > _MANY_ROWS else 0.05,
        early_stopping_rounds=100,
        use_best_model=True,
        random_seed=task.seed,
        thread_count=task.cores,
        allow_writing_files=False,
        verbose=100,
    )
    limit = _TimeLimit(task.deadline - _FINISHING_SHARE * task.seconds)
    train = _pool(task, task.train, task.train_labels)
    valid = _pool(task, task.valid, task.valid_labels)
    model.fit(train, eval_set=valid, callbacks=[limit])
    scores = model.predict_proba(_pool(task, task.test), thread_count=task.cores)[:, 1]
    note = f"{model.tree_count_} trees"
    if limit.reached:
        note += ", stopped by the time limit"
    return scores, note


def _pool(task: Task, rows: pd.DataFrame, labels: np.ndarray | None = None) -> Pool:
    """Return one of the task's splits as CatBoost's data set."""
    # CatBoost refuses a missing category, so it gets the integer codes, in which that is -1.
    codes = {name: rows[name].cat.codes for name in task.categorical}
    return Pool(rows.assign(**codes), labels, cat_features=task.categorical, thread_count=task.cores)
