"""A live model that nobody feeds, on a synthetic log in which each item's appeal changes every few hours."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.core.metrics import logloss
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.memory.staleness import stale_after

HOUR, DAY = 3600, 86_400
START = pd.Timestamp("2024-03-01")
LIVE = "dataset.refresh=60s", "features.memory=true"


def draw_log(days=16, rows_a_day=4000, items=40):
    """Only a fresh memory knows an item's appeal. The slot's effect never changes."""
    rng = np.random.default_rng(0)
    count = days * rows_a_day
    seconds = np.sort(rng.integers(days * DAY, size=count))
    item = rng.integers(items, size=count)
    slot = rng.integers(3, size=count)
    appeal = rng.normal(0, 1.5, (days * 4, items))[seconds // (6 * HOUR), item]
    return pd.DataFrame(
        {
            "at": START + pd.to_timedelta(seconds, "s"),
            "item": [f"i{number}" for number in item],
            "slot": [f"s{number}" for number in slot],
            "label": (rng.random(count) < expit(appeal - slot)).astype(int),
        }
    )


LOG = draw_log()


def days(first, last):
    return LOG[LOG["at"].between(*(START + pd.Timedelta(days=day) for day in (first, last)), "left")]


@pytest.fixture(scope="session")
def models(shared, brief_fit):
    """The folder of the models, which were fitted on the first 8 days. `updated` has 4 more."""
    folder = shared.folder / "staleness"
    folder.mkdir()
    days(0, 8).to_csv(folder / "log.csv", index=False)
    days(8, 12).to_csv(folder / "next.csv", index=False)
    keys = "dataset=file", f"dataset.path={folder / 'log.csv'}", "dataset.time=at", "dataset.item=item"
    variants = {"live": LIVE, "always-fed": (*LIVE, "features.stale_share=0"), "none": ["features=none"]}
    for name, variant in variants.items():
        shared(*brief_fit, *keys, *variant, f"out={folder / name}")
    update = f"model={folder / 'live'}", f"input={folder / 'next.csv'}", "refit=true"
    shared("update", *update, f"out={folder / 'updated'}")
    return folder


def unfed_loss(folder, rows):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model's memory")
        return logloss(rows.label.to_numpy(), logit(autoctr_cli.load(folder).predict(rows)))


@pytest.mark.parametrize("later", ["0D", "365D"])
@pytest.mark.parametrize("model", ["live", "updated"])
def test_with_a_stale_memory_it_scores_like_a_model_without_one(models, model, later):
    rows = days(13, 16).assign(at=lambda rows: rows["at"] + pd.Timedelta(later))
    without = unfed_loss(models / "none", rows)
    assert unfed_loss(models / model, rows) < 1.015 * without
    assert unfed_loss(models / "always-fed", rows) > 1.05 * without


def test_with_a_fed_memory_it_loses_little(models):
    losses = {
        name: json.loads((models / name / "metrics.json").read_text())["test"]["logloss"]
        for name in ("live", "always-fed", "none")
    }
    assert losses["live"] < 1.015 * losses["always-fed"] < 0.9 * losses["none"]


def test_the_commands_say_how_stale_it_is_for_rows_that_begin_where_the_memory_ends(autoctr, models):
    days(8, 9).to_csv(autoctr.folder / "day.csv", index=False)
    keys = f"model={models / 'live'}", "input=day.csv"
    predicted = autoctr("predict", *keys, "out=scores")
    assert predicted.err.count("memory is 24 hours stale") == 1
    assert "24 hours behind the latest row" in predicted.out

    assert "stale for" not in autoctr("evaluate", *keys, "out=fed").err
    assert not json.loads((autoctr.folder / "fed/metrics.json").read_text())["staleness"]["stale"]
    days(11, 12).to_csv(autoctr.folder / "day.csv", index=False)
    assert "memory is 3 days stale" in autoctr("evaluate", *keys, "out=late").err


@pytest.mark.parametrize("bundled", [False, True])
def test_python_warns_of_a_stale_memory_and_never_of_a_fed_one(autoctr, models, bundled):
    if bundled:
        autoctr("export", f"model={models / 'live'}", "format=bundle", "out=bundle")
    model = runtime.load(autoctr.folder / "bundle/bundle") if bundled else autoctr_cli.load(models / "live")
    rows = days(8, 8.25).astype({"at": str}).to_dict("records")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The model's memory")
        for start in range(0, len(rows), 5):
            model.predict(rows[start : start + 5])
            assert not model.staleness.stale
            model.observe(rows[start : start + 5])

    later = days(8.25, 9).astype({"at": str}).to_dict("records")
    with pytest.warns(UserWarning, match="memory is 18 hours stale"):
        model.predict(later)
    waited = pd.Timestamp(later[-1]["at"]) - pd.Timestamp(rows[-1]["at"])
    assert model.staleness.seconds == waited.total_seconds() - 60
    model.observe(later)
    assert not model.staleness.stale


def test_a_model_without_a_live_memory_has_no_staleness(models):
    assert autoctr_cli.load(models / "none").staleness is None


def test_nights_do_not_make_a_memory_stale_and_one_outage_in_the_log_is_no_night():
    opening_hours = [day * 24 + hour for day in (0, 1, 2, 9, 10) for hour in range(8, 21)]
    assert stale_after(np.array(opening_hours) * HOUR * SECOND, 60 * SECOND) == 24 * HOUR * SECOND
