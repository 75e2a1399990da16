"""The verdict: which baseline is the strongest, and when the contest was not fair."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from autoctr_cli.core.metrics import score
from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.evaluation.verdict import judge
from autoctr_cli.features.encoding.rows import Rows

TRUTH = np.random.default_rng(0).normal(-1, 1.5, 4000)
LABELS = (np.random.default_rng(1).random(len(TRUTH)) < expit(TRUTH)).astype(np.uint8)
ROWS = Rows(None, LABELS[:, None])


def noisy(spread, seed=0):
    return TRUTH + np.random.default_rng([2, seed]).normal(0, spread, len(TRUTH))


def baseline(logits, valid_logits=None, note="", minutes=None, **fields):
    valid = score(LABELS, logits if valid_logits is None else valid_logits)
    scores = Scores(valid, score(LABELS, logits), 0, note, bool(minutes), minutes, **fields)
    return Baseline(scores, logits[:, None])


def against(ours, left_out=None, **baselines):
    return judge(ROWS, ours, score(LABELS, ours), Baselines(baselines, left_out or {}))


@pytest.mark.parametrize(("spread", "result"), [(0.0, "won"), (0.7, "tied"), (1.5, "lost")])
def test_the_verdict_follows_the_interval_of_the_difference(spread, result):
    ours, theirs = noisy(spread), noisy(0.7, 1)
    verdict = against(ours, strongest=baseline(theirs))
    gap = verdict.difference
    assert (verdict.result, verdict.cause) == (result, None)
    assert gap.mean == pytest.approx(log_loss(LABELS, expit(ours)) - log_loss(LABELS, expit(theirs)))
    assert gap.low < gap.mean < gap.high


def test_the_baseline_is_chosen_on_validation_rows():
    assert against(TRUTH, test=baseline(TRUTH, noisy(2)), valid=baseline(noisy(2), TRUTH)).baseline == "valid"


def test_beating_the_base_rate_alone_gives_no_verdict():
    assert against(TRUTH, base_rate=baseline(0 * TRUTH)) is None


@pytest.mark.parametrize(("spread", "result"), [(0.65, "undecided"), (0.7, "undecided"), (1.5, "lost")])
def test_only_a_loss_stands_against_a_baseline_that_was_cut_short_within_reach(spread, result):
    verdict = against(noisy(spread), lightgbm=baseline(noisy(0.7, 1), note="5 trees", minutes=9))
    assert (verdict.result, verdict.cut_short, verdict.minutes_needed) == (result, ("lightgbm",), 9)
    assert ("5 trees" in (verdict.cause or "") and "budget.minutes=9" in verdict.cause) == (result != "lost")


def test_a_clear_win_stands_against_baselines_that_were_cut_short():
    baselines = {"lightgbm": baseline(noisy(0.5), minutes=9), "logistic": baseline(noisy(2), minutes=40)}
    verdict = against(TRUTH, **baselines)
    assert (verdict.result, verdict.cause, verdict.cut_short) == ("won", None, ())


@pytest.mark.parametrize(("spread", "result"), [(0.2, "undecided"), (1.0, "won")])
def test_a_network_that_was_cut_short_could_have_come_as_far_as_the_trees(spread, result):
    verdict = against(TRUTH, lightgbm=baseline(noisy(spread)), deepfm=baseline(noisy(3), minutes=9))
    assert verdict.result == result


def test_a_baseline_that_trails_because_it_was_cut_short_leaves_it_undecided():
    verdict = against(
        TRUTH, lightgbm=baseline(noisy(3), minutes=9, still_improving=True), logistic=baseline(noisy(1))
    )
    assert (verdict.result, verdict.baseline) == ("undecided", "logistic")


def test_without_lightgbm_it_is_undecided_and_other_absences_are_named():
    missing = against(TRUTH, {"lightgbm": "failed: out of memory"}, base_rate=baseline(0 * TRUTH))
    assert missing.result == "undecided"
    assert "out of memory" in missing.cause
    named = against(TRUTH, {"dlrm": "too costly for this budget"}, lightgbm=baseline(noisy(1)))
    assert (named.result, named.not_compared) == ("won", ("dlrm",))


@pytest.mark.parametrize(("spread", "result"), [(2.0, "won"), (0.6, "won"), (0.2, "undecided")])
def test_a_sampled_linear_model_matters_only_if_it_is_close(spread, result):
    baselines = {"lightgbm": baseline(noisy(1)), "logistic": baseline(noisy(spread), minutes=5)}
    assert against(TRUTH, **baselines).result == result


def test_a_baseline_that_was_cut_short_by_an_unknown_time_leaves_it_undecided():
    strongest = baseline(noisy(0.2))
    verdict = against(TRUTH, lightgbm=replace(strongest, scores=replace(strongest.scores, cut_short=True)))
    assert (verdict.result, verdict.minutes_needed) == ("undecided", None)


def test_a_few_clicks_decide_nothing():
    rows = replace(ROWS, subset=np.sort(np.r_[np.flatnonzero(LABELS)[:8], np.flatnonzero(LABELS == 0)]))
    strongest = Baseline(baseline(noisy(3)).scores, noisy(3)[rows.subset, None])
    ours = TRUTH[rows.subset] - 4
    verdict = judge(rows, ours, rows.score(ours), Baselines({"lightgbm": strongest}, {}))
    assert verdict.result == "undecided"
    assert "too few positives (8)" in verdict.cause
