"""Impressions and outcomes that arrive apart, in `observe`, in a server and in `update`.

What they leave in the memory is compared with one pass over the clean log, which no ledger takes part in.
"""

import contextlib
import json
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.requests import request_log
from sklearn.metrics import roc_auc_score

import autoctr_cli
from autoctr_cli import UserError, runtime
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.data.schema.delays import with_delay
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.features.identity.labelled import LabelledReader
from autoctr_cli.features.identity.storage import empty_ledger
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating import members
from autoctr_cli.report.page import Headline
from autoctr_cli.report.pages.update import lead_with_update
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.runtime.storage import BundleContents, write_bundle
from autoctr_cli.serving.server.observations import ObservedLog
from autoctr_cli.serving.server.service import Service

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")

KEY = ["request_id", "item"]
WINDOW_SECONDS = 1800


def moved(times, seconds):
    return (pd.to_datetime(times) + pd.to_timedelta(seconds, "s")).astype(str)


def with_click_times(log):
    """Each click comes up to 25 minutes after its impression."""
    delays = np.random.default_rng(0).integers(1, 1500, len(log)) * log.click
    return log.assign(delay=delays, click_time=moved(log.time, delays))


def shown(log):
    return log.drop(columns=["click", "delay", "click_time"], errors="ignore")


def clicks(log):
    return log.loc[log.click == 1, [*KEY, "click_time"]]


def counts(model, memory, rows):
    """What a memory gives these rows, shortly after the last of them and when all their clicks are in."""
    last = pd.Series(rows.time.max(), rows.index)
    asked = pd.concat([rows.assign(time=moved(last, seconds)) for seconds in (2, 300, 2000)])
    chunk = read_frame(asked, model.encoder.dialect, model.encoder.columns)
    events = model.encoder.events(chunk, needs_times=True)
    return memory.look_up(events.values, events.times).numbers


def assert_counted(folder, memory, log):
    """The `memory` is that of the model in `folder` after exactly the rows of `log`."""
    model = Model.load(folder)
    chunk = read_frame(log, model.encoder.dialect, list(log))
    if "delay" in log:
        chunk = with_delay(chunk, "click", log.delay.to_numpy())
    clean = model.memory.observe(labelled_events(model.encoder, chunk, Outcomes(("click",), None, 1.0)))
    assert counts(model, memory, log) == pytest.approx(counts(model, clean, log), abs=1e-3)


def observing(folder, *calls):
    predictor = autoctr_cli.load(folder)
    for rows in calls:
        predictor.observe(rows)
    return predictor._model.memory


@pytest.fixture(scope="module")
def later():
    return request_log(requests=600, seed=1, position_bias=0.7)


@pytest.fixture(scope="module")
def few(later):
    return later[later.request_id.isin(later.request_id.unique()[:12])]


@pytest.fixture(scope="session")
def streams_model(shared, quick):
    """A model of impressions with a file of clicks."""
    log = with_click_times(request_log(position_bias=0.7))
    shown(log).to_csv(shared.folder / "shown.csv", index=False)
    clicks(log).to_csv(shared.folder / "clicks.csv", index=False)
    keys = {"path": "shown.csv", "label": "click", "time": "time", "user": "user", "item": "item"}
    keys |= {"request": "request_id", "position": "position", "refresh": "1s"}
    keys["outcomes"] = f"[{{path:clicks.csv,key:[request_id,item],time:click_time,window:{WINDOW_SECONDS}s}}]"
    dataset = ["dataset=file", *(f"dataset.{key}={value}" for key, value in keys.items())]
    options = ["features.memory=true", "budget.trials=1", "searcher.members=[network]", "baselines=null"]
    shared("fit", *dataset, *quick, *options, "refit=true", "out=streams-model")
    return shared.folder / "streams-model"


# Identity by request and item


@pytest.mark.parametrize("seed", range(3))
def test_impressions_and_outcomes_count_once_in_any_order(request_model, few, seed):
    calls = [
        shown(few),
        shown(few).sample(frac=0.5, random_state=seed).to_dict("records"),
        shown(few).assign(price=9.0, sent_at=seed),
        few[[*KEY, "click"]],
        few.loc[few.click == 1, [*KEY, "click"]].to_dict("records"),
        few[:20].drop(columns="request_id"),
        few[10:30],
    ]
    order = np.random.default_rng(seed).permutation(len(calls))
    assert_counted(request_model, observing(request_model, *(calls[number] for number in order)), few)


