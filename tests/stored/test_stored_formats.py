"""What a release stored still opens. Never regenerate these folders: add one for each new format.

Each has a synthetic log, and the search, model and predictions that a release made of it. None has a cache.
docs/formats.md lists the formats of each.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import autoctr_cli
from autoctr_cli import formats, runtime

STORED = Path(__file__).parent
FOLDERS = ["release-0.1", "format-3", "format-3-kdd", "format-4", "format-5", "release-0.2", "release-0.3"]


@pytest.fixture(params=FOLDERS)
def stored(request, tmp_path):
    """A copy of the folder, with its model in `model` and its search in `search`."""
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    if (tmp_path / "fit").exists():
        (tmp_path / "fit").rename(tmp_path / "model")
        shutil.copytree(tmp_path / "model/search", tmp_path / "search")
    return tmp_path


def only(*names):
    return pytest.mark.parametrize("stored", names, indirect=True)


def probabilities(path):
    return pd.read_csv(path).filter(like="probability")


def test_a_stored_model_predicts_what_it_did(autoctr, stored):
    autoctr("predict", "model=model", "input=log.csv", "output=now.csv")
    then = probabilities(stored / "probabilities.csv")
    pd.testing.assert_frame_equal(probabilities(stored / "now.csv"), then, atol=1e-5, rtol=0)


def test_a_stored_model_is_saved_in_the_current_formats_and_predicts_the_same(autoctr, stored):
    autoctr_cli.load(stored / "model").save(stored / "saved")
    for name, current in {"model.json": formats.MODEL, "encoder.json": formats.ENCODER}.items():
        assert json.loads((stored / "saved" / name).read_text())["format"] == current.version
    autoctr("predict", "model=saved", "input=log.csv", "output=now.csv")
    then = probabilities(stored / "probabilities.csv")
    pd.testing.assert_frame_equal(probabilities(stored / "now.csv"), then, atol=1e-5, rtol=0)


@only("format-4", "release-0.2")
def test_a_stored_update_predicts_what_it_did(autoctr, stored):
    autoctr("predict", "model=updated", "input=later.csv", "output=now.csv")
    then = probabilities(stored / "updated-probabilities.csv")
    pd.testing.assert_frame_equal(probabilities(stored / "now.csv"), then, atol=1e-5, rtol=0)


def test_a_stored_search_resumes_with_its_trials_rows_and_columns(autoctr, stored, journal):
    trials = journal(stored / "search", "trials.jsonl")
    before = json.loads((stored / "search/manifest.json").read_text())["data"]
    autoctr("search", "resume=search", f"budget.trials={len(trials) + 1}")
    *kept, added = journal(stored / "search", "trials.jsonl")
    assert (kept, added["status"]) == (trials, "ok")
    manifest = json.loads((stored / "search/manifest.json").read_text())
    assert manifest["format"] == formats.RUN.version
    assert manifest["data"]["features"] == before["features"]
    if "digests" in before:  # of the held-out labels, in their order
        assert manifest["data"]["digests"] == before["digests"]
    assert "rules" not in yaml.safe_load((stored / "search/config.yaml").read_text())["dataset"]


def test_a_stored_search_resumes_under_the_dataset_keys_that_began_it(autoctr, stored):
    dataset = yaml.safe_load((stored / "search/config.yaml").read_text())["dataset"]
    (stored / "log.yaml").write_text(yaml.safe_dump(dataset))
    assert "Encoding" in autoctr("search", "resume=search", "dataset=log.yaml").err


@only("release-0.3")
def test_a_request_and_a_position_that_a_release_took_for_features_stay_features(autoctr, stored):
    autoctr("final-fit", "run=search", "baselines=model", "ensemble=2", "out=new")
    for folder in ("model", "new"):
        assert {"request_id", "position"} <= set(autoctr_cli.load(stored / folder).columns)


@only("format-3")
def test_a_dataset_file_that_inspect_wrote_gives_the_columns_that_it_did(autoctr, stored):
    assert "rules: 3" in (stored / "dataset.yaml").read_text()
    autoctr("inspect", "dataset=dataset.yaml", "out=inspected")
    then = yaml.safe_load((stored / "dataset.yaml").read_text())
    now = yaml.safe_load((stored / "inspected/dataset.yaml").read_text())
    for role in ("numeric", "categorical", "multi_valued", "timestamps", "sequences", "time"):
        assert now[role] == then[role]
    assert "rules" not in now


def test_a_stored_model_is_evaluated_and_refitted(autoctr, stored):
    assert "logloss" in autoctr("evaluate", "model=model", "input=log.csv").out
    keys = ["dataset.path=log.csv", "baselines=model", "ensemble=2"]
    assert "Verdict" in autoctr("final-fit", "run=model", *keys).out


@pytest.mark.filterwarnings("ignore:The model's memory")
@pytest.mark.parametrize("name", ["release-0.1/fit", "format-3/model", "format-4/model", "format-5/model"])
def test_a_stored_model_scores_a_data_frame_as_it_did_the_file(name):
    folder = (STORED / name).parent
    rows = pd.read_csv(folder / "log.csv", keep_default_na=False, na_values=[""])
    then = pd.read_csv(folder / "probabilities.csv").probability
    assert autoctr_cli.load(STORED / name).predict(rows) == pytest.approx(then, abs=1e-5)


def test_a_stored_search_and_stored_baselines_make_a_new_model(autoctr, stored):
    autoctr("final-fit", "run=search", "baselines=model", "ensemble=2", "out=new")
    metrics = json.loads((stored / "new/metrics.json").read_text())
    baselines = json.loads((stored / "model/baselines.json").read_text())["baselines"]
    assert metrics["verdict"]["baseline"] == min(
        baselines, key=lambda name: baselines[name]["valid"]["logloss"]
    )


@only("format-5")
def test_a_stored_study_resumes_to_its_findings(autoctr, stored):
    then = pd.read_csv(stored / "study/global.csv")
    (stored / "study/global.csv").unlink()
    autoctr("rank-consistency", "resume=study")
    pd.testing.assert_frame_equal(pd.read_csv(stored / "study/global.csv"), then)


@pytest.mark.parametrize(("command", "table"), [("compare", "models.csv"), ("transfer", "transfer.csv")])
def test_stored_runs_can_be_studied(autoctr, stored, command, table):
    autoctr(command, "runs=[search,model]" if command == "compare" else "runs=[search]", "out=new")
    assert len(pd.read_csv(stored / "new" / table)) == 1


@only("release-0.1")
def test_a_stored_search_keeps_its_roles_where_inference_now_gives_others(autoctr, stored, monkeypatch):
    manifest = stored / "model/search/manifest.json"
    then = json.loads(manifest.read_text())["data"]["features"]
    monkeypatch.setattr("autoctr_cli.data.schema.roles._infer", lambda *_: "categorical")
    autoctr("search", "resume=model/search")
    data = json.loads(manifest.read_text())["data"]
    assert data["features"] == then
    assert dict(data["roles"]["fields"])["tags"]["kind"] == "list"


@only("format-3-kdd")
def test_a_stored_model_exports_its_user_profiles_as_a_side_table(autoctr, stored):
    autoctr("export", "model=model", "format=onnx-raw", "output=model.onnx")  # which checks its own graph
    autoctr("export", "model=model", "format=bundle", "output=bundle")
    columns = json.loads((stored / "model/encoder.json").read_text())["dialect"]["columns"]
    rows = pd.read_csv(stored / "log.csv", sep="\t", names=columns, dtype=str, keep_default_na=False)
    scores = runtime.load(stored / "bundle").predict(rows.to_dict("records"))
    assert scores == pytest.approx(pd.read_csv(stored / "probabilities.csv").probability, abs=1e-5)
