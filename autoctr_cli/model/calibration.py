"""Platt scaling that follows the validation rows only as far as they give evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from autoctr_cli.config.labels import Chains
from autoctr_cli.core.checked import Checked, Finite
from autoctr_cli.core.metrics import Weights, chained, level_shift, logloss
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.features.encoding.rows import Rows

_CHANCE_GAIN = 3.0  # twice the log-likelihood that two free numbers gain from noise, and a margin
# Where nearly all of a window's ids are new, its logits hardly differ. A scale that is fitted to them says
# nothing about the much wider logits of known ids.
_LEAST_SPREAD = 0.15


@dataclass(frozen=True)
class Calibration(Checked):
    """A linear map of the logits."""

    scale: Finite = 1.0
    shift: Finite = 0.0

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return self.scale * logits + self.shift

    def after(self, first: "Calibration") -> "Calibration":
        return Calibration(self.scale * first.scale, self.scale * first.shift + self.shift)


def calibrated(calibrations: Sequence[Calibration], logits: np.ndarray, chains: Chains) -> np.ndarray:
    """Apply each label's calibration to conditional logits [rows, labels], and make them unconditional."""
    columns = [calibration.apply(column) for calibration, column in zip(calibrations, logits.T, strict=True)]
    return chained(np.column_stack(columns), chains)


def lasting_calibrations(
    valid: Rows, logits: np.ndarray, drifts: Sequence[Drift | None]
) -> list[Calibration]:
    """Fit each label's calibration to conditional logits [rows, labels], on the rows it could follow."""
    pairs = zip(valid.by_label(logits, conditional=True), drifts, strict=True)
    return [lasting_calibration(rows, own, drift) for (rows, own), drift in pairs]


def lasting_calibration(valid: Rows, logits: np.ndarray, drift: Drift | None) -> Calibration:
    """Without the part of the validation rows' level that is expected to pass.

    A model that follows the level by itself, from fresh counts, has no such part left to correct. Where the
    level is known to wander, the scale that suits one window is no likelier to last.
    """
    level = level_shift(valid.clicks, logits, valid.weights)
    passing = float(np.clip(drift.passing, min(level, 0), max(level, 0))) if drift else 0.0
    found = calibrate(valid.clicks, logits + passing, valid.evidence(expit(logits + level)))
    scale, shift = found.scale, found.shift + (found.scale - 1) * passing
    if drift and drift.notable:
        lasting = 1 + drift.persistence * (scale - 1) if logits.std() > _LEAST_SPREAD else 1.0
        scale, shift = lasting, level_shift(valid.clicks, lasting * logits + passing, valid.weights)
    return Calibration(scale, shift)


def calibrate(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> Calibration:
    """Fit the map. The weights must add up to the number of independent rows, like `Rows.evidence`."""
    logits = logits.astype(np.float64)
    weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    # Platt's softened targets keep the scale finite when the classes separate.
    rows, clicks = weights.sum(), weights @ labels
    targets = np.where(labels > 0, (clicks + 1) / (clicks + 2), 1 / (rows - clicks + 2))

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = point[0] * logits + point[1]
        errors = weights * (expit(scaled) - targets)
        loss = weights @ (np.logaddexp(0, scaled) - targets * scaled)
        return loss, np.array([errors @ logits, errors.sum()])

    scale, shift = minimize(loss_and_gradient, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    gain = 2 * rows * (logloss(labels, logits, weights) - logloss(labels, scale * logits + shift, weights))
    trust = 1 - _CHANCE_GAIN / max(gain, _CHANCE_GAIN)
    return Calibration(float(1 + trust * (scale - 1)), float(trust * shift))
