"""A model that aggregates earlier rows' outcomes, in `evaluate`, `observe`, a server and `update`."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.requests import request_log

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.config.dataset import DatasetSpec, Join
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.features.base import dump_feature
from autoctr_cli.features.families.aggregates import OutcomeAggregate
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.softening import Softening
from autoctr_cli.model.model import Model
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.runtime.storage import BundleContents, write_bundle
from autoctr_cli.serving.server.observations import ObservedLog
from autoctr_cli.serving.server.service import Service
from autoctr_cli.store.variants import Variants

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")

KEY = ["request_id", "item"]
BEND = 20.0
FEATURE = OutcomeAggregate(("user",), "play_time", (Softening(BEND),), half_life=3600.0)
ROLES = {"label": "click", "time": "time", "user": "user", "item": "item", "refresh": "1s"}


def played(requests, seed):
    """A click is played for long, and any other row for a moment."""
    log = request_log(requests, seed=seed).drop(columns="position")
    log["time"] = (pd.to_datetime(log.time) + pd.Timedelta(days=seed)).astype(str)
    seconds = np.random.default_rng(seed).uniform(1, 3, len(log))
    return log.assign(play_time=(seconds * np.where(log.click, 20, 1)).round(1))


@pytest.fixture(scope="module")
def later():
    return played(40, seed=1)


@pytest.fixture(scope="session")
def play_model(shared, quick):
    """A model that reads each user's earlier play times. One cell of its log is empty."""
    log = played(300, seed=0)
    log.loc[len(log) - 1, "play_time"] = None
    log.to_csv(shared.folder / "played.csv", index=False)
    blocks = [{"type": "mlp", "raw": ["dense", "sparse"], "units": 16}]
    architecture = {"blocks": blocks, "features": {"added": [dump_feature(FEATURE)]}}
    (shared.folder / "played.json").write_text(json.dumps(architecture))
    keys = ROLES | {"path": "played.csv", "request": "request_id"}
    dataset = ["dataset=file", "features.memory=true", *(f"dataset.{key}={keys[key]}" for key in keys)]
    options = ["architecture=played.json", "ensemble=1", "baselines=null"]
    shared("final-fit", *dataset, *quick, *options, "out=play-model")
    return shared.folder / "play-model"


def assert_counted(folder, memory, log):
    """The memory has each user's play times in the fit's log and in this one, once each."""
    rows = pd.concat([pd.read_csv(folder.parent / "played.csv"), log]).dropna(subset="play_time")
    by_user = (rows.play_time / (rows.play_time + BEND) / 2).groupby(rows.user)
    expected = np.column_stack([np.log1p(by_user.size()), by_user.sum() / (by_user.size() + 4)])

    encoder = Model.load(folder).encoder
    asked = pd.DataFrame({"user": by_user.size().index, "item": "i1", "time": "2024-03-03", "price": 0})
    events = encoder.events(read_frame(asked, encoder.dialect, encoder.columns), needs_times=True)
    design = memory.design
    numbers = memory.look_up(events.values, events.times).numbers * design.scales + design.means
    assert numbers[:, design.layout.number_positions(FEATURE.columns()[:2])] == pytest.approx(
        expected, abs=1e-4
    )


def calls_of(log):
    """The same traffic in all the forms in which a service may send it."""
    shown = log.drop(columns=["click", "play_time"])
    before_the_clicks = log.assign(click=0, play_time=log.play_time.where(log.click == 0, 0))
    return [shown, before_the_clicks[:90], log[[*KEY, "click", "play_time"]][60:], log[:70], log[50:120]]


@pytest.mark.parametrize("seed", range(4))
def test_an_outcome_counts_once_in_any_form_and_order(play_model, later, tmp_path, seed):
    calls = calls_of(later)
    predictor = autoctr_cli.load(play_model)
    for turn, number in enumerate(np.random.default_rng(seed).permutation(2 * len(calls))):
        predictor.observe(calls[number % len(calls)])
        if turn == 1:
            predictor.save(tmp_path / "saved")
            predictor = autoctr_cli.load(tmp_path / "saved")
    assert_counted(play_model, predictor._model.memory, later)


def test_the_rows_of_the_fit_add_nothing(play_model, later):
    predictor = autoctr_cli.load(play_model)
    predictor.observe(pd.read_csv(play_model.parent / "played.csv"))
    assert_counted(play_model, predictor._model.memory, later[:0])


def test_a_row_is_scored_alike_with_its_outcome_and_without(play_model, later):
    predictor = autoctr_cli.load(play_model)
    assert "play_time" not in predictor.columns
    without = predictor.predict(later.drop(columns="play_time"))
    assert (predictor.predict(later.assign(play_time="junk")) == without).all()


def test_observe_warns_of_outcomes_that_are_absent_or_bad(play_model, later):
    predictor = autoctr_cli.load(play_model)
    with pytest.warns(UserWarning, match="has labels but no column 'play_time'"):
        predictor.observe(later.drop(columns="play_time"))
    with pytest.warns(UserWarning, match="column 'play_time': 'long' is neither a number"):
        predictor.observe(later.assign(play_time=["long", *later.play_time[1:].astype(str)]))
    assert_counted(play_model, predictor._model.memory, later[1:])


