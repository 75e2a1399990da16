"""Outcomes of the click are suspected, and causes of it are not, however strong."""

import re

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.data.schema.leaks.evidence import Column, Target
from autoctr_cli.data.schema.leaks.finding import find_leaks
from autoctr_cli.data.schema.leaks.names import is_outcome_name

SIZES = [(0.002, 150_000), (0.03, 20_000), (0.4, 5_000)]  # click rate and rows


def suspects(labels, weights=None, **columns):
    """Floats are numbers, and integers are ids, of which the first stands for "no"."""
    inputs = [
        Column(name, values)
        if values.dtype.kind == "f"
        else Column(name, values.reshape(len(values), -1), blank_ids=(MISSING, RESERVED))
        for name, values in columns.items()
    ]
    return find_leaks(inputs, Target(labels, np.ones(len(labels)) if weights is None else weights))


def event(rng, labels, in_clicks, in_non_clicks):
    return 1.0 * (rng.random(len(labels)) < np.where(labels, in_clicks, in_non_clicks))


def clicks(rng, logits, rate):
    shift = brentq(lambda shift: expit(logits[:30_000] + shift).mean() - rate, -40, 40, xtol=0.01)
    return rng.random(len(logits)) < expit(logits + shift)


def popular(rng, values, rows):
    shares = 1 / np.arange(1, values + 1)
    return RESERVED + rng.choice(values, rows, p=shares / shares.sum())


