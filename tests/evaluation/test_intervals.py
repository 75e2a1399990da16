"""Paired intervals, by simulating models that are equally good."""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit, logit

from autoctr_cli.evaluation.intervals import paired_interval
from autoctr_cli.features.encoding.rows import Rows

ROWS, RUNS, LEVEL = 1500, 400, 0.025


def twins(rng, shared=0.0, size=ROWS, **keys):
    """Two models that err in opposite directions, by `shared` and a little in each row."""
    error = 0.3 + rng.normal(0, 0.1, size)
    labels = (rng.random(size) < expit(shared)).astype(np.uint8)
    return Rows(None, labels[:, None], **keys), error, -error


def by_user(rng, shares):
    users = rng.choice(len(shares), ROWS, p=shares / shares.sum())
    return rng.normal(size=len(shares))[users], users.astype(np.uint64) + 1


def drift(rng, memory):
    """A level that forgets over this share of the rows."""
    keep = np.exp(-1 / (memory * ROWS))
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.normal(size=ROWS), zi=[keep * rng.normal()])[0]


def clustered(rng, shares):
    effects, users = by_user(rng, shares)
    return twins(rng, effects, all_users=users)


def persistent(rng, memory):
    return twins(rng, drift(rng, memory), all_times=np.arange(ROWS, dtype=float))


def daily(rng, days):
    day = rng.integers(days, size=ROWS)
    return twins(rng, rng.normal(size=days)[day], all_times=86400.0 * day)


def crossed(rng):
    effects, users = by_user(rng, np.ones(40))
    return twins(rng, effects + drift(rng, 0.015), all_users=users, all_times=np.arange(ROWS, dtype=float))


def rare(rng, clicks, size=4000, **keys):
    """One model predicts too much and one too little, at the same expected loss: the gaps are very skewed."""
    high, low = logit(2 * clicks / size), logit(0.4 * clicks / size)
    on_click, on_other = (np.logaddexp(0, s * high) - np.logaddexp(0, s * low) for s in (-1, 1))
    labels = (rng.random(size) < on_other / (on_other - on_click)).astype(np.uint8)
    return Rows(None, labels[:, None], **keys), np.full(size, high), np.full(size, low)


WORLDS = {
    "independent rows": twins,
    "many users": lambda rng: clustered(rng, np.ones(100)),
    "six users": lambda rng: clustered(rng, np.ones(6)),
    "heavy-tailed users": lambda rng: clustered(rng, 1 / np.arange(1, 301)),
    "passing drift": lambda rng: persistent(rng, 0.01),
    "lasting drift": lambda rng: persistent(rng, 0.1),
    "six days": lambda rng: daily(rng, 6),
    "users and drift": crossed,
    "weights": lambda rng: twins(rng, all_weights=rng.lognormal(0, 1.2, ROWS)),
    "about 30 clicks": lambda rng: rare(rng, 30),
    "about 50 clicks": lambda rng: rare(rng, 50),
    "about 50 clicks of 100 users": lambda rng: rare(
        rng, 50, all_users=rng.integers(1, 101, 4000, np.uint64)
    ),
}


@functools.cache
def results(world, runs=RUNS):
    rng = np.random.default_rng(0)
    return Counter(paired_interval(*world(rng)).result for _ in range(runs))


@pytest.mark.parametrize("name", WORLDS)
def test_equal_models_win_and_lose_no_more_often_than_the_level(name):
    found = results(WORLDS[name])
    assert max(found["won"], found["lost"]) <= stats.binom.ppf(0.99, RUNS, LEVEL)
    assert found["tied"] > RUNS / 3


def test_the_worlds_together_keep_the_level_with_no_allowance_for_luck():
    found = sum(map(results, WORLDS.values()), Counter())
    assert max(found["won"], found["lost"]) <= LEVEL * (found.total() - found["undecided"])


@pytest.mark.parametrize("name", ["many users", "passing drift"])
def test_resampling_rows_that_are_not_independent_wins_too_often(name):
    def without_keys(rng):
        rows, *logits = WORLDS[name](rng)
        return replace(rows, all_users=None, all_times=None), *logits

    assert results(without_keys, 200)["won"] > 4 * LEVEL * 200


@pytest.mark.parametrize(
    ("name", "unit"),
    [("independent rows", "rows"), ("many users", "users"), ("passing drift", "time blocks")],
)
def test_a_better_model_wins_and_a_worse_one_loses(name, unit):
    rows, theirs, _ = WORLDS[name](np.random.default_rng(0))
    ours = theirs + rows.clicks - 0.5
    won, lost = paired_interval(rows, ours, theirs), paired_interval(rows, theirs, ours)
    assert (won.result, lost.result, won.resampled, won.doubt) == ("won", "lost", unit, None)
    assert won.difference.high == pytest.approx(-lost.difference.low)
    assert paired_interval(rows, ours, ours).result == "tied"


def test_independent_rows_get_the_interval_of_a_paired_t_test():
    rows, ours, theirs = twins(np.random.default_rng(0))
    losses = [-np.log(expit((2.0 * rows.clicks - 1) * each)) for each in (ours, theirs)]
    expected = stats.ttest_rel(*losses).confidence_interval()
    nobody = replace(rows, all_users=np.zeros(ROWS, np.uint64), all_times=np.full(ROWS, np.nan))
    for found in (paired_interval(each, ours, theirs) for each in (rows, nobody)):
        assert (found.difference.low, found.difference.high) == pytest.approx(expected, abs=1e-4)
        assert found.resampled == "rows"


def test_a_whole_weight_counts_in_the_mean_as_that_many_rows():
    rng = np.random.default_rng(0)
    rows, ours, theirs = twins(rng, all_weights=(weights := rng.integers(4, size=ROWS)))
    repeated = paired_interval(
        Rows(None, rows.labels.repeat(weights, 0)), ours.repeat(weights), theirs.repeat(weights)
    )
    assert paired_interval(rows, ours, theirs).difference.mean == pytest.approx(repeated.difference.mean)


def test_with_users_and_times_the_interval_is_at_least_as_wide_as_with_either():
    rows, *logits = crossed(np.random.default_rng(0))
    each = (rows, replace(rows, all_users=None), replace(rows, all_times=None))
    both, *single = (gap.high - gap.low for gap in (paired_interval(x, *logits).difference for x in each))
    assert both >= max(single)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"all_labels": np.arange(ROWS)[:, None] < 8}, "too few positives (8)"),
        ({"all_labels": np.arange(ROWS)[:, None] >= 8}, "too few negatives (8)"),
        ({"all_weights": np.where(np.arange(ROWS) < 10, 1e4, 1)}, "of equal weight"),
        ({"all_users": np.ones(ROWS, np.uint64)}, "more users"),
        ({"all_users": np.arange(ROWS, dtype=np.uint64).clip(1000)}, "more users"),
        ({"all_times": np.arange(ROWS) // 500 * 86400.0}, "finer dataset.time"),
        ({"all_times": np.zeros(ROWS)}, "finer dataset.time"),
    ],
)
def test_too_little_evidence_is_undecided_however_large_the_lead(change, cause):
    rows, theirs, _ = twins(np.random.default_rng(0))
    rows = replace(rows, **change)
    found = paired_interval(rows, 6.0 * rows.clicks - 3, theirs)
    assert (found.result, cause in found.doubt) == ("undecided", True)
    assert np.isfinite(list(vars(found.difference).values())).all()