@pytest.mark.parametrize("columns", [KEY, [*KEY, "time"], [*KEY, "time", "user", "price"]])
def test_one_call_may_hold_impressions_and_outcomes(request_model, few, columns):
    rows = shown(few).to_dict("records") + few.loc[few.click == 1, [*columns, "click"]].to_dict("records")
    np.random.default_rng(0).shuffle(rows)
    assert_counted(request_model, observing(request_model, rows, rows), few)


def test_a_bad_outcome_keeps_the_impressions_of_its_call_out(request_model, few):
    predictor = autoctr_cli.load(request_model)
    before = predictor._model.memory
    with pytest.raises(UserError, match=r"rows with an outcome.*row 0, column 'item'"):
        predictor.observe([*shown(few).to_dict("records"), {"request_id": "r", "item": None, "click": 1}])
    assert predictor._model.memory is before


def test_a_row_that_comes_again_with_other_cells_adds_only_its_click(request_model, few):
    again = few.assign(time=moved(few.time, 40), user="somebody else").drop(columns="position")
    assert_counted(request_model, observing(request_model, shown(few), again), few.assign(delay=40))


def test_the_rows_of_the_training_log_are_known_by_request_and_item(request_model):
    log = request_log(position_bias=0.7).tail(50)
    predictor = autoctr_cli.load(request_model)
    before = predictor._model.memory
    predictor.observe(log.assign(user="somebody else"))
    assert predictor._model.memory is before
    predictor.observe(log.loc[log.click == 0, KEY].tail(1).assign(click=1))
    assert predictor._model.memory is not before


def test_an_id_that_recurs_days_later_is_another_impression(request_model, few):
    recurring = few.assign(time=moved(few.time, 3 * 86400))
    memory = observing(request_model, shown(few), shown(recurring), recurring[[*KEY, "click"]])
    assert_counted(request_model, memory, pd.concat([few.assign(click=0), recurring]))


def test_the_rows_of_a_request_get_its_first_time_also_across_calls(request_model, few):
    lateness = 5 * (few.position - 1)
    logged = few.assign(time=moved(few.time, lateness))
    memory = observing(request_model, logged[few.position <= 2], logged[few.position > 2])
    assert_counted(request_model, memory, few.assign(delay=lateness))


def test_rows_with_an_empty_id_are_told_apart_by_their_cells(request_model, few):
    partly = few.assign(request_id=few.request_id.where(few.index % 2 == 0))
    assert_counted(request_model, observing(request_model, shown(partly), partly, few), few)
    with pytest.raises(UserError, match=r"row 1, column 'request_id'.*which impression"):
        observing(request_model, partly[[*KEY, "click"]])


def test_without_an_item_the_rows_of_a_request_are_told_apart_by_their_cells(request_model, few):
    predictor = autoctr_cli.load(request_model)
    model = predictor._model
    model.ledger = empty_ledger(model.encoder)
    reader = LabelledReader(model.encoder, model.ledger.scheme, Respeller(model.encoder))
    predictor._labelled = reader
    for rows in (shown(few), few[:9], few):
        predictor.observe(rows)
    assert_counted(request_model, model.memory, few)
    with pytest.raises(UserError, match="no column 'user'"):
        predictor.observe(few[[*KEY, "click"]])


@pytest.mark.parametrize("name", ["clik", "clicked", "isClick", "label", "y"])
def test_a_misnamed_label_is_refused(request_model, few, name):
    with pytest.raises(UserError, match=f"no column 'click', but has '{name}'"):
        observing(request_model, few.rename(columns={"click": name}).to_dict("records"))


@pytest.mark.parametrize("labelled", [True, False])
def test_impressions_that_lack_a_column_are_not_taken_for_outcomes(request_model, few, labelled):
    with pytest.raises(UserError, match="no column 'time'"):
        observing(request_model, (few if labelled else shown(few)).drop(columns="time"))


def test_what_is_remembered_and_what_waits_is_bounded_by_the_horizon(request_model, later):
    predictor = autoctr_cli.load(request_model)
    ledger = predictor._model.ledger
    predictor._model.ledger = replace(ledger, scheme=replace(ledger.scheme, horizon=100))
    for start in range(0, 400, 50):
        predictor.observe(shown(later[start : start + 50]))
        predictor.observe(
            [{"request_id": f"unknown {start + n}", "item": "i1", "click": 1} for n in range(5)]
        )
    (remembered,) = predictor._model.ledger.remembered
    assert 100 <= sum(rows.size for rows in (remembered.main, remembered.recent) if rows) <= 135
    assert len(remembered.waiting.keys) == 10