@pytest.mark.parametrize("seed", range(12))
def test_a_strong_id_on_a_log_of_rare_clicks_is_no_leak(seed):
    rng = np.random.default_rng(seed)
    values = (40, 300, 1000)[seed % 3]
    app = popular(rng, values, 150_000)
    effects = rng.normal(size=RESERVED + values)
    effects[RESERVED + rng.choice(np.arange(values // 4, values), values // 8, replace=False)] += 7.5
    labels = clicks(rng, effects[app], 0.002)
    assert roc_auc_score(labels[:50_000], effects[app][:50_000]) > 0.95
    assert not suspects(labels, app=app, as_a_number=app.astype(float))


@pytest.mark.parametrize(("rate", "rows"), [*SIZES, (0.9, 5_000)])
def test_a_steep_cause_is_no_leak(rate, rows):
    rng = np.random.default_rng(0)
    score = rng.normal(size=rows)
    assert not suspects(
        clicks(rng, 3 * score, rate), score=score, grade=RESERVED + np.digitize(score, [-1, 0, 1])
    )


@pytest.mark.parametrize(("rate", "rows"), SIZES)
def test_a_placement_without_clicks_and_a_few_users_who_always_click_are_no_leaks(rate, rows):
    rng = np.random.default_rng(0)
    placement, user = RESERVED + rng.integers(3, size=rows), RESERVED + rng.integers(rows // 50, size=rows)
    always = user < RESERVED + rate * rows / 200
    labels = (always | (rng.random(rows) < rate)) & (placement > RESERVED)
    assert not suspects(labels, placement=placement, hidden=1.0 * (placement == RESERVED))
    assert not suspects(labels | always, user=user)


def test_a_small_placement_that_is_always_clicked_is_no_leak_but_as_rare_an_outcome_is():
    rng = np.random.default_rng(0)
    tab = rng.choice(4, 50_000, p=[0.7, 0.2, 0.098, 0.002])
    labels = rng.random(50_000) < np.array([0.5, 0.1, 0.4, 1])[tab]
    bought = labels & (rng.random(50_000) < 0.005)
    assert set(suspects(labels, tab=RESERVED + tab, bought=RESERVED + bought)) == {"bought"}


@pytest.mark.parametrize(("rate", "rows"), [(0.5, 50), (0.05, 100), (0.7, 300), (0.002, 5000), (0.99, 2000)])
def test_noise_is_no_leak(rate, rows):
    for rng in map(np.random.default_rng, range(20)):
        assert not suspects(
            rng.permutation(rows) < rate * rows,
            number=rng.normal(size=rows),
            sparse=np.where(rng.random(rows) < 0.02, rng.normal(size=rows), np.nan),
            empty=np.full(rows, np.nan),
            flag=RESERVED + (rng.random(rows) < 0.05),
            user=rng.integers(10 * rows, size=rows),
            tags=rng.integers(30, size=(rows, 3)),
            unknown=np.full(rows, UNKNOWN),
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rate", "rows"), SIZES)
def test_each_kind_of_outcome_is_found(rate, rows, seed):
    rng = np.random.default_rng(seed)
    labels, seconds, other = rng.random(rows) < rate, rng.lognormal(size=rows), rng.integers(50, size=rows)
    bought = labels & (rng.random(rows) < 50 / labels.sum())
    noisy = labels ^ (rng.random(rows) < min(0.05, 3 * rate))
    outcomes = {
        "copy": RESERVED + labels,
        "copy_under_many_values": RESERVED + other + 50 * labels,
        "noisy_copy": RESERVED + noisy,
        "noisy_opposite": 1.0 - noisy,
        "like_with_slips": 1.0 * ((labels & (rng.random(rows) < 0.4)) | (rng.random(rows) < rate / 1000)),
        "rare_purchase": bought * seconds,
        "rare_refund": -1.0 * bought * seconds,
        "status": RESERVED + np.where(bought, 4, other % 4),
        "dwell_or_zero": labels * seconds,
        "dwell_or_missing": np.where(labels, seconds, np.nan),
        "time_on_page": seconds * np.where(labels, 100, 1),
        "order_id": np.where(bought, UNKNOWN, MISSING),
        "recurring_order_id": np.where(labels, RESERVED + rng.integers(labels.sum(), size=rows), MISSING),
        "events": np.c_[RESERVED + other, np.where(labels, RESERVED + 50, MISSING)],
    }
    assert set(suspects(labels, **outcomes)) == set(outcomes)


@pytest.mark.parametrize("rate", [0.002, 0.3, 0.98])
def test_the_number_that_the_label_is_a_threshold_on_is_found(rate):
    played = np.random.default_rng(0).random(50_000)
    assert set(suspects(played < rate, played=played, left=1 - played)) == {"played", "left"}


def test_the_reason_says_what_was_seen():
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.3
    reasons = suspects(labels, a=event(rng, labels, 0.25, 0), b=labels + rng.normal(0, 0.3, 20_000))
    assert re.search(r"come only with clicks, and mark 2[3-7]% of them", reasons["a"])
    assert re.search(r"threshold in 9\d% of the clicks and in [\d.]+% of the non-clicks", reasons["b"])


def test_an_id_does_not_look_stronger_for_the_non_clicks_that_a_sample_left_out():
    rng = np.random.default_rng(0)
    labels = rng.random(4000) < 0.3
    app = RESERVED + rng.integers(20, size=4000) + 20 * (labels | (rng.random(4000) < 0.05))
    assert suspects(labels, app=app)
    assert not suspects(labels, np.where(labels, 1.0, 200.0), app=app)


@pytest.mark.parametrize(
    ("rate", "in_clicks", "in_non_clicks"),
    [(0.45, 0.03, 0.005), (0.3, 0.04, 0.002), (0.3, 0.005, 0.0001), (0.03, 0.1, 0.001)],
)
def test_a_weak_outcome_is_found_whatever_its_name(rate, in_clicks, in_non_clicks):
    rng = np.random.default_rng(0)
    labels = rng.random(60_000) < rate
    flag = event(rng, labels, in_clicks, in_non_clicks)
    assert roc_auc_score(labels, flag) < 0.56
    weak = {
        "number": flag,
        "category": RESERVED + flag.astype(int),
        "amount": flag * rng.lognormal(size=60_000),
    }
    user = popular(rng, 2000, 60_000)
    for name, values in weak.items():
        assert set(suspects(labels, user=user, **{name: values})) == {name}


def test_an_event_that_comes_with_an_outcome_is_one_too():
    rng = np.random.default_rng(0)
    labels = rng.random(40_000) < 0.1
    first = event(rng, labels, 0.2, 0.002)
    second = np.maximum(first * (rng.random(40_000) < 0.2), rng.random(40_000) < 0.008)
    unrelated = event(rng, labels, 0.048, 0.008)  # as strong as the second
    assert not suspects(labels, second=second)
    assert set(suspects(labels, first=first, second=second, unrelated=unrelated)) == {"first", "second"}


def test_a_name_lowers_the_evidence_that_is_needed_and_is_never_enough():
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.1
    related = event(rng, labels, 0.05, 0.01)
    unrelated = event(rng, labels, 0.01, 0.01)
    assert not suspects(labels, on_sale=related, is_hidden=unrelated, dismissed=unrelated)
    assert set(suspects(labels, shared=related, dismissed=unrelated)) == {"shared", "dismissed"}


def test_a_name_that_speaks_of_the_past_is_not_that_of_an_outcome():
    assert all(map(is_outcome_name, ["is_like", "addToCart", "dwell_time_ms", "Purchased"]))
    assert not any(map(is_outcome_name, ["likes", "user_click_rate", "purchased_before", "duration_ms"]))


@pytest.mark.parametrize("name", ["flag", "is_follow"])
@pytest.mark.parametrize("about", ["user", "item", "pair"])
def test_a_rare_strong_fact_about_the_user_or_the_item_is_no_leak(about, name):
    rng = np.random.default_rng(0)
    user = rng.integers(300, size=30_000)
    item = rng.integers(100, size=30_000)
    owner = {"user": user, "item": item, "pair": 100 * user + item}[about]
    fact = rng.permutation(owner.max() + 1)[owner] < 0.02 * owner.max()
    labels = rng.random(30_000) < np.where(fact, 0.85, 0.3)
    columns = {name: 1.0 * fact, "outcome": event(rng, labels, 0.3, 0)}
    assert set(suspects(labels, **columns)) == {name, "outcome"}
    assert set(suspects(labels, user=RESERVED + user, item=RESERVED + item, **columns)) == {"outcome"}


def test_an_outcome_of_impressions_that_were_logged_twice_is_no_fact_about_them():
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.4
    columns = {
        "user": RESERVED + rng.integers(2000, size=20_000),
        "item": RESERVED + rng.integers(2000, size=20_000),
        "outcome": event(rng, labels, 0.05, 0.003),
    }
    rows = np.r_[:20_000, :2000]
    assert set(suspects(labels[rows], **{name: values[rows] for name, values in columns.items()})) == {
        "outcome"
    }


def test_a_few_repeated_impressions_that_share_an_outcome_do_not_clear_it():
    rng = np.random.default_rng(0)
    labels = rng.random(50_000) < 0.4
    columns = {
        "user": RESERVED + rng.integers(5000, size=50_000),
        "item": RESERVED + rng.integers(5000, size=50_000),
        "outcome": event(rng, labels, 0.1, 0.003),
    }
    repeated = np.flatnonzero((columns["outcome"] != columns["outcome"].min()) & labels)[:5]
    rows = np.r_[:50_000, repeated]
    repeats_without_clicks = np.r_[labels, np.zeros(len(repeated), bool)]
    with_repeats = {name: values[rows] for name, values in columns.items()}
    assert set(suspects(repeats_without_clicks, **with_repeats)) == {"outcome"}


@pytest.mark.parametrize(("rate", "rows"), [*SIZES, (0.3, 300), (0.85, 5000)])
def test_a_rare_cause_that_nearly_quadruples_the_odds_is_no_leak(rate, rows):
    rng = np.random.default_rng(0)
    on_sale = 1.0 * (rng.random(rows) < 0.02)
    assert not suspects(clicks(rng, 1.3 * on_sale, rate), on_sale=on_sale)


def test_a_label_that_a_known_column_settles_may_be_settled_by_another():
    rng = np.random.default_rng(0)
    age = 1.0 * rng.integers(80, size=20_000)
    is_pupil = 1.0 * ((age < 16) & (rng.random(20_000) < 0.15))
    unmarried = rng.random(20_000) < np.interp(age, [16, 80], [1, 0])
    assert suspects(unmarried, is_pupil=is_pupil)
    assert not suspects(unmarried, age=age, is_pupil=is_pupil)


def test_outcomes_are_found_in_a_process_that_has_trained():
    torch.set_flush_denormal(True)
    test_each_kind_of_outcome_is_found(0.4, 5000, 0)
