"""What `fit`, `evaluate`, `compare`, `importance` and the report say about a log of requests."""

import json

import numpy as np
import pandas as pd
import pytest
from fixtures.requests import request_log
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

RANKING = ("request_auc", "ndcg", "mrr")


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture
def later(autoctr):
    """Later requests in no order, in which a fifth of the items are new, as later.csv."""
    rows = request_log(120, seed=6, position_bias=0.7).sample(frac=1, random_state=0, ignore_index=True)
    rows["item"] = rows["item"].str.replace(r"^i(\d*[05])$", r"new\1", regex=True)
    rows.to_csv(autoctr.folder / "later.csv", index=False)
    return rows


def test_a_fit_ranks_with_the_model_and_every_baseline(request_model, report):
    metrics = read_json(request_model / "metrics.json")
    baselines = read_json(request_model / "baselines.json")["baselines"]
    for scores in (metrics, *baselines.values()):
        assert all(0 < scores[split][name] <= 1 for split in ("valid", "test") for name in RANKING)
    assert baselines["base_rate"]["test"]["request_auc"] == baselines["base_rate"]["test"]["auc"] == 0.5
    ranking = metrics["verdict"]["ranking"]
    for name in ("request_auc", "ndcg"):
        lead = metrics["test"][name] - baselines[ranking["baseline"]]["test"][name]
        assert ranking[name]["difference"]["mean"] == pytest.approx(lead)

    page = report(request_model)
    assert "Position" in page.of("h2")
    for words in ("In ranking, ", "test NDCG@10", f"{metrics['test']['mrr']:.4f}", "leave it out"):
        assert words in page.text


def test_evaluate_ranks_whole_requests_without_their_positions(autoctr, request_model, later):
    def predicted(rows):
        rows.to_csv(autoctr.folder / "rows.csv", index=False)
        name = f"{len(rows.columns)}-columns.csv"
        autoctr("predict", f"model={request_model}", "input=rows.csv", f"output={name}")
        return pd.read_csv(autoctr.folder / name).iloc[:, -1].to_numpy()

    # At one moment, no row can see another's click, so `evaluate` has nothing to replay.
    later["time"] = "2024-03-02 00:00:00"
    later.to_csv(autoctr.folder / "later.csv", index=False)
    printed = autoctr("evaluate", f"model={request_model}", "input=later.csv", "out=check").out
    metrics = read_json(autoctr.folder / "check" / "metrics.json")
    assert metrics["logloss"] == pytest.approx(
        log_loss(later["click"], predicted(later.drop(columns="click")))
    )

    later["score"] = predicted(later.drop(columns=["click", "position"]))
    clicked = [request for _, request in later.groupby("request_id") if request["click"].any()]
    aucs = np.array([roc_auc_score(request["click"], request["score"]) for request in clicked])
    ndcgs = [ndcg_score([request["click"]], [request["score"]], k=10) for request in clicked]
    assert (metrics["request_auc"], metrics["ndcg"]) == pytest.approx((aucs.mean(), np.mean(ndcgs)))
    assert metrics["auc"] == pytest.approx(roc_auc_score(later["click"], later["score"]), abs=1e-4)

    (by_item,) = [breakdown["segments"] for breakdown in metrics["breakdowns"] if breakdown["by"] == "item"]
    chose_new = [request.query("click == 1")["item"].str.startswith("new").any() for request in clicked]
    assert by_item[1]["request_auc"] == pytest.approx(aucs[chose_new].mean())
    assert f"{by_item[1]['request_auc']:.5f}" in printed


def test_an_input_without_requests_is_scored_row_by_row_and_told_so(autoctr, request_model, later):
    later.drop(columns="request_id").to_csv(autoctr.folder / "rows.csv", index=False)
    result = autoctr("evaluate", f"model={request_model}", "input=rows.csv", "out=check")
    assert "each row is scored by itself" in " ".join(result.err.split())
    assert not set(RANKING) & set(read_json(autoctr.folder / "check" / "metrics.json"))


def test_compare_and_importance_take_requests(autoctr, request_model, later, report):
    models = f"models=[{request_model},{request_model}]"
    assert "In ranking, " in " ".join(autoctr("compare", models, "input=later.csv", "out=new").out.split())
    ranking = read_json(autoctr.folder / "new" / "comparison.json")["models"][1]["ranking"]
    assert (ranking["result"], ranking["ndcg"]["difference"]["mean"]) == ("tied", 0)
    assert "NDCG@10" in report("new").text

    autoctr("compare", f"runs=[{request_model}]", "out=stored")
    stored = read_json(request_model / "metrics.json")["test"]["ndcg"]
    assert pd.read_csv(autoctr.folder / "stored" / "models.csv")["test_ndcg_mean"][0] == pytest.approx(stored)
    assert f"{stored:.4f}" in report("stored").text

    autoctr("importance", f"model={request_model}", "input=later.csv", "out=importance")
    rises = pd.read_csv(autoctr.folder / "importance" / "importance.csv", index_col="column")
    assert rises["low"]["price"] > 0
    assert not {"request_id", "position"} & set(rises.index)
