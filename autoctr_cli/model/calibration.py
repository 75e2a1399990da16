"""Calibrate logits by Platt scaling, but follow the validation rows only as far as they give evidence.

Platt scaling fits `scale * logit + shift` by logistic regression. Two things keep it from doing harm:

- The fitted map is shrunk towards the identity, as far as its gain in likelihood could be chance.
- The part of the validation rows' click rate that is transient drift is not corrected for, because it will
  have passed when the model is used. `evaluation.drift` estimates that part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from autoctr_cli.config.labels import chains
from autoctr_cli.core.checked import Checked, Finite
from autoctr_cli.core.metrics import Weights, intercept_shift, log_odds, logloss, unconditional_logits
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.features.encoding.rows import Rows

# On logits that are calibrated already, twice the log-likelihood that two parameters gain is chi-squared with
# a mean of 2. This is that mean with a margin.
_CHANCE_GAIN = 3.0
# The standard deviation of the logits below which a drifting log gets no scale. Where nearly all the
# validation ids are new, their logits hardly differ, and a scale that is fitted to them says nothing about
# the much wider logits of known ids.
_MIN_LOGIT_SPREAD = 0.15
_MIN_RANKER_SCALE = 0.01  # it is above 0, so that even an order that is worse than chance is kept


@dataclass(frozen=True)
class Calibration(Checked):
    """The map `scale * logit + shift` of one label's logits. The default changes nothing.

    >>> Calibration(scale=0.5, shift=-1.0).apply(np.array([0.0, 4.0])).tolist()
    [-1.0, 1.0]

    Attributes:
        alone: In a model that looks across requests, the map of the rows that are scored by themselves.
    """

    scale: Finite = 1.0
    shift: Finite = 0.0
    alone: "Calibration | None" = None

    @property
    def row_wise(self) -> "Calibration":
        """The map of the rows that are scored by themselves, in any model."""
        return self.alone or self

    def apply(self, logits: np.ndarray, is_alone: np.ndarray | bool = False) -> np.ndarray:
        """Return the calibrated logits [rows]. `is_alone` marks the rows that were scored by themselves."""
        mapped = self.scale * logits + self.shift
        return np.where(is_alone, self.alone.apply(logits), mapped) if self.alone else mapped

    def after(self, first: "Calibration") -> "Calibration":
        """Return the single map that applies `first` and then this one."""
        alone = None
        if self.alone or first.alone:
            alone = replace(self.row_wise, alone=None).after(replace(first.row_wise, alone=None))
        return Calibration(self.scale * first.scale, self.scale * first.shift + self.shift, alone)


def calibrated(
    calibrations: Sequence[Calibration], logits: np.ndarray, is_alone: np.ndarray | bool
) -> np.ndarray:
    """Apply each label's calibration to its column of logits [rows, labels]."""
    columns = zip(calibrations, logits.T, strict=True)
    return np.column_stack([calibration.apply(column, is_alone) for calibration, column in columns])


def calibrated_predictions(calibrations: Sequence[Calibration], rows: Rows, logits: np.ndarray) -> np.ndarray:
    """Turn what `FittedMember.predict` gave for `rows` into calibrated, unconditional float32 logits."""
    shown = rows.as_shown(calibrated(calibrations, rows.relevance(logits), is_alone=False))
    return unconditional_logits(shown, chains(rows.label_specs)).astype(np.float32, order="C")


def lasting_calibrations(
    valid: Rows, logits: np.ndarray, drifts: Sequence[Drift | None], row_wise: np.ndarray | None = None
) -> list[Calibration]:
    """Fit a `lasting_calibration` for each label. One that follows another uses the rows that have that one.

    Args:
        valid: The validation rows.
        logits: Their conditional logits [rows, labels], without what their positions add.
        drifts: The drift of each label.
        row_wise: If the model looks across requests, the logits that it gives each row by itself.
    """
    labels = zip(valid.by_label(logits, conditional=True), drifts, strict=True)
    calibrations = [lasting_calibration(rows, label_logits, drift) for (rows, label_logits), drift in labels]
    if row_wise is None:
        return calibrations
    pairs = zip(calibrations, lasting_calibrations(valid, row_wise, drifts), strict=True)
    return [replace(calibration, alone=alone) for calibration, alone in pairs]


