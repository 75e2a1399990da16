"""The base rate, and logistic regression on one-hot ids and binned numbers."""

import copy
import math
import time
import warnings

import numpy as np
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import log_odds
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.evaluation.baselines import Baseline, assess, rows_note
from autoctr_cli.model.view import FeatureView
from autoctr_cli.training.data import Workbench

_STRENGTHS = 0.01 * 2.0 ** np.arange(14)  # C, from the strongest penalty to the weakest
_CELLS_PER_SECOND = 500_000  # what the whole path of penalties gets through
_MAX_CELLS = 100_000_000


def base_rate(bench: Workbench) -> Baseline:
    logit = log_odds(bench.store.rows("train").click_rate)
    return assess(bench.store, lambda rows: np.full(len(rows.ids), logit), 0, "the click rate, for every row")


def logistic_regression(bench: Workbench, seed: int, seconds: float) -> Baseline:
    deadline = time.monotonic() + 0.7 * seconds
    view = FeatureView(bench.store.encoder, Recipe(bins=16))
    fields, columns = view.features.lookups, view.features.table_shape[0]

    def matrix(encoded: Encoded) -> scipy.sparse.csr_matrix:
        ids = view.rows(encoded)
        starts = np.arange(0, ids.size + 1, fields)
        one_hot = scipy.sparse.csr_matrix((np.ones(ids.size), ids.ravel(), starts), (len(ids), columns))
        return scipy.sparse.hstack([one_hot, scipy.sparse.csr_matrix(encoded.dense)], "csr")

    train, valid = bench.sample(
        max(50_000, int(min(_CELLS_PER_SECOND * seconds, _MAX_CELLS)) // fields), seed
    )
    train_matrix, valid_matrix = (matrix(rows.take(np.arange(len(rows)))) for rows in (train, valid))
    model = LogisticRegression(max_iter=200, warm_start=True)
    best_loss, best = math.inf, model
    with (
        threadpool_limits(bench.hardware.threads),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for strength in _STRENGTHS:
            model.set_params(C=strength).fit(train_matrix, train.labels, train.weights)
            loss = valid.logloss(model.decision_function(valid_matrix))
            if loss < best_loss:
                best_loss, best = loss, copy.deepcopy(model)
            if strength >= 4 * best.C or time.monotonic() > deadline:
                break
    note = f"C={best.C:g}{rows_note(len(train), bench.store)}"
    return assess(
        bench.store, lambda rows: best.decision_function(matrix(rows)), fields + view.features.dense, note
    )