# Files of outcomes


@pytest.mark.parametrize("clicks_first", [False, True])
def test_a_click_counts_from_its_own_time_and_within_the_window_also_after_saving(
    streams_model, few, tmp_path, clicks_first
):
    log = with_click_times(few)
    too_late = log[log.click == 0].head(3)
    too_late = too_late[KEY].assign(click_time=moved(too_late.time, WINDOW_SECONDS + 1))
    twice = clicks(log).assign(click_time=lambda rows: moved(rows.click_time, 60))
    outcomes = pd.concat([twice, clicks(log), too_late])
    first, second = (outcomes, shown(log)) if clicks_first else (shown(log), outcomes)
    predictor = autoctr_cli.load(streams_model)
    predictor.observe(first)
    predictor.save(tmp_path / "saved")
    assert_counted(streams_model, observing(tmp_path / "saved", second, first, second), log)


def test_rows_may_bring_the_times_of_their_clicks(streams_model, few):
    log = with_click_times(few)
    joined = shown(log).assign(click_time=log.click_time.where(log.click == 1))
    assert_counted(streams_model, observing(streams_model, joined), log)


def test_a_server_keeps_both_streams_through_a_restart_and_a_swap(
    autoctr, streams_model, few, tmp_path, monkeypatch
):
    log = with_click_times(few)
    shown(log[:20]).to_csv(tmp_path / "shown.csv", index=False)
    clicks(log[:10]).to_csv(tmp_path / "clicks.csv", index=False)
    autoctr(
        "update", f"model={streams_model}", "input=shown.csv", "outcomes=clicks.csv", "train=false", "out=new"
    )
    # Nothing is scored, so any graph spares the test two exports.
    graph = (Path(__file__).parents[1] / "stored/release-0.3/bundle/graph.onnx").read_bytes()
    monkeypatch.setattr(Bundle, "predict", lambda *_: None)
    monkeypatch.setattr(Bundle, "rank", lambda *_: None)
    for name, folder in {"old": streams_model, "new": tmp_path / "new"}.items():
        model = Model.load(folder)
        contents = BundleContents(name, model.encoder, model.memory, model.ledger, graph)
        write_bundle(tmp_path / f"{name}.bundle", contents)

    requests = [rows for _, rows in log.groupby("request_id", sort=False)]
    with contextlib.closing(ObservedLog(tmp_path / "log", 10**9)) as observations:
        service = Service(tmp_path / "old.bundle", runtime.load, observations)
        assert service.observe(clicks(requests[-1]).to_dict("records"), None) == 0
        both = [*clicks(requests[0]).to_dict("records"), *shown(requests[0]).to_dict("records")]
        assert [service.observe(both, "retried") for _ in range(2)] == [len(both), 0]
        for rows in requests[1:-1]:
            assert service.observe(shown(rows).to_dict("records"), None) == len(rows)
            assert service.observe(clicks(rows).to_dict("records"), None) == rows.click.sum()
    for bundle in ("old.bundle", "old.bundle", "new.bundle"):  # from the log, its snapshot, and the log again
        with contextlib.closing(ObservedLog(tmp_path / "log", 10**9)) as observations:
            service = Service(tmp_path / bundle, runtime.load, observations)
            service.observe(shown(requests[-1]).to_dict("records"), None)
            assert_counted(streams_model, service.bundle.memory, log)
    with contextlib.closing(sqlite3.connect(tmp_path / "log/observed.sqlite")) as database:
        assert {kind for (kind,) in database.execute("SELECT kind FROM batches")} == {"shown", "outcomes"}


# Updates


@pytest.fixture
def learnt(monkeypatch):
    """The rows that each call trains a network on."""
    calls = []

    def train_further(member, rows, *others):
        calls.append(rows)
        members.train_further(member, rows, *others)

    monkeypatch.setattr("autoctr_cli.model.updating.update.train_further", train_further)
    return calls


def summary(folder):
    return json.loads((folder / "update.json").read_text())


