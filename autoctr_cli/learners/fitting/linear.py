"""The base rate, and logistic regression on one-hot ids and binned numbers."""

import copy
import math
import time
import warnings

import numpy as np
import scipy.sparse
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from autoctr_cli.core.metrics import log_odds, logloss
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.learners.base import Fitted
from autoctr_cli.learners.fitting import STILL_IMPROVING, rows_note, with_features
from autoctr_cli.learners.linear import LINEAR_FEATURES, LinearMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

STRENGTH = "C"
_STRENGTHS = 0.01 * 2.0 ** np.arange(14)  # C, from the strongest penalty to the weakest
_CELLS_PER_SECOND = 500_000  # what the whole path of penalties gets through
_MAX_CELLS = 100_000_000


def fit_base_rate(data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> Fitted:
    features = data.features(LINEAR_FEATURES)
    weights = torch.zeros(features.table_shape[0] + features.dense + 1, dtype=torch.float64)
    weights[-1] = log_odds(data.splits()[0].click_rate)
    return Fitted(LinearMember(weights, data.store.encoder), "the click rate, for every row")


def fit_logistic(
    data: TrainingData, hardware: Hardware, seed: int, seconds: float, given: float | None = None
) -> Fitted:
    """Along a path of penalties, unless one is `given`."""
    hardware.activate()
    deadline, threads = time.monotonic() + 0.7 * seconds, hardware.threads
    view = data.view(LINEAR_FEATURES)
    fields, columns = view.features.own_lookups, view.features.table_shape[0]
    cells = fields + view.features.dense - len(data.encoder.numeric)

    def matrix(encoded: Encoded) -> scipy.sparse.csr_matrix:
        ids = view.batch(encoded).ids[:, :fields].numpy()
        starts = np.arange(0, ids.size + 1, fields)
        one_hot = scipy.sparse.csr_matrix((np.ones(ids.size), ids.ravel(), starts), (len(ids), columns))
        return scipy.sparse.hstack([one_hot, scipy.sparse.csr_matrix(encoded.dense)], "csr")

    most = max(50_000, int(min(_CELLS_PER_SECOND * seconds, _MAX_CELLS)) // cells)
    used = data.subsample(most, seed) if most < data.train_rows else data
    train, valid = used.splits()
    train_matrix, valid_matrix = (matrix(rows.take()) for rows in (train, valid))
    model = LogisticRegression(max_iter=200, warm_start=True)
    best_loss, best = math.inf, model
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(threads):
        for strength in [given] if given else _STRENGTHS:
            model.set_params(C=strength).fit(train_matrix, train.clicks, train.weights)
            loss = logloss(valid.clicks, model.decision_function(valid_matrix), valid.weights)
            if loss < best_loss:
                best_loss, best = loss, copy.deepcopy(model)
            if (ended := strength >= min(4 * best.C, _STRENGTHS[-1])) or time.monotonic() > deadline:
                break
    weights = torch.from_numpy(np.append(best.coef_, best.intercept_))
    member = with_features(LinearMember(weights, data.encoder), used, {STRENGTH: float(best.C)})
    improving = bool(not (ended or given) and strength == best.C)
    note = f"C={best.C:g}{STILL_IMPROVING * improving}{rows_note(used.train_rows, data)}"
    if not improving and used is data:
        return Fitted(member, note)
    return Fitted(member, note, max(data.train_rows * cells / _CELLS_PER_SECOND, 2 * seconds))
