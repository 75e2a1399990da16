"""Metrics against scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from autoctr_cli.core import metrics
from autoctr_cli.features.encoding.rows import Rows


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


@pytest.mark.parametrize("decimals", [8, 0], ids=["distinct", "tied"])
@pytest.mark.parametrize("weighted", [False, True])
def test_gauc_agrees_with_a_loop_over_scikit_learn(decimals, weighted):
    labels, logits = draw(600)
    rng, logits = np.random.default_rng(1), logits.round(decimals)
    users = (rng.zipf(1.3, 600) % 60).astype(np.uint64) * np.uint64(2**58)  # 0 is no user
    weights = rng.integers(4, size=600) if weighted else np.ones(600)
    groups = [(users == user) & (weights > 0) for user in np.unique(users)[1:]]
    groups = [at for at in groups if len(set(labels[at])) == 2]
    each = [roc_auc_score(labels[at], logits[at], sample_weight=weights[at]) for at in groups]
    found = Rows(None, labels[:, None], None, weights if weighted else None, None, users).score(logits)
    assert found.gauc == pytest.approx(np.average(each, weights=[weights[at].sum() for at in groups]))


@pytest.mark.parametrize("users", [None, np.zeros(50, np.uint64), np.arange(50, dtype=np.uint64)])
def test_there_is_no_gauc_without_a_user_who_has_both_classes(users):
    labels, logits = draw(50)
    assert Rows(None, labels[:, None], all_users=users).score(logits).gauc is None


def test_a_column_of_logits_is_not_broadcast_against_a_vector_of_labels():
    with pytest.raises(ValueError, match="do not match"):
        metrics.logloss(np.array([1, 0]), np.zeros((2, 1)))
