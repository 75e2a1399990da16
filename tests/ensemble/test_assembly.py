"""Calibration, the choice of an ensemble and the verdict, on logits whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.ensemble.calibration import Calibration, calibrate
from autoctr_cli.ensemble.selection import choose_members

ROWS = 8000
TRUTH = np.random.default_rng(0).normal(-1, 1.5, ROWS)
LABELS = (np.random.default_rng(1).random(ROWS) < expit(TRUTH)).astype(np.uint8)


def noisy(spread, seed):
    return TRUTH + np.random.default_rng([2, seed]).normal(0, spread, ROWS)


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


def test_an_ensemble_takes_the_networks_that_complement_each_other():
    logits = [noisy(8, 0), noisy(1, 1), noisy(1, 1), noisy(1, 2), noisy(1, 3)]
    chosen = choose_members(LABELS, logits, [Cost(1, 1)] * 5, 3, Limits())
    assert sorted(chosen) in ([1, 3, 4], [2, 3, 4])


@pytest.mark.parametrize("size", [1, 3])
def test_networks_that_hurt_are_left_out(size):
    logits = [noisy(5, 0), noisy(0.1, 1), noisy(5, 2)]
    assert choose_members(LABELS, logits, [Cost(1, 1)] * 3, size, Limits()) == [1]


@pytest.mark.parametrize("limits", [Limits(macs=250), Limits(params=25)])
def test_the_limits_hold_for_the_sum_of_the_members(limits):
    logits, costs = [TRUTH, *(noisy(1, seed) for seed in range(4))], [Cost(300, 30), *[Cost(100, 10)] * 4]
    chosen = choose_members(LABELS, logits, costs, 5, limits)
    assert len(chosen) == 2
    assert 0 not in chosen
