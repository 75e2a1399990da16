"""Calibration, on logits whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from autoctr_cli.model.calibration import Calibration, calibrate

ROWS = 8000
TRUTH = np.random.default_rng(0).normal(-1, 1.5, ROWS)
LABELS = (np.random.default_rng(1).random(ROWS) < expit(TRUTH)).astype(np.uint8)


@pytest.mark.parametrize(("scale", "shift"), [(2.5, 1.0), (0.4, 0.0), (1.0, -2.0)])
def test_calibration_agrees_with_logistic_regression(scale, shift):
    logits = scale * TRUTH + shift
    reference = LogisticRegression(C=1e9, tol=1e-8).fit(logits[:, None], LABELS)
    found = calibrate(LABELS, logits)
    assert (found.scale, found.shift) == pytest.approx(
        (reference.coef_[0, 0], reference.intercept_[0]), abs=0.02
    )


def test_calibration_leaves_logits_alone_without_evidence():
    fitted = LogisticRegression(C=1e9).fit(TRUTH[:, None], LABELS).decision_function(TRUTH[:, None])
    assert calibrate(LABELS, fitted + 0.01) == Calibration()


def test_calibration_stays_moderate_when_the_classes_separate():
    probabilities = expit(calibrate(LABELS[:50], 2.0 * LABELS[:50] - 1).apply(np.array([-1.0, 1.0])))
    assert 0.001 < probabilities[0] < 0.5 < probabilities[1] < 0.999
