"""The baselines of a log of requests, and those that a fit trains however late it is."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from fixtures.requests import request_log
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

from autoctr_cli.search import final_fit
from autoctr_cli.search.schedule import final_fit_schedule

RANKERS = {"live_rate", "logged_order", "lambdamart"}
KEYS = ["dataset=file", "dataset.path=log.csv", "dataset.label=click", "dataset.time=time", "workers=1"]
KEYS += ["dataset.request=request_id"]


def stored(folder):
    return json.loads((folder / "baselines.json").read_text())


def request_auc(rows, scores):
    requests = rows.assign(score=scores).groupby("request_id")
    return np.mean(
        [roc_auc_score(part.click, part.score) for _, part in requests if part.click.nunique() > 1]
    )


def test_a_fit_has_the_rankers_and_judges_them_without_the_position(request_model):
    baselines = stored(request_model)["baselines"]
    assert {name for name, scores in baselines.items() if scores["ranks_only"]} == RANKERS
    assert [name for name, scores in baselines.items() if scores["is_reference"]] == ["logged_order"]
    assert baselines["base_rate"]["test"]["request_auc"] == 0.5
    aucs = {name: scores["valid"]["request_auc"] for name, scores in baselines.items()}
    assert aucs["lambdamart"] > aucs["live_rate"] > 0.6
    relevance = load_file(request_model / "baseline-logits.safetensors")["logged_order.relevance"]
    test = request_log(position_bias=0.7)[-len(relevance) :]
    assert baselines["logged_order"]["test"]["request_auc"] == pytest.approx(
        request_auc(test, -test.position)
    )


@pytest.mark.parametrize("refresh", ["10m", "never"])
def test_the_live_rate_needs_no_memory_in_the_model_and_keeps_to_the_refresh(autoctr, tmp_path, refresh):
    frame = request_log(400).drop(columns="position")
    frame.to_csv(tmp_path / "log.csv", index=False)
    keys = ["dataset.item=item", f"dataset.refresh={refresh}", "features.memory=false"]
    autoctr("baselines", *KEYS, *keys, "models=[live_rate]", "out=run")
    logits = load_file(tmp_path / "run/baseline-logits.safetensors")["live_rate"][:, 0]

    # Turning the clicks that the last test requests may not see yet must change none of their scores.
    times = pd.to_datetime(frame.time)
    is_recent = times > times.max() - pd.Timedelta("10m")
    frame.assign(click=frame.click ^ is_recent).to_csv(tmp_path / "log.csv", index=False)
    autoctr("baselines", *KEYS, *keys, "models=[live_rate]", "out=turned")
    assert np.array_equal(
        load_file(tmp_path / "turned/baseline-logits.safetensors")["live_rate"][:, 0], logits
    )

    test = frame[-len(logits) :]
    is_frozen = (test.assign(logit=logits).groupby("item").logit.nunique() == 1).all()
    assert is_frozen == (refresh == "never")
    training_rates = frame[: int(0.8 * len(frame))].groupby("item").click.mean()
    assert np.corrcoef(test.item.map(training_rates), logits)[0, 1] > 0.7


def test_the_order_of_the_file_is_kept_even_if_it_is_the_worst(autoctr, tmp_path):
    frame = request_log(200).drop(columns="position").sort_values(["time", "click"])
    frame.to_csv(tmp_path / "log.csv", index=False)
    autoctr("baselines", *KEYS, "models=[logged_order,live_rate]", "out=run")
    summary = stored(tmp_path / "run")
    assert summary["baselines"]["logged_order"]["test"]["request_auc"] == 0
    assert summary["left_out"] == {"live_rate": "it needs dataset.item"}


def test_lambdamart_keeps_an_order_that_runs_against_the_clicks_across_requests(autoctr, tmp_path):
    # Each user clicks the best of five offers. Dear shops have better offers, and also buyers who seldom buy.
    rng = np.random.default_rng(0)
    request = np.arange(1000).repeat(5)
    level = rng.integers(20, size=1000)[request]
    quality = level + np.tile(np.arange(5), 1000)
    click = (quality == level + 4) & (rng.random(1000)[request] > level / 20)
    frame = pd.DataFrame({"request_id": request, "time": 1_700_000_000 + request, "quality": quality})
    frame.assign(click=1 * click).to_csv(tmp_path / "log.csv", index=False)
    keys = ["features=none", "dataset.numeric=[quality]", "models=[lambdamart]"]
    autoctr("baselines", *KEYS, *keys, "out=run")
    assert stored(tmp_path / "run")["baselines"]["lambdamart"]["test"]["request_auc"] > 0.9


def test_a_ranker_needs_requests(autoctr, clicks):
    assert "dataset.request" in autoctr.refusal("baselines", *clicks, "models=[lambdamart]")


def test_a_search_that_leaves_no_time_still_gets_its_logistic_regression(
    autoctr, clicks, quick, tmp_path, monkeypatch
):
    def without_time(settings, seconds, *arguments, **keys):
        return final_fit_schedule(settings, 0.0, *arguments, **keys)

    monkeypatch.setattr(final_fit, "final_fit_schedule", without_time)
    monkeypatch.setattr("autoctr_cli.config.commands.BaselinesSettings.models", ("logistic",))
    monkeypatch.setattr("autoctr_cli.search.proposers.portfolio.REQUIRED_BASELINES", {})
    autoctr("fit", *clicks, *quick, "budget.trials=1", "budget.minutes=600", "out=model")
    summary = stored(tmp_path / "model")
    assert not summary["left_out"]
    assert math.isfinite(summary["baselines"]["logistic"]["test"]["logloss"])
