"""The commands split a log by its event time, say so, and keep a run's split when they continue it."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

LOG = ("dataset=file", "dataset.path=log.csv", "dataset.label=clicked")


def write_log(folder, name="log.csv", **columns):
    """A session's rows share their label, which a random split lets a model look up."""
    rng = np.random.default_rng(0)
    sessions = np.arange(1500) // 10
    rows = {
        "shown_at": pd.date_range("2024-03-01", periods=len(sessions), freq="min"),
        "session": np.char.add("s", sessions.astype(str)),
        "clicked": rng.integers(2, size=150)[sessions],
    }
    pd.DataFrame(rows).assign(**columns).sample(frac=1, random_state=0).to_csv(folder / name, index=False)


def split_of(run):
    dataset = yaml.safe_load((run / "config.yaml").read_text())["dataset"]
    return dataset["split"], dataset["time"]


def splits_of(run):
    return json.loads((run / "manifest.json").read_text())["data"]["splits"]


def test_a_fit_reports_no_skill_that_only_a_random_split_would_show(autoctr, brief_fit):
    write_log(autoctr.folder)
    longer = [*brief_fit, *LOG, "trainer.epochs=8", "trainer.max_epochs=8"]
    assert "latest by column 'shown_at'" in autoctr(*longer, "out=auto").out
    assert "drawn at random" in autoctr(*longer, "dataset.split=random", "out=random").out
    by_time, at_random = (
        json.loads((autoctr.folder / run / "metrics.json").read_text())["test"]["logloss"]
        for run in ("auto", "random")
    )
    assert at_random < 0.4 < 0.5 < by_time
    assert split_of(autoctr.folder / "auto") == ("time", "shown_at")


@pytest.mark.parametrize(
    ("keys", "split", "words"),
    [((), ("time", "shown_at"), "latest by"), (("dataset.split=random",), ("random", None), "at random")],
)
def test_inspect_says_the_split_and_its_dataset_file_keeps_it(autoctr, keys, split, words):
    write_log(autoctr.folder)
    assert words in autoctr("inspect", *LOG, *keys, "out=columns").out
    written = yaml.safe_load((autoctr.folder / "columns/dataset.yaml").read_text())
    assert (written["split"], written["time"]) == split
    autoctr("preprocess", "dataset=columns/dataset.yaml", "out=again")
    assert splits_of(autoctr.folder / "again") == splits_of(autoctr.folder / "columns")


def test_a_time_that_is_added_to_the_dataset_file_of_inspect_splits_the_log(autoctr):
    write_log(autoctr.folder, shown_at=None, step=np.arange(1500))
    autoctr("inspect", *LOG, "out=columns")
    config = autoctr.folder / "columns/dataset.yaml"
    config.write_text(config.read_text().replace("time: null", "time: step"))
    autoctr("preprocess", f"dataset={config}", "out=edited")
    assert split_of(autoctr.folder / "edited") == ("time", "step")


@pytest.mark.parametrize(
    "command", ["inspect", "preprocess", "fit", "search", "baselines", "rank-consistency"]
)
def test_a_command_stops_before_it_writes_anything_where_the_time_is_unclear(autoctr, command):
    write_log(autoctr.folder, request_time=lambda rows: rows.shown_at - pd.Timedelta("3s"))
    assert "'shown_at' or 'request_time'" in autoctr.refusal(command, *LOG, "out=run")
    assert not (autoctr.folder / "run").exists()


@pytest.mark.parametrize(
    "key", ["dataset.zone_names.IST=Asia/Kolkata", "dataset.zone_names={IST:Asia/Kolkata}"]
)
def test_the_command_line_names_the_zone_of_an_abbreviation(autoctr, key):
    write_log(autoctr.folder, shown_at=lambda rows: rows.shown_at.astype(str) + " IST")
    assert "dataset.zone_names.IST=" in autoctr.refusal("preprocess", *LOG)
    autoctr("inspect", *LOG, key, "out=columns")
    autoctr("preprocess", "dataset=columns/dataset.yaml", "out=run")
    dataset = yaml.safe_load((autoctr.folder / "run/config.yaml").read_text())["dataset"]
    assert dataset["zone_names"] == {"IST": "Asia/Kolkata"}


@pytest.mark.parametrize(
    "key", ["dataset.refresh=60s", "dataset.joins=[{path:side.csv,key:session,time:since}]"]
)
def test_an_inferred_time_serves_the_settings_that_need_one(autoctr, key):
    write_log(autoctr.folder)
    (autoctr.folder / "side.csv").write_text("session,since,tier\ns1,2024-02-01,a\ns2,2024-02-01,b\n")
    keys = (*LOG, "dataset.user=session", key)
    autoctr("preprocess", *keys, "out=run")
    assert split_of(autoctr.folder / "run") == ("time", "shown_at")
    assert "Set dataset.time" in autoctr.refusal("preprocess", *keys, "dataset.split=random")
    write_log(autoctr.folder, shown_at=None)
    assert "Set dataset.time" in autoctr.refusal("preprocess", *keys)


def test_a_preset_is_split_at_random_unless_a_time_is_named(autoctr):
    for preset in ("avazu", "criteo", "kdd"):
        assert (
            yaml.safe_load(autoctr("fit", f"dataset={preset}", "--cfg").out)["dataset"]["split"] == "random"
        )
    named = yaml.safe_load(autoctr("fit", "dataset=avazu", "dataset.time=hour", "--cfg").out)
    assert named["dataset"]["split"] == "auto"


def test_a_search_from_before_the_key_existed_resumes_with_its_random_split(autoctr, small_search):
    write_log(autoctr.folder)
    autoctr("search", *LOG, *small_search, "dataset.split=random", "budget.trials=1", "out=run")
    run = autoctr.folder / "run"
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["dataset"]["split"]
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    before = splits_of(run)
    autoctr("search", *LOG, "resume=run", "budget.trials=2")
    assert split_of(run) == ("random", None)
    assert splits_of(run) == before
