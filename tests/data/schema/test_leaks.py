"""Outcomes of the click draw a warning, and causes of it do not, however strong."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.data.schema.leaks import find_leaks, leak_sample

SIZES = [(0.002, 150_000), (0.03, 20_000), (0.4, 5_000)]  # click rate and rows


def warnings(labels, **columns):
    """Floats are numbers, and integers are ids."""
    shaped = {n: c if c.dtype.kind == "f" else c.reshape(len(c), -1) for n, c in columns.items()}
    return find_leaks(shaped.items(), labels, labels.mean())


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
    assert not warnings(labels, app=app, as_a_number=app.astype(float))


@pytest.mark.parametrize(("rate", "rows"), [*SIZES, (0.9, 5_000)])
def test_a_steep_cause_is_no_leak(rate, rows):
    rng = np.random.default_rng(0)
    score = rng.normal(size=rows)
    assert not warnings(
        clicks(rng, 3 * score, rate), score=score, grade=RESERVED + np.digitize(score, [-1, 0, 1])
    )


@pytest.mark.parametrize(("rate", "rows"), SIZES)
def test_a_placement_without_clicks_and_a_few_users_who_always_click_are_no_leaks(rate, rows):
    rng = np.random.default_rng(0)
    placement, user = RESERVED + rng.integers(3, size=rows), RESERVED + rng.integers(rows // 50, size=rows)
    always = user < RESERVED + rate * rows / 200
    labels = (always | (rng.random(rows) < rate)) & (placement > RESERVED)
    assert not warnings(labels, placement=placement, hidden=1.0 * (placement == RESERVED))
    assert not warnings(labels | always, user=user)


def test_a_small_placement_that_is_always_clicked_is_no_leak_but_as_rare_an_outcome_is():
    rng = np.random.default_rng(0)
    tab = rng.choice(4, 50_000, p=[0.7, 0.2, 0.098, 0.002])
    labels = rng.random(50_000) < np.array([0.5, 0.1, 0.4, 1])[tab]
    assert set(warnings(labels, tab=RESERVED + tab, bought=RESERVED + (tab == 3))) == {"bought"}


@pytest.mark.parametrize(("rate", "rows"), [(0.5, 50), (0.05, 100), (0.7, 300), (0.002, 5000), (0.99, 2000)])
def test_noise_is_no_leak(rate, rows):
    for rng in map(np.random.default_rng, range(20)):
        assert not warnings(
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
    assert set(warnings(labels, **outcomes)) == set(outcomes)


@pytest.mark.parametrize("rate", [0.002, 0.3, 0.98])
def test_the_number_that_the_label_is_a_threshold_on_is_found(rate):
    played = np.random.default_rng(0).random(50_000)
    assert set(warnings(played < rate, played=played, left=1 - played)) == {"played", "left"}


def test_the_warning_says_what_was_seen_and_the_cure():
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.3
    found = warnings(
        labels,
        liked=1.0 * labels * (rng.random(20_000) < 0.25),
        seen=1.0 * labels + rng.normal(0, 0.3, 20_000),
    )
    assert re.search(r"'liked' may leak .* come only with clicks, and mark 2[3-7]% of them", found["liked"])
    assert re.search(
        r"beyond a threshold in 9\d% of the clicks and in [\d.]+% of the non-clicks", found["seen"]
    )
    assert all(each.endswith("add it to dataset.drop.") for each in found.values())


@pytest.mark.parametrize(
    ("rate", "rows", "least"), [(0.3, 100_000, 30_000), (0.002, 500_000, 1000), (1e-4, 1_000_200, 200)]
)
def test_the_sample_grows_to_hold_enough_clicks(rate, rows, least):
    labels = (np.arange(2_000_000) < rate * 2_000_000).astype(np.uint8)
    at = leak_sample(labels)
    assert (len(np.unique(at)), labels[at].sum()) == (rows, least)


def test_an_id_does_not_look_stronger_for_the_non_clicks_that_a_sample_left_out():
    rng = np.random.default_rng(0)
    labels = rng.random(4000) < 0.3
    app = [
        ("app", (RESERVED + rng.integers(20, size=4000) + 20 * (labels | (rng.random(4000) < 0.05)))[:, None])
    ]
    assert find_leaks(app, labels, 0.3)
    assert not find_leaks(app, labels, 0.002)


def test_a_file_has_its_outcomes_found_and_its_honest_columns_left(tmp_path, load):
    rng, rows = np.random.default_rng(1), 2000
    label = rng.random(rows) < 0.3
    columns = {
        "label": label.astype(int),
        "dwell": label * rng.lognormal(size=rows),
        "watched": np.where(label, rng.normal(size=rows), np.nan),
        "click_id": np.where(label, [f"c{n}" for n in range(rows)], ""),
        "bought": label & (rng.random(rows) < 0.4),
        "events": np.where(label, "view|click", "view|hover"),
        "score": 1.2 * label + rng.normal(size=rows),
        "visitor": [f"v{n % 900}" for n in range(rows)],
    }
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
    found = load(tmp_path / "log.csv").leak_warnings()
    assert set(found) == {"dwell", "watched", "click_id", "bought", "events"}


def test_outcomes_are_found_in_a_process_that_has_trained():
    torch.set_flush_denormal(True)
    test_each_kind_of_outcome_is_found(0.4, 5000, 0)
