"""What a release stored still opens. Never regenerate these folders: add one for each new format.

Each has a synthetic log, and the search, study, model and predictions that its release made of it.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import autoctr_cli


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def test_a_stored_model_predicts_what_it_did(autoctr, stored):
    autoctr("predict", "model=model", "input=log.csv", "output=now.csv")
    then, now = (
        pd.read_csv(stored / name).filter(like="probability") for name in ("probabilities.csv", "now.csv")
    )
    pd.testing.assert_frame_equal(now, then, atol=1e-5, rtol=0)


@pytest.mark.parametrize("stored", [Path(__file__).with_name("format-4")], indirect=True, ids=["format-4"])
def test_a_stored_update_predicts_what_it_did(autoctr, stored):
    autoctr("predict", "model=updated", "input=later.csv", "output=now.csv")
    then, now = (pd.read_csv(stored / name).probability for name in ("updated-probabilities.csv", "now.csv"))
    assert now.tolist() == pytest.approx(then.tolist(), abs=1e-5)


def test_a_stored_search_resumes_with_its_trials(autoctr, stored, journal):
    before = journal(stored / "search", "trials.jsonl")
    autoctr("search", "resume=search", f"budget.trials={len(before) + 1}")
    *kept, added = journal(stored / "search", "trials.jsonl")
    assert (kept, added["status"]) == (before, "ok")


def test_a_stored_search_encodes_its_data_again_as_it_did(autoctr, stored, journal):
    """Even when the command that began it is repeated, and `dataset=file` has newer rules."""
    dataset = yaml.safe_load((stored / "search/config.yaml").read_text())["dataset"]
    given = [key for key in ("path", "label", "time", "weight", "negative_rate") if dataset.get(key)]
    keys = ["dataset=file", *(f"dataset.{key}={dataset[key]}" for key in given)]
    keys.append(f"dataset.groups={json.dumps(dataset['groups']) if dataset.get('groups') else 'null'}")
    if dataset.get("joins") or dataset.get("follows"):  # such a log is described in a file
        (stored / "log.yaml").write_text(yaml.safe_dump({k: v for k, v in dataset.items() if k != "rules"}))
        keys = ["dataset=log.yaml"]
    assert "Encoding" in autoctr("search", "resume=search", *keys).err


def test_a_stored_model_is_loaded_evaluated_and_refitted(autoctr, stored):
    rows = pd.read_csv(stored / "log.csv", keep_default_na=False, na_values=[""])
    found = autoctr_cli.load(stored / "model").predict(rows)
    assert found == pytest.approx(pd.read_csv(stored / "probabilities.csv").probability, abs=1e-5)
    assert "logloss" in autoctr("evaluate", "model=model", "input=log.csv").out
    newer_rules = ["dataset=file"] * ("rules" not in (stored / "model/config.yaml").read_text())
    keys = [*newer_rules, "dataset.path=log.csv", "baselines=model", "ensemble=2"]
    assert "Verdict" in autoctr("final-fit", "run=model", *keys).out


def test_a_stored_search_and_stored_baselines_make_a_new_model(autoctr, stored):
    autoctr("final-fit", "run=search", "baselines=model", "ensemble=2", "out=new")
    metrics = json.loads((stored / "new/metrics.json").read_text())
    baselines = json.loads((stored / "model/baselines.json").read_text())["baselines"]
    assert metrics["verdict"]["baseline"] == min(
        baselines, key=lambda name: baselines[name]["valid"]["logloss"]
    )


@pytest.mark.parametrize("stored", [Path(__file__).with_name("format-1")], indirect=True, ids=["format-1"])
def test_a_stored_study_resumes_to_its_findings(autoctr, stored):
    then = pd.read_csv(stored / "study/global.csv")
    (stored / "study/global.csv").unlink()
    autoctr("rank-consistency", "resume=study")
    pd.testing.assert_frame_equal(pd.read_csv(stored / "study/global.csv"), then)


@pytest.mark.parametrize("command", ["compare", "transfer"])
def test_stored_runs_can_be_studied(autoctr, stored, command):
    shutil.rmtree(stored / "updated", ignore_errors=True)
    autoctr(command, "runs=[.]", "out=new")
    assert len(pd.read_csv(stored / "new" / ("models.csv" if command == "compare" else "transfer.csv"))) == 1
