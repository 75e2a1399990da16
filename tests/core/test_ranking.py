"""The metrics within requests, against scikit-learn and against trying every order of tied rows."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from autoctr_cli.core.checked import plain
from autoctr_cli.core.ranking import request_scores
from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.impressions import PART
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows


def rows_of(requests, clicks, positions=None, **others):
    features = Encoded(None, None, None, np.uint64(requests), positions)
    return Rows(features, np.uint8(clicks)[:, None], **others)


def scattered_requests(seed):
    """Return requests of 1 to 25 rows in no order, with their clicks and with scores that often tie."""
    rng = np.random.default_rng(seed)
    requests = rng.permutation(np.repeat(np.arange(1, 61), rng.integers(1, 26, 60)))
    scores = rng.normal(size=len(requests)).round(1)
    return requests, rng.random(len(requests)) < 0.15 + 0.1 * (scores > 0), scores


@pytest.mark.parametrize("seed", range(3))
def test_request_auc_and_ndcg_are_plain_means_of_scikit_learns(seed):
    requests, clicks, scores = scattered_requests(seed)
    masks = [requests == request for request in np.unique(requests)]
    masks = [mask for mask in masks if 0 < clicks[mask].mean() < 1]
    metrics = rows_of(requests, clicks).score(scores)
    assert metrics.ranked_requests == len(masks) < 60
    aucs = [roc_auc_score(clicks[mask], scores[mask]) for mask in masks]
    ndcgs = [ndcg_score([clicks[mask]], [scores[mask]], k=10) for mask in masks]
    assert (metrics.request_auc, metrics.ndcg) == pytest.approx((np.mean(aucs), np.mean(ndcgs)))


def test_the_reciprocal_rank_is_the_first_clicks_over_every_order_of_tied_rows():
    rng = np.random.default_rng(0)
    clicks = rng.random((40, 5)) < 0.4
    scores = rng.integers(0, 3, (40, 5))
    ranked = request_scores(np.arange(40).repeat(5), scores.ravel(), 1.0 * clicks.ravel(), np.ones(200))
    for request, reciprocal_rank in zip(ranked.requests, ranked.reciprocal_rank, strict=True):
        orders = [
            sorted(order, key=lambda row: -scores[request, row]) for order in itertools.permutations(range(5))
        ]
        expected = np.mean([1 / (1 + clicks[request, order].argmax()) for order in orders])
        assert reciprocal_rank == pytest.approx(expected)


def test_the_order_of_the_rows_changes_no_metric():
    requests, clicks, scores = scattered_requests(0)
    clicks_first = np.lexsort((~clicks, requests))
    reordered = rows_of(requests[clicks_first], clicks[clicks_first]).score(scores[clicks_first])
    assert plain(reordered) == pytest.approx(plain(rows_of(requests, clicks).score(scores)))


def test_a_request_of_ten_thousand_tied_rows_scores_as_chance_does():
    metrics = rows_of(np.ones(10_000), np.arange(10_000) == 0).score(np.zeros(10_000))
    assert (metrics.request_auc, metrics.mrr) == pytest.approx((0.5, np.mean(1 / np.arange(1, 10_001))))


def test_only_rows_with_requests_have_the_keys_and_lone_rows_are_not_ranked():
    scores = np.arange(4.0)
    released = ["logloss", "auc", "normalised_entropy", "calibration", "gauc"]
    assert list(plain(Rows(None, np.uint8([[0], [1], [0], [1]])).score(scores))) == released
    lone = rows_of([ALONE, ALONE, 1, 2], [0, 1, 0, 1]).score(scores)
    assert (lone.ranked_requests, lone.request_auc, lone.ndcg, lone.mrr) == (0, None, None, None)


def test_weights_only_leave_out_the_rows_that_have_none():
    requests, clicks, scores = scattered_requests(1)
    weights = np.random.default_rng(0).integers(0, 5, len(clicks)).astype(np.float32)
    kept = weights > 0
    weighted = rows_of(requests, clicks, all_weights=weights).score(scores)
    plainly = rows_of(requests[kept], clicks[kept]).score(scores[kept])
    for name in ("request_auc", "ndcg", "mrr", "ranked_requests"):
        assert getattr(weighted, name) == pytest.approx(getattr(plainly, name))


def test_an_aggregated_row_is_one_candidate_whose_gain_is_its_click_rate():
    # A test of three headlines, and one of a single headline, which has no order.
    clicks = np.array([30, 10, 50, 7])
    impressions = np.array([1000, 200, 2500, 100])
    scores = np.array([3.0, 2.0, 1.0, 0.0])
    parts = np.zeros(8, PART)
    parts["impressions"] = np.column_stack([clicks, impressions - clicks]).ravel()
    parts["first"][::2] = True
    rows = rows_of(np.repeat([1, 1, 1, 2], 2), [1, 0] * 4, all_parts=parts, all_weights=parts["impressions"])
    metrics = rows.score(scores.repeat(2))
    auc = roc_auc_score([1, 0] * 3, scores[:3].repeat(2), sample_weight=parts["impressions"][:6])
    ndcg = ndcg_score([(clicks / impressions)[:3]], [scores[:3]], k=10)
    assert (metrics.request_auc, metrics.ndcg, metrics.mrr) == pytest.approx((auc, ndcg, 1 / 2))
    assert metrics.ranked_requests == 1


def test_a_position_counts_in_the_logloss_and_in_no_metric_of_order():
    requests, clicks, relevance = scattered_requests(2)
    positions = np.uint8(1 + clicks)
    table = np.float32([[0], [-1.3], [1.7]])
    rows = rows_of(requests, clicks, positions, position_table=table, all_users=np.uint64(1 + requests // 3))
    shown = relevance + table[positions, 0]
    metrics = rows.score(shown, relevance)
    assert metrics.logloss == pytest.approx(log_loss(clicks, 1 / (1 + np.exp(-shown))))
    unbiased = replace(rows, position_table=None).score(relevance)
    for name in ("auc", "gauc", "request_auc", "ndcg", "mrr"):
        assert getattr(metrics, name) == getattr(unbiased, name)