def test_evaluate_replays_the_outcomes_that_the_input_has(autoctr, play_model, later, tmp_path):
    later.to_csv(tmp_path / "with.csv", index=False)
    later.drop(columns="play_time").to_csv(tmp_path / "without.csv", index=False)
    predictor = autoctr_cli.load(play_model)
    probabilities = []
    for _, request in later.groupby("request_id", sort=False):
        probabilities.extend(predictor.predict(request))
        predictor.observe(request)
    losses = -np.log(np.where(later.click, probabilities, 1 - np.array(probabilities)))
    autoctr("evaluate", f"model={play_model}", "input=with.csv", "out=scores")
    logloss = json.loads((tmp_path / "scores/metrics.json").read_text())["logloss"]
    assert logloss == pytest.approx(losses.mean(), abs=1e-5)
    assert autoctr("evaluate", f"model={play_model}", "input=without.csv").err.count("'play_time'") == 1


def test_an_update_adds_the_outcomes_of_rows_that_it_has_counted(autoctr, play_model, later, tmp_path):
    later[:30].drop(columns="play_time").to_csv(tmp_path / "first.csv", index=False)
    later.to_csv(tmp_path / "second.csv", index=False)
    output = autoctr("update", f"model={play_model}", "input=first.csv", "train=false", "out=first")
    assert output.err.count("'play_time'") == 1
    autoctr("update", "model=first", "input=second.csv", "out=second")
    assert json.loads((tmp_path / "second/update.json").read_text())["late_outcomes"] == 30
    assert_counted(play_model, Model.load(tmp_path / "second").memory, later)


def test_a_server_logs_the_outcomes_and_replays_them(play_model, later, tmp_path, monkeypatch):
    # Nothing is scored, so any graph spares the test an export.
    graph = (Path(__file__).parents[1] / "stored/release-0.3/bundle/graph.onnx").read_bytes()
    monkeypatch.setattr(Bundle, "predict", lambda *_: None)
    monkeypatch.setattr(Bundle, "rank", lambda *_: None)
    model = Model.load(play_model)
    write_bundle(tmp_path / "bundle", BundleContents("id", model.encoder, model.memory, model.ledger, graph))
    with contextlib.closing(ObservedLog(tmp_path / "log", 10**9)) as observations:
        service = Service(tmp_path / "bundle", runtime.load, observations)
        for rows in calls_of(later):
            service.observe(rows.to_dict("records"), None)
    with contextlib.closing(ObservedLog(tmp_path / "log", 10**9)) as observations:
        assert_counted(
            play_model, Service(tmp_path / "bundle", runtime.load, observations).bundle.memory, later
        )


def proposed_columns(variants):
    flat = variants.flat
    parts = [(flat.rows("train"), flat.rows("valid"))]
    sample = Sample.of_held_out(flat.encoder, parts, variants.design_of(flat), variants.cells)
    return {feature.column for feature in OutcomeAggregate.propose(sample.schema)}


def test_only_the_outcomes_of_single_rows_are_proposed(tmp_path):
    log = played(500, seed=0)
    log["item"] = np.char.add("i", (np.arange(len(log)) // 3).astype(str))
    log["click"] = np.random.default_rng(0).integers(2, size=len(log)).repeat(3)[: len(log)]
    log["play_time"] = log.play_time + 100 * log.click
    log["is_like"] = np.where(log.click * (log.index % 4 == 0), "yes", "no")
    log["dwell"] = log.play_time
    log["lifetime_clicks"] = log.groupby("item").click.transform("sum")
    log.to_csv(tmp_path / "log.csv", index=False)
    log.groupby("item").click.mean().rename("lifetime_rate").to_csv(tmp_path / "items.csv")
    joins = (Join(str(tmp_path / "items.csv"), ("item",)),)
    spec = DatasetSpec(path=str(tmp_path / "log.csv"), joins=joins, drop=("dwell",), **ROLES)
    variants = Variants(spec, FeatureSettings(), tmp_path / "cache")
    assert {"lifetime_clicks", "lifetime_rate"} <= set(variants.flat.summary.notices.suspects_left_out)
    assert proposed_columns(variants) == {"play_time", "is_like"}


@pytest.mark.parametrize("session_rows", [2, 3])
def test_a_sessions_total_is_not_aggregated_since_it_tells_of_the_clicks_to_come(tmp_path, session_rows):
    rng = np.random.default_rng(0)
    sessions = np.arange(12_000) // session_rows
    log = pd.DataFrame({"user": rng.integers(100, size=len(sessions))[sessions]})
    log["item"] = rng.integers(50, size=len(log))
    log["time"] = 1_709_251_200 + 60 * log.index
    log["click"] = (rng.random(len(log)) < 0.03).astype(int)
    log["is_like"] = log.click * (rng.random(len(log)) < 0.5)
    log["session_clicks"] = log.click.groupby(sessions).transform("sum")
    log.to_csv(tmp_path / "log.csv", index=False)
    variants = Variants(DatasetSpec(path=str(tmp_path / "log.csv"), **ROLES), FeatureSettings(), tmp_path)
    assert set(variants.outcome_columns) == {"is_like", "session_clicks"}
    assert proposed_columns(variants) == {"is_like"}


def test_a_stated_outcome_is_aggregated_and_no_feature_although_nothing_suspects_it(tmp_path):
    log = played(300, seed=0)
    seconds = np.random.default_rng(0).integers(60, size=len(log))
    log["play_time"] = [f"00:01:{number:02}" for number in seconds]
    log["refund"] = seconds
    log.to_csv(tmp_path / "log.csv", index=False)
    keys = {"outcome_columns": ("Play_Time", "refund"), "drop": ("refund",)}
    spec = DatasetSpec(path=str(tmp_path / "log.csv"), **keys, **ROLES)
    variants = Variants(spec, FeatureSettings(), tmp_path / "cache")
    assert not {"play_time", "refund"} & set(variants.flat.encoder.columns)
    assert proposed_columns(variants) == {"play_time"}
