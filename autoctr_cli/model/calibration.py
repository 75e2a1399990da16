"""Calibrate logits by Platt scaling, but follow the validation rows only as far as they give evidence.

Platt scaling fits `scale * logit + shift` by logistic regression. Two things keep it from doing harm:

- The fitted map is shrunk towards the identity, as far as its gain in likelihood could be chance.
- The part of the validation rows' click rate that is transient drift is not corrected for, because it will
  have passed when the model is used. `evaluation.drift` estimates that part.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from autoctr_cli.config.labels import Chains
from autoctr_cli.core.checked import Checked, Finite
from autoctr_cli.core.metrics import Weights, intercept_shift, logloss, unconditional_logits
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.features.encoding.rows import Rows

# On logits that are calibrated already, twice the log-likelihood that two parameters gain is chi-squared with
# a mean of 2. This is that mean with a margin.
_CHANCE_GAIN = 3.0
# The standard deviation of the logits below which a drifting log gets no scale. Where nearly all the
# validation ids are new, their logits hardly differ, and a scale that is fitted to them says nothing about
# the much wider logits of known ids.
_MIN_LOGIT_SPREAD = 0.15


@dataclass(frozen=True)
class Calibration(Checked):
    """The map `scale * logit + shift` of one label's logits. The default changes nothing.

    >>> Calibration(scale=0.5, shift=-1.0).apply(np.array([0.0, 4.0])).tolist()
    [-1.0, 1.0]
    """

    scale: Finite = 1.0
    shift: Finite = 0.0

    def apply(self, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated logits."""
        return self.scale * logits + self.shift

    def after(self, first: "Calibration") -> "Calibration":
        """Return the single map that applies `first` and then this one."""
        return Calibration(self.scale * first.scale, self.scale * first.shift + self.shift)


def calibrated(calibrations: Sequence[Calibration], logits: np.ndarray, chains: Chains) -> np.ndarray:
    """Apply each label's calibration to conditional logits [rows, labels], and make them unconditional."""
    columns = [calibration.apply(column) for calibration, column in zip(calibrations, logits.T, strict=True)]
    return unconditional_logits(np.column_stack(columns), chains)


def lasting_calibrations(
    valid: Rows, logits: np.ndarray, drifts: Sequence[Drift | None]
) -> list[Calibration]:
    """Fit a `lasting_calibration` for each label, to conditional logits [rows, labels].

    A label that follows another is calibrated on the rows that have the earlier one.
    """
    labels = zip(valid.by_label(logits, conditional=True), drifts, strict=True)
    return [lasting_calibration(rows, label_logits, drift) for (rows, label_logits), drift in labels]


def lasting_calibration(valid: Rows, logits: np.ndarray, drift: Drift | None) -> Calibration:
    """Fit a calibration that should still hold after the validation period.

    The transient drift is added to the logits as an offset while the map is fitted, and left out of the
    result. If the click rate drifts notably, the scale that suits one period is no likelier to last than its
    intercept. The scale's distance from 1 is then cut to the share `drift.persistence`, and the intercept is
    fitted again for that scale, without shrinkage.

    Args:
        valid: The validation rows, with a single label.
        logits: The model's logits of those rows, as [rows].
        drift: The label's drift, or None if it is not known. This is then just `calibrate`.
    """
    intercept = intercept_shift(valid.clicks, logits, valid.weights)
    # A model with fresh click counts follows the drift by itself. Only the error that it has left can be
    # transient, so the offset lies between 0 and that error.
    transient = float(np.clip(drift.passing, min(intercept, 0), max(intercept, 0))) if drift else 0.0
    platt = calibrate(valid.clicks, logits + transient, valid.evidence(expit(logits + intercept)))
    if drift and drift.notable:
        scale = 1 + drift.persistence * (platt.scale - 1) if logits.std() > _MIN_LOGIT_SPREAD else 1.0
        return Calibration(scale, intercept_shift(valid.clicks, scale * logits + transient, valid.weights))
    # The validation rows are predicted by scale * (logits + transient) + shift.
    # The transient will have passed in later rows, so it is subtracted from that.
    return Calibration(platt.scale, platt.shift + (platt.scale - 1) * transient)


def calibrate(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> Calibration:
    """Fit Platt scaling to labels and logits [rows], and shrink it towards the identity.

    Let G be twice the log-likelihood that the fitted map gains. The result keeps the share max(0, 1 - 3 / G)
    of the change, as a James-Stein estimator does. G grows with the amount of data, so the `weights` must add
    up to the number of independent rows, as those of `Rows.evidence` do.
    """
    logits = logits.astype(np.float64)
    weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    rows = weights.sum()
    clicks = weights @ labels
    # Platt's softened targets keep the scale finite even if the logits separate the classes.
    targets = np.where(labels > 0, (clicks + 1) / (clicks + 2), 1 / (rows - clicks + 2))

    def loss_and_gradient(scale_and_shift: np.ndarray) -> tuple[float, np.ndarray]:
        mapped = scale_and_shift[0] * logits + scale_and_shift[1]
        errors = weights * (expit(mapped) - targets)
        loss = weights @ (np.logaddexp(0, mapped) - targets * mapped)
        return loss, np.array([errors @ logits, errors.sum()])

    scale, shift = minimize(loss_and_gradient, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    gain = 2 * rows * (logloss(labels, logits, weights) - logloss(labels, scale * logits + shift, weights))
    kept_share = 1 - _CHANCE_GAIN / max(gain, _CHANCE_GAIN)
    return Calibration(float(1 + kept_share * (scale - 1)), float(kept_share * shift))