def test_updates_learn_every_row_once_with_its_final_label(autoctr, streams_model, later, tmp_path, learnt):
    log = with_click_times(later)
    cuts = ["2024", log.time.iloc[1000], log.time.iloc[2000], "2025"]
    model = streams_model
    for number in range(3):
        start, end = cuts[number : number + 2]
        shown(log[log.time.between(start, end, "left")]).to_csv(tmp_path / "shown.csv", index=False)
        clicks(log[log.click_time.between(start, end, "left")]).to_csv(tmp_path / "clicks.csv", index=False)
        autoctr(
            "update",
            f"model={model}",
            "input=shown.csv",
            "outcomes=clicks.csv",
            "refit=true",
            f"out=u{number}",
        )
        model = tmp_path / f"u{number}"
    first, second, third = (summary(tmp_path / f"u{number}") for number in range(3))
    assert first["unresolved"] == second["resolved"] > 100
    assert second["earlier_outcomes"] == ((log.time < cuts[1]) & (log.click_time >= cuts[1])).sum() > 0
    assert_counted(streams_model, Model.load(model).memory, log)

    rows_by_network = learnt[:: len(Model.load(model).networks)]
    times = np.concatenate([rows.times for rows in rows_by_network])
    labels = np.concatenate([rows.clicks for rows in rows_by_network])
    resolved = log[: len(log) - third["unresolved"]]
    seconds = (pd.to_datetime(resolved.time) - pd.Timestamp(0)).dt.total_seconds()
    assert sorted(zip(times, labels, strict=True)) == sorted(zip(seconds, resolved.click, strict=True))


def test_unresolved_rows_are_not_learnt_as_negatives_after_a_file_was_skipped(
    autoctr, streams_model, later, tmp_path
):
    log = with_click_times(later)
    for name, rows in {"first": log[:100], "third": log[2000:2200]}.items():  # the first are all unresolved
        shown(rows).to_csv(tmp_path / f"{name}.csv", index=False)
        clicks(rows[rows.click_time <= rows.time.max()]).to_csv(tmp_path / f"{name}-clicks.csv", index=False)
    autoctr("update", f"model={streams_model}", "input=first.csv", "outcomes=first-clicks.csv", "out=first")
    assert (tmp_path / "first/unresolved.safetensors").exists()
    keys = ["input=third.csv", "outcomes=third-clicks.csv", "train=false", "out=third"]
    assert "are not learnt from" in " ".join(autoctr("update", "model=first", *keys).err.split())
    assert not (tmp_path / "third/unresolved.safetensors").exists()


def test_an_update_scores_whole_requests_of_which_it_has_counted_some_rows(
    autoctr, request_model, later, tmp_path, learnt
):
    later = later[later.time < later.time.iloc[1000]]
    is_known = (later.position == 2) & (later.time == later.time.max())
    predictor = autoctr_cli.load(request_model)
    predictor.observe(later[is_known])
    predictor.save(tmp_path / "old")
    later.sample(frac=1, random_state=0).to_csv(tmp_path / "later.csv", index=False)
    printed = autoctr("update", "model=old", "input=later.csv", "out=new").out
    assert all(words in printed for words in ("request AUC", "NDCG@10", "MRR", "Verdict on ranking"))
    result = summary(tmp_path / "new")
    assert (result["rows"], result["repeated"]) == (len(later) - 1, 1)

    scored = later.tail(result["comparison"]["rows"] + 1)
    assert scored.position.iloc[0] == 1
    replayed = autoctr_cli.load(request_model)
    replayed.observe(later.drop(scored.index))
    losses = []
    aucs = []
    for _, rows in scored.groupby("time"):
        is_new = ~is_known[rows.index]
        new_clicks = rows.click[is_new]
        probabilities = replayed.predict(rows)[is_new]
        losses += list(-np.log(np.where(new_clicks, probabilities, 1 - probabilities)))
        if new_clicks.nunique() == 2:
            aucs.append(roc_auc_score(new_clicks, replayed.predict(rows.drop(columns="position"))[is_new]))
        replayed.observe(rows)
    assert result["comparison"]["old"]["logloss"] == pytest.approx(np.mean(losses), abs=1e-4)
    assert result["comparison"]["old"]["request_auc"] == pytest.approx(np.mean(aucs), abs=1e-4)

    new = Model.load(tmp_path / "new")
    assert new.looks_across
    assert new.calibrations[0].alone
    assert all(rows.offsets is not None and not rows.requests.is_alone.any() for rows in learnt)
    headline, _ = lead_with_update(tmp_path / "new", Headline("", ""), {})
    assert "Within requests" in headline.detail