def lasting_calibration(valid: Rows, logits: np.ndarray, drift: Drift | None) -> Calibration:
    """Fit a calibration that should still hold after the validation period.

    The transient drift is added to the logits as an offset while the map is fitted, and left out of the
    result. If the click rate drifts notably, the scale that suits one period is no likelier to last than its
    intercept. The scale's distance from 1 is then cut to the share `drift.persistence`, and the intercept is
    fitted again for that scale, without shrinkage.

    Args:
        valid: The validation rows, with a single label.
        logits: The model's logits of those rows, as [rows], without what their positions add.
        drift: The label's drift, or None if it is not known. This is then just `calibrate`.
    """
    offsets = 0.0 if valid.offsets is None else valid.offsets[:, 0]
    intercept = intercept_shift(valid.clicks, logits + offsets, valid.weights)
    # A model with fresh click counts follows the drift by itself. Only the error that it has left can be
    # transient, so the offset lies between 0 and that error.
    transient = float(np.clip(drift.passing, min(intercept, 0), max(intercept, 0))) if drift else 0.0
    evidence = valid.evidence(expit(logits + offsets + intercept))
    platt = calibrate(valid.clicks, logits + transient, evidence, offsets)
    if drift and drift.notable:
        scale = 1 + drift.persistence * (platt.scale - 1) if logits.std() > _MIN_LOGIT_SPREAD else 1.0
        scaled = scale * logits + offsets + transient
        return Calibration(scale, intercept_shift(valid.clicks, scaled, valid.weights))
    # The validation rows are predicted by scale * (logits + transient) + shift.
    # The transient will have passed in later rows, so it is subtracted from that.
    return Calibration(platt.scale, platt.shift + (platt.scale - 1) * transient)


def order_keeping_calibration(valid: Rows, scores: np.ndarray) -> Calibration:
    """Fit a map from a ranker's `scores` [rows] on single-label rows to logits that have the same order.

    Such scores compare only the rows of one request. Across requests they may run against the clicks, and
    plain Platt scaling would then reverse the order within every request.
    """
    offsets = 0.0 if valid.offsets is None else valid.offsets[:, 0]
    scale = max(calibrate(valid.clicks, scores, valid.evidence(), offsets).scale, _MIN_RANKER_SCALE)
    shift = log_odds(valid.click_rate) - scale * float(scores.mean())
    shift += intercept_shift(valid.clicks, scale * scores + shift + offsets, valid.weights)
    return Calibration(scale, shift)


def calibrate(
    labels: np.ndarray, logits: np.ndarray, weights: Weights = None, offsets: np.ndarray | float = 0.0
) -> Calibration:
    """Fit Platt scaling to labels and logits [rows], and shrink it towards the identity.

    Let G be twice the log-likelihood that the fitted map gains. The result keeps the share max(0, 1 - 3 / G)
    of the change, as a James-Stein estimator does. G grows with the amount of data, so the `weights` must add
    up to the number of independent rows, as those of `Rows.evidence` do. The `offsets` are added to the
    mapped logits, and so are not scaled.
    """
    logits = logits.astype(np.float64)
    weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    rows = weights.sum()
    clicks = weights @ labels
    # Platt's softened targets keep the scale finite even if the logits separate the classes.
    targets = np.where(labels > 0, (clicks + 1) / (clicks + 2), 1 / (rows - clicks + 2))

    def loss_and_gradient(scale_and_shift: np.ndarray) -> tuple[float, np.ndarray]:
        mapped = scale_and_shift[0] * logits + scale_and_shift[1] + offsets
        errors = weights * (expit(mapped) - targets)
        loss = weights @ (np.logaddexp(0, mapped) - targets * mapped)
        return loss, np.array([errors @ logits, errors.sum()])

    scale, shift = minimize(loss_and_gradient, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    mapped_loss = logloss(labels, scale * logits + shift + offsets, weights)
    gain = 2 * rows * (logloss(labels, logits + offsets, weights) - mapped_loss)
    kept_share = 1 - _CHANCE_GAIN / max(gain, _CHANCE_GAIN)
    return Calibration(float(1 + kept_share * (scale - 1)), float(kept_share * shift))
