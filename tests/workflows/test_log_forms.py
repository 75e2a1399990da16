"""A log of lists, or of impressions with a file of clicks, gives what its plain rows give."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from fixtures.requests import request_log

import autoctr_cli
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.checked import parse
from autoctr_cli.store.variants import Variants

KEYS = {
    "label": "click",
    "time": "time",
    "user": "user",
    "item": "item",
    "position": "position",
    "refresh": "1s",
}
WINDOW = {"key": ["request_id", "item"], "time": "clicked_at", "window": "30s"}


def as_lists(rows, with_labels=True):
    entries = rows.item + "-" + rows.click.astype(str) if with_labels else rows.item
    by_request = rows.assign(shown=entries).groupby("request_id", sort=False)
    return by_request.agg({"time": "first", "user": "first", "shown": " ".join}).reset_index(drop=True)


def write_streams(folder, rows, name):
    """Every click comes five seconds after its row. A last one, of another log, resolves all the rows."""
    rows.drop(columns="click").to_csv(folder / f"{name}.csv", index=False)
    clicks = pd.concat([rows[rows.click == 1], rows[-1:].assign(item="other")])
    seconds = pd.to_timedelta(np.where(clicks.item == "other", 60, 5), "s")
    clicks["clicked_at"] = pd.to_datetime(clicks.time) + seconds
    clicks[["request_id", "item", "clicked_at"]].to_csv(folder / f"{name}-clicks.csv", index=False)


def fit(shared, single, name, **keys):
    folder = shared.folder / name
    (folder / "dataset.yaml").write_text(yaml.safe_dump(KEYS | keys))
    data = [f"dataset={folder / 'dataset.yaml'}", "features.memory=true"]
    shared("final-fit", "architecture=deepfm_small", *data, *single, f"out={folder / 'model'}")
    return folder / "model"


@pytest.fixture(scope="session")
def list_model(shared, single):
    (shared.folder / "lists").mkdir()
    as_lists(request_log(200)).to_csv(shared.folder / "lists/log.tsv", sep="\t", header=False, index=False)
    form = {"column": "shown", "label_after": "-"}
    return fit(shared, single, "lists", path="log.tsv", columns=["time", "user", "shown"], candidates=form)


@pytest.fixture(scope="session")
def stream_model(shared, single):
    (shared.folder / "streams").mkdir()
    write_streams(shared.folder / "streams", request_log(200), "shown")
    outcomes = [{"path": "shown-clicks.csv", **WINDOW}]
    return fit(shared, single, "streams", path="shown.csv", request="request_id", outcomes=outcomes)


@pytest.fixture
def later(tmp_path):
    rows = request_log(200, seed=1)
    rows.to_csv(tmp_path / "plain.csv", index=False)
    return rows


def evaluation(autoctr, model, *arguments):
    out = f"evaluation-{len(list(autoctr.folder.iterdir()))}"
    autoctr("evaluate", f"model={model}", *arguments, f"out={out}")
    metrics = json.loads((autoctr.folder / out / "metrics.json").read_text())
    return {name: metrics[name] for name in ("rows", "click_rate", "logloss", "auc")}


def test_lists_are_scored_as_their_plain_rows(autoctr, list_model, later, tmp_path):
    as_lists(later, with_labels=False).to_csv(tmp_path / "bare.tsv", sep="\t", header=False, index=False)
    for name in ("plain.csv", "bare.tsv"):
        autoctr("predict", f"model={list_model}", f"input={name}", "keep=[item]", f"output={name}.out.csv")
    scores = pd.read_csv(tmp_path / "plain.csv.out.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "bare.tsv.out.csv"), scores)

    as_lists(later).to_parquet(tmp_path / "lists.parquet")
    expected = evaluation(autoctr, list_model, "input=plain.csv")
    assert evaluation(autoctr, list_model, "input=lists.parquet") == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of the stale memory
def test_lists_in_memory_are_scored_and_observed_as_their_plain_rows(list_model, later):
    plain = autoctr_cli.load(list_model)
    listed = autoctr_cli.load(list_model)
    plain.observe(later[later.time < later.time[500]])
    listed.observe(as_lists(later[later.time < later.time[500]]))
    lists = as_lists(later, with_labels=False)
    assert listed.predict(lists) == pytest.approx(plain.predict(later))
    assert listed.predict(lists.to_dict("records")) == pytest.approx(plain.predict(later))


def test_an_update_counts_a_list_once(autoctr, list_model, later, tmp_path):
    as_lists(later)[:50].to_csv(tmp_path / "first.csv", index=False)
    as_lists(later).to_csv(tmp_path / "all.csv", index=False)
    autoctr("update", f"model={list_model}", "input=first.csv", "train=false", "out=first")
    autoctr("update", "model=first", "input=all.csv", "train=false", "out=all")
    rows = [json.loads((tmp_path / name / "update.json").read_text())["rows"] for name in ("first", "all")]
    assert sum(rows) == len(later)


def test_two_streams_are_evaluated_as_their_labelled_rows(autoctr, stream_model, later, tmp_path):
    write_streams(tmp_path, later, "new")
    expected = pytest.approx(evaluation(autoctr, stream_model, "input=plain.csv"))
    for outcomes in ("outcomes=new-clicks.csv", "outcomes.click=new-clicks.csv"):
        assert evaluation(autoctr, stream_model, "input=new.csv", outcomes) == expected
    assert "outcomes=FILE" in autoctr.refusal("evaluate", f"model={stream_model}", "input=new.csv")


@pytest.mark.filterwarnings("ignore::UserWarning")  # of the stale memory
def test_a_purchase_that_comes_alone_goes_to_the_impression_that_was_clicked(
    autoctr, shared, single, tmp_path
):
    folder = shared.folder / "two-outcomes"
    folder.mkdir()
    log = request_log(200)
    log.to_csv(folder / "log.csv", index=False)
    log[log.click == 1][::2][["user", "item", "time"]].rename(columns={"time": "bought_at"}).to_csv(
        folder / "orders.csv", index=False
    )
    orders = {"path": "orders.csv", "key": ["user", "item"], "time": "bought_at", "window": "10m"}
    keys = {"label": ["click", "buy"], "follows": {"buy": "click"}, "outcomes": [orders | {"label": "buy"}]}
    model = fit(shared, single, "two-outcomes", path="log.csv", request="request_id", **keys)

    pair = {"user": "u1", "item": "i1"}
    clicked = pair | {"request_id": "a", "time": "2024-03-01 04:00:00", "click": 1}
    shown_again = pair | {"request_id": "b", "time": "2024-03-01 04:01:00", "click": 0}
    purchase = pair | {"bought_at": "2024-03-01 04:02:00"}
    for calls in ([[clicked], [shown_again], [purchase]], [[purchase], [clicked, shown_again]]):
        predictor = autoctr_cli.load(model)
        for rows in calls:
            predictor.observe(rows)
        memory = predictor._model.memory
        predictor.observe([clicked | {"buy": 1}, shown_again | {"buy": 0}])
        assert predictor._model.memory is memory  # It had all of that.

    # In an update, the clicked impression may have been in an earlier input.
    later = {"price": 0, "position": 1}
    no_order = purchase | {"user": "nobody", "bought_at": "2024-03-01 05:00:00"}
    for name, row, orders in (("first", clicked, [no_order]), ("second", shown_again, [purchase, no_order])):
        pd.DataFrame([row | later]).to_csv(tmp_path / "input.csv", index=False)
        pd.DataFrame(orders).to_csv(tmp_path / f"{name}.csv", index=False)
        autoctr(
            "update",
            f"model={model}",
            "input=input.csv",
            f"outcomes={name}.csv",
            "train=false",
            f"out={name}",
        )
        model = tmp_path / name
    assert json.loads((model / "update.json").read_text())["earlier_outcomes"] == 1


def test_other_clicks_are_other_data_but_moved_ones_are_not(autoctr, tmp_path):
    def encodes(name):
        entry = json.dumps([{"path": name, **WINDOW}])
        data = ["dataset=file", "dataset.path=log.csv", "dataset.label=click", f"dataset.outcomes={entry}"]
        return "Encoding" in autoctr("preprocess", *data).err

    write_streams(tmp_path, request_log(100), "log")
    assert encodes("log-clicks.csv")
    (tmp_path / "log-clicks.csv").rename(tmp_path / "moved.csv")
    assert not encodes("moved.csv")
    pd.read_csv(tmp_path / "moved.csv")[1:].to_csv(tmp_path / "moved.csv", index=False)
    assert encodes("moved.csv")


@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item", "time", "click"]])
def test_a_log_of_clicks_alone_is_told_what_it_lacks(autoctr, tmp_path, columns):
    request_log(100).query("click == 1")[columns].to_csv(tmp_path / "clicks.csv", index=False)
    message = autoctr.refusal("preprocess", "dataset=file", "dataset.path=clicks.csv", "dataset.label=click")
    assert "the impressions that were not clicked are missing" in message
    assert "dataset.outcomes" in message


def test_a_sequence_stays_with_its_row_when_long_cells_make_smaller_chunks(tmp_path, monkeypatch):
    rows = request_log(200)
    lists = as_lists(rows)
    lists["seen"] = [" ".join([shown.split("-")[0]] * 40) for shown in lists.shown]
    lists.to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr("autoctr_cli.data.io.candidates._CHUNK_BYTES", 30_000)
    keys = KEYS | {"path": str(tmp_path / "log.csv"), "request": "request_id", "sequences": {"seen": "item"}}
    spec = parse(DatasetSpec, keys | {"candidates": {"column": "shown", "label_after": "-"}}, "dataset")
    store = Variants(spec, FeatureSettings(), tmp_path).open("1s")
    train = store.rows("train")
    first_items = train.same_within_unit(train.ids(store.encoder.slot("item")))
    assert (train.ids(store.encoder.layout.span("sequence seen")[0]) == first_items).all()
