"""Runs that are cut short go on with all their keys, and no run replaces a file that is not its own."""

import errno
import fcntl
import json
import logging
import math
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from autoctr_cli.core import progress
from autoctr_cli.core.files import adding_files
from autoctr_cli.model.model import Model
from autoctr_cli.search import loop
from autoctr_cli.studies import transfer


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def interrupt(*_):
    raise KeyboardInterrupt


def interrupting(function, call):
    calls = []

    def counted(*arguments):
        calls.append(arguments)
        return interrupt() if len(calls) == call else function(*arguments)

    return counted


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    """Drawing a model's charts would take longer than training it."""
    monkeypatch.setattr("autoctr_cli.workflows.delivery.model_page", lambda *_: None)
    monkeypatch.setattr("autoctr_cli.workflows.delivery.write_page", lambda *_: None)


@pytest.fixture
def fit(clicks, short):
    keys = ["trainer=paper", "trainer.max_epochs=1", "budget.trials=3", "budget.minutes=null"]
    return ["fit", *clicks, *short, *keys, "ensemble=1", "calibrate=false", "baselines=none"]


def test_a_fit_resumes_to_the_model_that_it_would_have_made(
    autoctr, fit, journal, monkeypatch, read, tmp_path
):
    autoctr(*fit, "out=whole")
    with monkeypatch.context() as patch:
        patch.setattr(loop, "append_record", interrupting(loop.append_record, 2))
        result = autoctr.attempt(*fit, "out=cut")
    assert (result.status, result.err.count("resume="), len(journal(tmp_path / "cut/search"))) == (130, 1, 1)
    assert "autoctr fit resume=cut\n" in result.err
    for retry in ((*fit, "out=cut"), ("predict", "model=cut", "input=new.csv")):
        assert "autoctr fit resume=cut" in autoctr.refusal(*retry)
    assert "seed is 42" in autoctr.refusal("fit", "resume=cut", "seed=1")
    with monkeypatch.context() as patch:
        patch.setattr("autoctr_cli.workflows.delivery.write_metrics", interrupt)
        assert "autoctr fit resume=cut\n" in autoctr.attempt("fit", "resume=cut").err
    autoctr("fit", "resume=cut")
    assert journal(tmp_path / "cut/search") == journal(tmp_path / "whole/search")
    assert read("cut/model.json") == read("whole/model.json")
    assert names_in(tmp_path / "cut") == names_in(tmp_path / "whole")
    assert "is finished" in autoctr.refusal("fit", "resume=cut")


def test_a_fit_cut_before_its_search_resumes_from_any_folder(autoctr, fit, monkeypatch, read, tmp_path):
    (tmp_path / "base.json").write_text('{"blocks": [{"type": "fm", "raw": ["sparse"], "inputs": []}]}')
    with monkeypatch.context() as patch:
        patch.setattr("autoctr_cli.workflows.fit.search_in", interrupt)
        assert autoctr.attempt(*fit, "base=base.json", "out=cut").status == 130
    autoctr.folder = tmp_path / "cut"
    autoctr("fit", "resume=.", "budget.trials=1", "calibrate=true")
    assert read("cut/model.json")["networks"][0]["architecture"]["blocks"][0]["type"] == "fm"
    assert yaml.safe_load((tmp_path / "cut/config.yaml").read_text())["calibrate"] is True


