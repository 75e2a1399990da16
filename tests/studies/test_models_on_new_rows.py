"""`autoctr compare models=` and `autoctr importance model=`, against what `predict` gives."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import ttest_rel
from sklearn.metrics import log_loss, roc_auc_score

from autoctr_cli.model.model import Model

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="session")
def blind(shared, clicks, quick):
    """A model that sees neither site nor price, of a log that is said to be down-sampled."""
    keys = "dataset.drop=[site,price]", "dataset.negative_rate=0.6", "baselines=none", "ensemble=1"
    shared("final-fit", *clicks, *quick, *keys, "architecture=deepfm_small", "out=blind")
    return shared.folder / "blind"


@pytest.fixture
def log(shared, clicks):
    return shared.folder / "data/test.csv"


def predicted(autoctr, model, log):
    autoctr("predict", f"model={model}", f"input={log}", "output=p.csv")
    return pd.read_csv(autoctr.folder / "p.csv")["probability"]


def test_a_later_model_is_judged_against_the_first(autoctr, report, blind, model, log, tmp_path):
    printed = autoctr("compare", f"models=[{blind},{model},{blind}]", f"input={log}", "out=run").out
    labels, scores = pd.read_csv(log)["clicked"], [predicted(autoctr, each, log) for each in (blind, model)]
    found, table = (
        json.loads((tmp_path / "run/comparison.json").read_text()),
        pd.read_csv(tmp_path / "run/comparison.csv"),
    )
    assert table["logloss"][:2].tolist() == pytest.approx([log_loss(labels, p) for p in scores], abs=1e-5)
    theirs, ours = (-np.log(np.where(labels, p, 1 - p)) for p in scores)
    gap = found["models"][1]["against_first"]["difference"]
    assert (gap["low"], gap["high"]) == pytest.approx(
        ttest_rel(ours, theirs).confidence_interval(), abs=0.005
    )
    assert (found["format"], found["rows"], table["result"][1:].tolist()) == (1, 400, ["won", "tied"])
    verdict = f"{model} is better than {blind}."
    assert "".join(verdict.split()) in "".join(printed.split())
    assert report("run").of("h1")[0].startswith(verdict)


def test_a_group_gives_each_model_its_gauc(autoctr, blind, model, log, tmp_path):
    autoctr("compare", f"models=[{blind},{model}]", f"input={log}", "group=site", "out=run")
    sites = [rows for _, rows in pd.read_csv(log).assign(p=predicted(autoctr, model, log)).groupby("site")]
    expected = np.average([roc_auc_score(s["clicked"], s["p"]) for s in sites], weights=[*map(len, sites)])
    assert pd.read_csv(tmp_path / "run/comparison.csv")["gauc"][1] == pytest.approx(expected, abs=1e-4)


def test_a_group_stands_in_for_the_user_only_where_there_is_none(autoctr, blind, model, log, tmp_path):
    found = {}
    for out, keys in enumerate((["group=user"], ["group=site", "dataset.user=user"], ["group=site"])):
        autoctr("compare", f"models=[{blind},{model}]", f"input={log}", *keys, f"out={out}")
        content = json.loads((tmp_path / f"{out}/comparison.json").read_text())
        found[out] = content["user"], content["models"][1]["against_first"]
    assert found[0] == found[1]
    assert (found[0][0], found[0][1]["resampled"], found[2][0]) == ("user", "users", "site")
    assert found[2][1]["difference"]["low"] != found[0][1]["difference"]["low"]


def test_released_models_are_compared_and_their_training_rows_are_named(autoctr, blind, model, log):
    old = STORED / "release-0.1"
    pd.read_csv(old / "log.csv").head(20).to_csv(autoctr.folder / "few.csv", index=False)
    assert "cannot tell" in autoctr("compare", f"models=[{old / 'fit'},{old / 'fit'}]", "input=few.csv").out
    warnings = autoctr("compare", f"models=[{blind},{model}]", f"input={log.with_stem('train')}").err
    assert "so its scores are too optimistic." in " ".join(warnings.split())


def test_the_folders_of_models_are_text(autoctr, report, model, log, tmp_path):
    names = ["2024_01", "=lr=0.1, é [red] ${x}<b>"]
    for name in names:
        shutil.copytree(model, tmp_path / name)
    printed = autoctr("compare", f"models=[{names[0]},'{names[1]}']", f"input={log}", "out=run").out
    assert pd.read_csv(tmp_path / "run/comparison.csv", dtype=str)["model"].tolist() == [
        names[0],
        f"'{names[1]}",
    ]
    assert names[1] in " ".join(printed.split())
    assert report("run").of("h1")[0].startswith(f"{names[1]} and {names[0]} do not differ")


def test_models_of_different_labels_need_one_named(autoctr, model, log, tmp_path):
    other = Model.load(model)
    other.encoder = replace(other.encoder, dialect=replace(other.encoder.dialect, label="bought"))
    other.save(tmp_path / "other")
    keys = f"models=[{model},other]", f"input={log}"
    assert "dataset.label" in autoctr.refusal("compare", *keys)
    autoctr("compare", *keys, "dataset.label=clicked")


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("compare models=[a] input=x.csv", "two or more"),
        ("compare models=[a,b] runs=[c] input=x.csv", "Not both"),
        ("compare models=[a,b]", "input=FILE"),
        ("compare models=[a,b] input=x.csv", "a has no model.json"),
        ("compare runs=[a] group=site", "group says how to read input=FILE"),
        ("importance model=a dataset.label=y", "dataset.label says how to read input=FILE"),
        ("importance model=a input=x.csv group=site", "GAUC"),
        ("importance", "model=DIR"),
        ("importance run=a model=b", "either"),
        ("importance run=a input=x.csv", "either"),
    ],
)
def test_keys_that_ask_no_clear_question_are_refused(autoctr, tmp_path, line, cure):
    assert cure in " ".join(autoctr.refusal(*line.split()).split())
    assert not list(tmp_path.iterdir())


def test_the_stored_importance_is_printed_and_is_that_of_the_validation_rows(autoctr, model, log, tmp_path):
    rises = json.loads((model / "diagnostics.json").read_text())["importance"]["rises"]
    assert f"{rises['site']['low']:+.5f} to" in autoctr("importance", f"model={model}", "out=stored").out
    autoctr("importance", f"model={model}", f"input={log.with_stem('valid')}", "out=fresh")
    stored, fresh = (pd.read_csv(tmp_path / f"{name}/importance.csv") for name in ("stored", "fresh"))
    assert stored["rise"].tolist() == sorted((each["mean"] for each in rises.values()), reverse=True)
    pd.testing.assert_frame_equal(fresh, stored, atol=1e-5)


def test_an_importance_of_few_rows_is_measured_anew_while_the_cache_exists(autoctr, model, tmp_path):
    path = shutil.copytree(model, tmp_path / "thin") / "diagnostics.json"
    stored = json.loads(path.read_text())
    thin = {"rows": 200, "networks": 1, "rises": {"site": {"mean": 9, "low": 8, "high": 10}}}
    path.write_text(json.dumps(stored | {"importance": thin}))
    assert "400 validation rows" in autoctr("importance", "model=thin", "out=anew").out
    expected = {name: each["mean"] for name, each in stored["importance"]["rises"].items()}
    found = pd.read_csv(tmp_path / "anew/importance.csv", index_col="column")["rise"]
    assert found.to_dict() == pytest.approx(expected, abs=1e-5)
    config = tmp_path / "thin/config.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"cache": "gone"}))
    result = autoctr("importance", "model=thin")
    assert ("+9.00000" in result.out, "input=FILE" in result.err) == (True, True)


def test_importance_is_measured_on_a_sample_of_a_long_log(autoctr, model, log, monkeypatch, tmp_path):
    rows = pd.read_csv(log).sort_values("clicked")
    (tmp_path / "parts").mkdir()
    pd.DataFrame({"clicked": [0] * 200}, columns=rows.columns).to_csv(tmp_path / "parts/a.csv", index=False)
    rows.to_csv(tmp_path / "parts/b.csv", index=False)
    monkeypatch.setattr("autoctr_cli.workflows.column_importance.MAX_ROWS", 450)
    assert "450 rows" in autoctr("importance", f"model={model}", "input=parts", "out=run").out
    assert pd.read_csv(tmp_path / "run/importance.csv")["low"][0] > 0


def test_a_model_without_a_stored_importance_needs_rows(autoctr):
    old = shutil.copytree(STORED / "release-0.1", autoctr.folder / "old")
    (old / "fit/diagnostics.json").unlink()
    assert "input=FILE" in autoctr.refusal("importance", "model=old/fit")
    assert "rise in logloss" in autoctr("importance", "model=old/fit", "input=old/log.csv").out
