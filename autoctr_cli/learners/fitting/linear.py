"""The learners of the base rate, and of logistic regression on one-hot ids and binned numbers."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from scipy.optimize import minimize
from scipy.special import expit
from threadpoolctl import threadpool_limits

from autoctr_cli.core.metrics import Weights, intercept_shift, log_odds, logloss, row_losses
from autoctr_cli.features.encoding.rows import Rows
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
_SOLVER_OPTIONS = {"maxiter": 200, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}  # of L-BFGS
_NOTABLE_GAIN = 0.001  # of the logloss; after a penalty that gained less, the next would hardly help
_PATH_SHARE = 0.7  # of the time, after which no further penalty is begun
_CELLS_PER_SECOND = 500_000  # that the whole path of penalties gets through
_SECONDS_PER_CELL = 6e-7  # of a typical fit on a reference core, which ends the path early
_MAX_CELLS = 100_000_000  # the sparse matrix is held in memory
_BASE_RATE_NOTE = "the click rate, for every row"
_MIN_ROWS = 50_000  # that are used however short the time is


class BaseRateLearner(Learner):
    """The simplest baseline, which predicts the click rate of the training rows for every row."""

    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        features = data.features(LINEAR_FEATURES)
        weights = torch.zeros(features.table_shape[0] + features.dense + 1, dtype=torch.float64)
        weights[-1] = base_logit(data.splits()[0])
        member = LinearMember(weights, data.encoder)
        if data.is_derived:
            return FittedMember(with_features(member, data), _BASE_RATE_NOTE)
        return FittedMember(member, _BASE_RATE_NOTE)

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
        weights = torch.from_numpy(best.coefficients)
        member = with_features(LinearMember(weights, data.encoder), used, {STRENGTH: best.strength})
        note = f"C={best.strength:g}"
        if was_interrupted:
            note += STILL_IMPROVING
        note += rows_note(used.train_rows, data)
        if not was_interrupted and used is data:
            return FittedMember(member, note)
        seconds_needed = max(data.train_rows * cells / _CELLS_PER_SECOND, 2 * seconds)
        return FittedMember(member, note, seconds_needed, still_improving=was_interrupted)

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Return a rough estimate, which is the same on every machine."""
        data = data.of_label(self.label).with_features(self.features)
        return data.train_rows * cells_per_row(data) * _SECONDS_PER_CELL


def base_logit(rows: Rows) -> float:
    """Return the one logit that predicts the rows' click rate, once their positions' terms are added."""
    logit = log_odds(rows.click_rate)
    if rows.offsets is None:
        return logit
    return logit + intercept_shift(rows.clicks, logit + rows.offsets[:, 0], rows.weights)


class _Inputs(NamedTuple):
    """Rows as logistic regression reads them. Its coefficients are in the order of `LinearMember.weights`."""

    one_hot: scipy.sparse.csr_matrix  # [rows, ids], with a column for each id and each bin
    numbers: np.ndarray  # float64 [rows, numbers]
    offsets: np.ndarray | float  # what each row's position adds to its logit
    clicks: np.ndarray
    weights: Weights

    @classmethod
    def of(cls, rows: Rows, view: FeatureView, word_slots: Sequence[int] = ()) -> "_Inputs":
        encoded = rows.take()
        fields = view.features.table_field_lookups
        ids = view.batch(encoded).ids[:, :fields].numpy()
        row_starts = fields * np.arange(len(ids) + 1)
        shape = (len(ids), view.features.table_shape[0])
        # The score of a text has its words' weights already. Fitted again here, they would learn where and
        # when each known text was shown.
        is_read = ~np.isin(np.arange(fields), word_slots)
        one_hot = scipy.sparse.csr_matrix(
            (np.tile(is_read, len(ids)) * 1.0, ids.flatten(), row_starts), shape
        )
        one_hot.eliminate_zeros()
        offsets = 0.0 if rows.offsets is None else rows.offsets[:, 0]
        return cls(one_hot, encoded.dense.astype(np.float64), offsets, rows.clicks, rows.weights)

    def logits(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the logits [rows] as shown."""
        of_ids, of_numbers = np.split(coefficients[:-1], [self.one_hot.shape[1]])
        return self.one_hot @ of_ids + self.numbers @ of_numbers + coefficients[-1] + self.offsets


class _Solution(NamedTuple):
    """The result of one penalty."""

    coefficients: np.ndarray
    strength: float
    loss: float  # on the validation rows


def _follow_path(
    data: TrainingData, view: FeatureView, strengths: Sequence[float], deadline: float
) -> tuple[_Solution, bool]:
    """Fit under ever weaker penalties, each from the solution before it, until the validation logloss rises.

    Returns:
        The best solution, and whether the deadline ended the path while the logloss still fell notably.
    """
    train, valid = (_Inputs.of(rows, view, data.encoder.word_slots) for rows in data.splits())
    coefficients = np.zeros(train.one_hot.shape[1] + train.numbers.shape[1] + 1)
    best = _Solution(coefficients, strengths[0], math.inf)
    for strength in strengths:
        coefficients = _solve(train, strength, coefficients)
        loss = logloss(valid.clicks, valid.logits(coefficients), valid.weights)
        gain = best.loss - loss
        if gain > 0:
            best = _Solution(coefficients, float(strength), loss)
        if strength >= min(_PAST_THE_BEST * best.strength, strengths[-1]):
            break
        if time.monotonic() > deadline:
            return best, gain > _NOTABLE_GAIN * loss
    return best, False


def _solve(train: _Inputs, strength: float, start: np.ndarray) -> np.ndarray:
    """Return the coefficients that minimise the logloss plus the penalty, which spares the intercept.

    This is the problem that scikit-learn's `LogisticRegression` solves, but that class takes no offsets.
    """
    weights = np.ones(len(train.clicks)) if train.weights is None else train.weights.astype(np.float64)
    shares = weights / weights.sum()
    penalty = 1 / (strength * weights.sum())

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = train.logits(coefficients)
        errors = shares * (expit(logits) - train.clicks)
        penalised = coefficients[:-1]
        loss = shares @ row_losses(train.clicks, logits) + penalty / 2 * (penalised @ penalised)
        gradient = np.concatenate([errors @ train.one_hot, errors @ train.numbers]) + penalty * penalised
        return loss, np.append(gradient, errors.sum())

    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=_SOLVER_OPTIONS).x
