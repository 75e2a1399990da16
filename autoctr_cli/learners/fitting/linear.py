"""The learners of the base rate, and of logistic regression on one-hot ids and binned numbers."""

import copy
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from autoctr_cli.core.metrics import log_odds, logloss
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FittedMember
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.base import (
    STILL_IMPROVING,
    Learner,
    cells_per_row,
    rows_note,
    with_features,
)
from autoctr_cli.learners.linear import LINEAR_FEATURES, LinearMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.view import FeatureView

STRENGTH = "C"  # the option under which a member keeps the inverse of its L2 penalty
_STRENGTHS = 0.01 * 2.0 ** np.arange(14)  # from the strongest penalty to the weakest
_PAST_THE_BEST = 4  # the path of penalties ends at so many times the best C
_MAX_ITERATIONS = 200  # of L-BFGS, for each penalty
_PATH_SHARE = 0.7  # of the time, after which no further penalty is begun
_CELLS_PER_SECOND = 500_000  # that the whole path of penalties gets through
_SECONDS_PER_CELL = 6e-7  # of a typical fit on a reference core, which ends the path early
_MAX_CELLS = 100_000_000  # the sparse matrix is held in memory
_MIN_ROWS = 50_000  # that are used however short the time is


class BaseRateLearner(Learner):
    """The simplest baseline, which predicts the click rate of the training rows for every row."""

    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        features = data.features(LINEAR_FEATURES)
        weights = torch.zeros(features.table_shape[0] + features.dense + 1, dtype=torch.float64)
        weights[-1] = log_odds(data.splits()[0].click_rate)
        return FittedMember(LinearMember(weights, data.store.encoder), "the click rate, for every row")

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        return 0.0


@dataclass(frozen=True)
class LinearLearner(Learner):
    """Logistic regression with an L2 penalty. It takes a subsample if the time is too short for all rows.

    Attributes:
        features: The derived features that it reads.
        label: The position of its label in multi-label data, or None if the data has one label.
        strength: The inverse of the penalty. None chooses it on the validation rows.

    Example::

        fitted = LinearLearner().fit(data, hardware, seed=0, seconds=30)
    """

    features: FeatureSet = field(default_factory=FeatureSet)
    label: int | None = None
    strength: float | None = None

    adapts_to_time = True
    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        hardware.activate()
        data = data.of_label(self.label).with_features(self.features)
        deadline = time.monotonic() + _PATH_SHARE * seconds
        view = data.view(LINEAR_FEATURES)
        cells = view.features.table_field_lookups + view.features.dense - len(data.encoder.numeric)
        max_rows = max(_MIN_ROWS, int(min(_CELLS_PER_SECOND * seconds, _MAX_CELLS)) // cells)
        used = data.subsample(max_rows, seed) if max_rows < data.train_rows else data
        strengths = [self.strength] if self.strength else list(_STRENGTHS)
        with threadpool_limits(hardware.threads):
            best, was_interrupted = _follow_path(used, view, strengths, deadline)
        weights = torch.from_numpy(np.append(best.coef_, best.intercept_))
        member = with_features(LinearMember(weights, data.encoder), used, {STRENGTH: float(best.C)})
        note = f"C={best.C:g}"
        if was_interrupted:
            note += STILL_IMPROVING
        note += rows_note(used.train_rows, data)
        if not was_interrupted and used is data:
            return FittedMember(member, note)
        return FittedMember(member, note, max(data.train_rows * cells / _CELLS_PER_SECOND, 2 * seconds))

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Return a rough estimate, which is the same on every machine."""
        data = data.of_label(self.label).with_features(self.features)
        return data.train_rows * cells_per_row(data) * _SECONDS_PER_CELL


def _follow_path(
    data: TrainingData, view: FeatureView, strengths: Sequence[float], deadline: float
) -> tuple[LogisticRegression, bool]:
    """Fit under ever weaker penalties, each from the solution before it, until the validation logloss rises.

    Returns:
        The best model, and whether the deadline ended the path while the logloss was still falling.
    """
    train, valid = data.splits()
    train_matrix = _design_matrix(view, train.take())
    valid_matrix = _design_matrix(view, valid.take())
    model = LogisticRegression(max_iter=_MAX_ITERATIONS, warm_start=True)
    best = model
    best_loss = math.inf
    for strength in strengths:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=strength).fit(train_matrix, train.clicks, train.weights)
        loss = logloss(valid.clicks, model.decision_function(valid_matrix), valid.weights)
        if loss < best_loss:
            best = copy.deepcopy(model)
            best_loss = loss
        if strength >= min(_PAST_THE_BEST * best.C, strengths[-1]):
            break
        if time.monotonic() > deadline:
            return best, bool(strength == best.C)
    return best, False


def _design_matrix(view: FeatureView, encoded: Encoded) -> scipy.sparse.csr_matrix:
    """Return [rows, ids + numbers]: a one-hot column for each id and each bin, and then the numbers."""
    fields = view.features.table_field_lookups
    ids = view.batch(encoded).ids[:, :fields].numpy()
    row_starts = np.arange(0, ids.size + 1, fields)
    shape = (len(ids), view.features.table_shape[0])
    one_hot = scipy.sparse.csr_matrix((np.ones(ids.size), ids.ravel(), row_starts), shape)
    return scipy.sparse.hstack([one_hot, scipy.sparse.csr_matrix(encoded.dense)], "csr")
