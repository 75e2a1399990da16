"""Intervals, verdicts and segments on rows that come in requests."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.evaluation.diagnostics import calibration_curve
from autoctr_cli.evaluation.intervals import paired_interval, ranking_comparison
from autoctr_cli.evaluation.segments import ScoredRows
from autoctr_cli.evaluation.verdict import judge
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows

SIZE = 10
RNG = np.random.default_rng(0)
REQUESTS = np.arange(400).repeat(SIZE)
KEENNESS = RNG.normal(0, 1.5, 400)[REQUESTS]  # the same throughout a request, so it orders nothing
APPEAL = RNG.normal(size=len(REQUESTS))
NOISE = RNG.normal(size=(2, len(REQUESTS)))
TRUTH = KEENNESS + APPEAL - 1
CLICKS = RNG.random(len(REQUESTS)) < expit(TRUTH)


def rows_of(requests, clicks):
    return Rows(Encoded(None, None, None, np.uint64(requests + 1)), np.uint8(clicks)[:, None])


ROWS = rows_of(REQUESTS, CLICKS)


def baseline(logits, **flags):
    metrics = ROWS.score(logits)
    return Baseline(Scores(metrics, metrics, 0, "a note", **flags), logits[:, None])


def against(ours, **baselines):
    return judge(ROWS, ours, ROWS.score(ours), Baselines(baselines, {}), relevance=ours)


def aucs_by_request(scores):
    pairs = zip(CLICKS.reshape(-1, SIZE), scores.reshape(-1, SIZE), strict=True)
    return np.array([stats.mannwhitneyu(s[c], s[~c])[0] / c.sum() / (~c).sum() for c, s in pairs if c.std()])


def test_the_interval_of_the_request_auc_is_about_the_t_interval_of_the_requests():
    differences = aucs_by_request(TRUTH) - aucs_by_request(TRUTH + NOISE[0])
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    interval = ranking_comparison(ROWS, TRUTH, TRUTH + NOISE[0]).request_auc
    assert (interval.result, interval.resampled) == ("won", "requests")
    assert interval.difference.mean == pytest.approx(differences.mean())
    assert (interval.difference.low, interval.difference.high) == pytest.approx(expected, abs=1e-3)


def test_equal_models_seldom_win_although_a_requests_rows_err_alike():
    requests = np.arange(60).repeat(20)
    results = Counter()
    for seed in range(200):
        rng = np.random.default_rng(seed)
        clicks = rng.random(len(requests)) < expit(rng.normal(0, 2, 60)[requests])
        error = np.full(len(requests), 0.3)
        results["requests"] += paired_interval(rows_of(requests, clicks), error, -error).result != "tied"
        results["rows"] += (
            paired_interval(Rows(None, np.uint8(clicks)[:, None]), error, -error).result != "tied"
        )
    assert results["requests"] <= 18 < 60 <= results["rows"]


def test_copying_each_row_within_its_request_does_not_narrow_the_calibration_curve():
    single = calibration_curve(rows_of(np.arange(len(TRUTH)), CLICKS), TRUTH)
    copied = calibration_curve(rows_of(np.arange(len(TRUTH)).repeat(9), CLICKS.repeat(9)), TRUTH.repeat(9))
    widths = [[point.high - point.low for point in curve] for curve in (single, copied)]
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_better_probabilities_with_a_worse_order_are_said_to_disagree():
    verdict = against(KEENNESS - 1 + 0.3 * (APPEAL + 2 * NOISE[0]), lightgbm=baseline(APPEAL - 1))
    assert (verdict.result, verdict.ranking.result) == ("won", "lost")
    assert "probabilities are better, but the order within requests is worse" in verdict.disagreement
    assert against(TRUTH, lightgbm=baseline(TRUTH + NOISE[0])).disagreement is None


def test_each_verdict_has_its_own_rival_and_a_reference_is_none():
    verdict = against(
        TRUTH,
        lightgbm=baseline(TRUTH + NOISE[0]),
        lambdamart=baseline(TRUTH + 0.7 * NOISE[1], ranks_only=True),
        logged_order=baseline(20.0 * CLICKS - 10, ranks_only=True, is_reference=True),
    )
    assert (verdict.baseline, verdict.ranking.baseline) == ("lightgbm", "lambdamart")
    assert (verdict.result, verdict.ranking.result) == ("won", "won")


@pytest.mark.parametrize(("spread", "result"), [(0.1, "undecided"), (0.7, "won")])
def test_a_ranker_that_was_cut_short_counts_only_in_ranking_and_only_if_it_is_close(spread, result):
    ranker = baseline(TRUTH + spread * NOISE[1], ranks_only=True, cut_short=True)
    verdict = against(TRUTH, lightgbm=baseline(TRUTH + NOISE[0]), lambdamart=ranker)
    assert (verdict.result, verdict.ranking.result) == ("won", result)
    assert ("lambdamart was cut short" in (verdict.cause or "")) == (result == "undecided")


def test_a_cause_of_both_verdicts_is_said_once_with_the_time_that_mends_both():
    trees = baseline(TRUTH + 0.1 * NOISE[0], cut_short=True, minutes_needed=9)
    ranker = baseline(TRUTH + 0.1 * NOISE[1], ranks_only=True, cut_short=True, minutes_needed=20)
    verdict = against(TRUTH, lightgbm=trees, lambdamart=ranker)
    assert (verdict.result, verdict.ranking.result) == ("undecided", "undecided")
    said = ("lightgbm was cut short", "lambdamart was cut short", "budget.minutes", "budget.minutes=20")
    assert [verdict.cause.count(words) for words in said] == [1, 1, 1, 1]


def test_a_few_requests_decide_nothing_and_a_click_in_each_is_noticed():
    few = ranking_comparison(ROWS.select(slice(20 * SIZE)), TRUTH[: 20 * SIZE], -TRUTH[: 20 * SIZE])
    assert few.result == "undecided"
    assert "Too few requests" in few.ndcg.doubt
    has_click = np.bincount(REQUESTS, CLICKS)[REQUESTS] > 0
    assert not ranking_comparison(ROWS, TRUTH, APPEAL).every_request_clicked
    assert ranking_comparison(
        ROWS.select(has_click), TRUTH[has_click], APPEAL[has_click]
    ).every_request_clicked


def test_a_segment_ranks_the_whole_requests_that_have_a_click_in_it():
    is_new = NOISE[0] > 2
    scored = ScoredRows(ROWS, logits=TRUTH + NOISE[1], relevance=TRUTH)
    _, new = scored.breakdown("item", ("known", "new"), 1 * is_new).segments
    masks = [request == REQUESTS for request in np.unique(REQUESTS[is_new & CLICKS])]
    aucs = [roc_auc_score(CLICKS[mask], TRUTH[mask]) for mask in masks if not CLICKS[mask].all()]
    assert (new.ranked_requests, new.request_auc) == pytest.approx((len(aucs), np.mean(aucs)))
    assert new.auc == pytest.approx(roc_auc_score(CLICKS[is_new], TRUTH[is_new]))
