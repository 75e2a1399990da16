"""Calibration keeps a shift of the click rate that lasts, and not one that passes."""

import numpy as np
import pytest
from scipy.special import expit

from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.calibration import calibrate, lasting_calibration

WINDOW = 20_000
WEATHER = [0.3, -0.3, 0.4, -0.2, 0.1, -0.4, 0.3, -0.2]


def log(levels):
    """Training and validation rows with these levels, and the latter's logits without theirs."""
    rng, count = np.random.default_rng(0), WINDOW * len(levels)
    logits = rng.normal(-1, 1, count)
    labels = (rng.random(count) < expit(logits + np.repeat(levels, WINDOW))).astype(np.uint8)
    order, times = rng.permutation(count - WINDOW), np.arange(count, dtype=float)
    train = Rows(None, labels[order, None], all_times=times[order])
    return train, Rows(None, labels[-WINDOW:, None], all_times=times[-WINDOW:]), logits[-WINDOW:]


def shift(levels, error=0.0):
    """What calibration adds to a typical logit of a model that is off by `error`."""
    train, valid, logits = log(levels)
    found = lasting_calibration(valid, logits + error, find_drift(train, valid))
    return found.apply(np.array(error - 1.0)) + 1 - error


def test_a_passing_shift_is_not_kept():
    assert shift([*WEATHER, -0.5]) == pytest.approx(0, abs=0.1)
    _, valid, logits = log([*WEATHER, -0.5])
    assert calibrate(valid.clicks, logits).shift < -0.4


def test_a_trend_is_kept():
    assert shift(0.15 * (np.arange(9) - 3.5)) == pytest.approx(0.675, abs=0.08)


def test_logits_that_hardly_differ_correct_the_level_and_not_the_scale():
    train, valid, logits = log(0.15 * (np.arange(9) - 3.5))
    narrow = 0.05 * (logits + 1) - 1
    calibration = lasting_calibration(valid, narrow, find_drift(train, valid))
    assert calibration.scale == 1
    assert expit(calibration.apply(narrow)).mean() == pytest.approx(valid.labels.mean(), abs=0.03)


def test_a_break_in_a_steady_log_is_kept():
    assert shift([0.0] * 8 + [-0.8]) == pytest.approx(-0.8, abs=0.1)


@pytest.mark.parametrize("levels", [[0.0] * 9, [*WEATHER, 0.0]])
def test_the_models_own_error_is_corrected(levels):
    assert shift(levels, error=0.6) == pytest.approx(-0.6, abs=0.08)


def test_a_model_that_follows_the_level_by_itself_is_left_alone():
    assert shift([*WEATHER, -0.5], error=-0.5) == pytest.approx(0, abs=0.05)


def test_the_windows_rates_are_those_of_the_rows_and_noise_is_not_notable():
    train, valid, _ = log([*WEATHER, -0.5])
    found, labels = find_drift(train, valid), train.clicks[np.argsort(train.times)]
    assert found.rates == pytest.approx([*labels.reshape(8, -1).mean(1), valid.labels.mean()], abs=1e-3)
    assert found.notable
    assert not find_drift(*log([0.0] * 9)[:2]).notable


def test_without_an_order_in_time_there_is_no_drift():
    train, valid, _ = log([*WEATHER, -0.5])
    assert find_drift(Rows(None, train.labels), valid) is None
    assert find_drift(train, Rows(None, valid.labels, all_times=train.times[:WINDOW])) is None
