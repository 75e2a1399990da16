"""The calibration curve, against formulas."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from autoctr_cli.evaluation.diagnostics import calibration_curve
from autoctr_cli.features.encoding.rows import Rows


def test_a_bin_has_its_weighted_rate_and_a_wilson_interval():
    rng = np.random.default_rng(0)
    logits, weights = np.repeat([-1.0, 1.0], 300), rng.uniform(0, 3, 600)
    labels = (rng.random(600) < expit(logits)).astype(np.uint8)
    low, high = calibration_curve(Rows(None, labels[:, None]), logits)
    interval = binomtest(int(labels[:300].sum()), 300).proportion_ci(method="wilson")
    assert (low.low, low.high, high.predicted) == pytest.approx((*interval, expit(1)), abs=1e-4)
    weighted, _ = calibration_curve(Rows(None, labels[:, None], None, weights), logits)
    assert weighted.observed == pytest.approx(np.average(labels[:300], weights=weights[:300]))
    assert weighted.high - weighted.low > low.high - low.low