def test_a_fit_that_the_release_left_half_saved_resumes(autoctr, journal, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/release-0.1", tmp_path, dirs_exist_ok=True)
    for name in ("model.json", "metrics.json"):
        (tmp_path / "fit" / name).unlink()
    before = journal(tmp_path / "fit/search", "trials.jsonl")
    autoctr("fit", "resume=fit", "ensemble=1", "baselines=none")
    assert journal(tmp_path / "fit/search", "trials.jsonl") == before
    assert len(Model.load(tmp_path / "fit").networks) == 1


def test_a_final_fit_that_was_cut_while_saving_can_be_repeated(
    autoctr, clicks, single, monkeypatch, tmp_path
):
    command = ["final-fit", "architecture=deepfm_small", *clicks, *single, "trainer.max_epochs=1", "out=m"]
    with monkeypatch.context() as patch:
        patch.setattr("autoctr_cli.workflows.delivery.write_metrics", interrupt)
        assert autoctr.attempt(*command).status == 130
    autoctr(*command)
    assert Model.load(tmp_path / "m").members


def test_files_are_added_together_or_not_at_all(monkeypatch, tmp_path):
    (tmp_path / "kept").touch()
    monkeypatch.setattr(Path, "replace", interrupting(Path.replace, 2))

    def add():
        with adding_files(tmp_path) as draft:
            for name in "abc":
                (draft / name).touch()

    with pytest.raises(KeyboardInterrupt):
        add()
    assert names_in(tmp_path) == {"kept"}


def test_a_transfer_trains_only_what_it_lacks(autoctr, searched, monkeypatch, tmp_path):
    for name in "ab":
        shutil.copytree(searched, tmp_path / name)
    real = transfer._train_and_score
    monkeypatch.setattr(transfer, "_train_and_score", interrupting(real, 2))
    assert "autoctr transfer resume=t" in autoctr.attempt("transfer", "runs=[a,b]", "workers=1", "out=t").err
    assert "resume=t" in autoctr.refusal("transfer", "runs=[a,b]", "out=t")
    assert "seed is 42" in autoctr.refusal("transfer", "resume=t", "seed=1")
    monkeypatch.setattr(transfer, "_train_and_score", interrupting(real, 2))
    autoctr.folder = tmp_path / "t"
    autoctr("transfer", "resume=.")
    table = pd.read_csv(tmp_path / "t/transfer.csv")
    assert ([Path(run).name for run in table.run], table.test_logloss.nunique()) == (["a", "b"], 1)
    manifest = tmp_path / "t/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"best": ["98", "99"]}))
    assert "searches have changed" in autoctr.refusal("transfer", "resume=.")


@pytest.mark.parametrize("manifest", ['{"name": "an app"}', '{"command": "fit", "versions": []}', "[]", ""])
@pytest.mark.parametrize("names", [["manifest.json"], ["config.yaml"], ["config.yaml", "manifest.json"]])
def test_another_programs_files_are_not_replaced(autoctr, tmp_path, manifest, names):
    for name in names:
        (tmp_path / name).write_text(manifest)
    assert "already holds files" in autoctr.refusal("draw", "architecture=dlrm", "out=.")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(names, manifest)


@pytest.mark.parametrize("key", ["data", "fidelity", "hardware"])
def test_a_manifest_that_lacks_an_entry_is_named(autoctr, searched, tmp_path, key):
    path = shutil.copytree(searched, tmp_path / "run") / "manifest.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != key}))
    for line in (
        "search resume=run",
        "final-fit run=run",
        "compare runs=[run]",
        "transfer runs=[run]",
        "draw run=run",
    ):
        assert f"manifest.json is damaged: {key}" in autoctr.refusal(*line.split())


@pytest.mark.parametrize("name", ["manifest.json", "config.yaml", "trials.jsonl"])
def test_a_deeply_nested_file_is_named(autoctr, searched, tmp_path, name):
    (shutil.copytree(searched, tmp_path / "run") / name).write_text("[" * 1100 + "]" * 1100 + "\n")
    assert name in autoctr.refusal("draw", "run=run")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_search_runs_on_a_file_system_without_locks(autoctr, fit, journal, monkeypatch, tmp_path, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    assert "has no locks" in autoctr("search", *fit[1:-3], "budget.trials=1", "out=run").err
    assert [trial["status"] for trial in journal(tmp_path / "run")] == ["ok"]


def test_progress_counts_down_the_command_and_not_its_stage(caplog, monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: 100.0)
    caplog.set_level(logging.DEBUG, progress.log.name)
    status = progress.Status("Training", 1, 2, None, 65)
    for deadline in (100 + 7384, math.inf):
        with progress.counting_down(deadline):
            status.report()
    status.report()
    ends = [line.removeprefix("Training: ") for line in caplog.messages]
    assert ends == ["at most 2:03:04 left", "1 of 2 done", "at most 1:05 left"]
