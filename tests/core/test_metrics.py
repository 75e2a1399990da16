"""Metrics against scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from autoctr_cli.core import metrics


def draw(rows, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 1.5, rows)
    return (rng.random(rows) < expit(logits)).astype(np.uint8), logits


@pytest.mark.parametrize("decimals", [8, 0], ids=["distinct", "tied"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_agree_with_scikit_learn(decimals, dtype):
    labels, logits = draw(2000)
    logits = logits.round(decimals).astype(dtype)
    chances = expit(logits.astype(np.float64))
    found, loss = metrics.score(labels, logits), log_loss(labels, chances)
    assert found.logloss == pytest.approx(loss)
    assert found.auc == pytest.approx(roc_auc_score(labels, chances))
    assert found.normalised_entropy == pytest.approx(loss / log_loss(labels, np.full(2000, labels.mean())))
    assert found.calibration == pytest.approx(chances.sum() / labels.sum())


def test_predicting_the_click_rate_scores_as_chance():
    labels, _ = draw(500)
    found = metrics.score(labels, np.full(500, metrics.log_odds(labels.mean())))
    assert (found.auc, found.normalised_entropy, found.calibration) == pytest.approx((0.5, 1, 1))


def test_a_confident_mistake_costs_its_logit_without_clipping():
    assert metrics.logloss(np.array([1, 0]), np.array([-1000.0, -1000.0])) == pytest.approx(500)


@pytest.mark.parametrize("rows", [3000, 25_000], ids=["rows", "groups"])
def test_bootstrap_interval_matches_the_normal_interval_of_paired_gaps(rows):
    labels, ours = draw(rows)
    theirs = ours + np.random.default_rng(1).normal(0, 0.5, rows)
    gaps = np.log(expit((2.0 * labels - 1) * theirs) / expit((2.0 * labels - 1) * ours))
    found = metrics.paired_bootstrap(labels, ours, theirs, np.random.default_rng(2), draws=1000)
    half = 1.96 * gaps.std() / np.sqrt(rows)
    assert found.mean == pytest.approx(gaps.mean())
    assert (found.mean - found.low, found.high - found.mean) == pytest.approx((half, half), rel=0.15)
