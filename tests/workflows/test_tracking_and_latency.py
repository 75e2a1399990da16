"""The `tracking` key on a local store, and `limits.latency_ms`."""

import json
import os

import pytest

import autoctr_cli


def test_settings_trials_scores_and_the_model_are_logged(autoctr, clicks, small_search, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    keys = (
        "budget.trials=2",
        "budget.tune=0",
        "budget.refine=0",
        "budget.reseed=0",
        "ensemble=1",
        "baselines=none",
    )
    autoctr("fit", *clicks, *small_search, *keys, "tracking=store", "out=model")
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client = MlflowClient((autoctr.folder / "store").as_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("autoctr").experiment_id])
    expected = json.loads((autoctr.folder / "model/metrics.json").read_text())["test"]["logloss"]
    assert (run.info.status, run.data.metrics["test.logloss"]) == ("FINISHED", expected)
    assert (run.data.params["dataset.label"], run.data.params["budget.trials"]) == ("clicked", "2")
    assert [each.step for each in client.get_metric_history(run.info.run_id, "trial.valid_logloss")] == [0, 1]
    copy = client.download_artifacts(run.info.run_id, "model", str(autoctr.folder))
    assert sorted(autoctr_cli.load(copy).columns) == ["price", "site", "user"]


@pytest.mark.parametrize(
    ("place", "words"), [("nowhere://x", "cannot be used"), ("http://a:b@127.0.0.1:1", "password")]
)
def test_a_store_that_cannot_be_used_is_refused_before_any_work(autoctr, clicks, monkeypatch, place, words):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert words in autoctr.refusal("search", *clicks, f"tracking={place}", "out=run")
    assert not (autoctr.folder / "run").exists()


@pytest.fixture
def timed(autoctr, joint_search, monkeypatch):
    """Each member takes a millisecond."""
    monkeypatch.setattr(
        "autoctr_cli.serving.export.latency.row_latency", lambda model, *_: float(len(model.members))
    )
    return "final-fit", f"run={joint_search}", "device=cpu", "baselines=none", "out=model"


def test_members_are_left_out_until_the_latency_is_met(autoctr, timed):
    autoctr(*timed, "limits.latency_ms=2.5")
    index, metrics = (
        json.loads((autoctr.folder / "model" / name).read_text()) for name in ("model.json", "metrics.json")
    )
    assert metrics["latency_ms"] == len(index["networks"]) + len(index["others"]) == 2


def test_a_latency_that_nothing_meets_is_refused_with_the_figure(autoctr, timed):
    assert "takes 1.00 ms" in autoctr.refusal(*timed, "limits.latency_ms=0.5")
    assert not (autoctr.folder / "model/model.json").exists()


def test_the_latency_is_measured_in_the_runtime(autoctr, clicks, single):
    autoctr("final-fit", "architecture=deepfm_small", *clicks, *single, "limits.latency_ms=1e6", "out=model")
    assert json.loads((autoctr.folder / "model/metrics.json").read_text())["latency_ms"] > 0
