"""`autoctr search` with real training: its files, fidelities and resumption."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.model.model import Model
from autoctr_cli.search.training import Evaluator

# The real command with real workers, which stands still once it has journalled its second architecture.
STALLING_SEARCH = """
import signal
from autoctr_cli.cli.main import main
from autoctr_cli.search import loop

def append_and_stall(folder, record, append=loop.append_record):
    append(folder, record)
    if (record.trial.stage, record.trial.id) == ("initial", 1):
        print("stalled", flush=True)
        signal.pause()

loop.append_record = append_and_stall
main()
"""


@pytest.fixture
def copied(searched, tmp_path):
    return shutil.copytree(searched, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_run_holds_the_documented_files_and_no_test_metric(searched):
    lines = [json.loads(line) for line in (searched / "trials.jsonl").read_text().splitlines()]
    assert [(line["id"], line["status"]) for line in lines] == [(number, "ok") for number in range(5)]
    for key in ("valid_logloss", "valid_auc", "macs", "params", "rows_seen", "seconds"):
        assert all(line[key] > 0 for line in lines)
    best = json.loads((searched / "best.json").read_text())
    assert best["blocks"] in [line["architecture"]["blocks"] for line in lines]
    manifest = json.loads((searched / "manifest.json").read_text())
    assert manifest["versions"]["torch"]
    assert manifest["data"]["fingerprint"]
    assert manifest["hardware"]["workers"] == 1
    assert (searched / "config.yaml").is_file()
    assert not any('"test' in path.read_text() for path in searched.glob("*.jsonl"))


def test_a_demo_run_neither_stores_nor_shows_the_best_possible_test_score(autoctr, quick, tmp_path):
    shown = autoctr(
        "search", "dataset.generate=400", *quick, "searcher=evo", "budget.trials=1", "out=run"
    ).out
    best = json.loads(next(tmp_path.glob(".cache/*/*/data.json")).read_text())["best_logloss"]
    written = "".join(path.read_text() for path in (tmp_path / "run").iterdir())
    assert f"{best['valid']:.5f}" in shown
    assert f"{best['test']:.5f}" not in shown
    assert str(best["test"]) not in written


def test_the_test_labels_change_neither_the_trials_nor_the_predictions(
    autoctr, write_clicks, small_search, small_final_fit, searched, model, journal, tmp_path
):
    clicks, path = write_clicks(tmp_path), tmp_path / "test.csv"
    rows = pd.read_csv(path)
    rows.assign(clicked=1 - rows.clicked).to_csv(path, index=False)
    autoctr("search", *clicks, *small_search, "out=run")
    assert journal(tmp_path / "run") == journal(searched)
    autoctr("final-fit", "run=run", *small_final_fit, "out=model")
    autoctr("predict", "model=model", "input=test.csv", "output=flipped.csv", "threads=1")
    autoctr("predict", f"model={model}", "input=test.csv", "output=true.csv", "threads=1")
    assert (tmp_path / "flipped.csv").read_text() == (tmp_path / "true.csv").read_text()
    aucs = [json.loads((m / "metrics.json").read_text())["test"]["auc"] for m in (model, tmp_path / "model")]
    assert sum(aucs) == pytest.approx(1)


def test_another_seed_gives_other_trials(autoctr, clicks, small_search, searched, journal, tmp_path):
    autoctr("search", *clicks, *small_search, "seed=7", "out=run")
    ours, theirs = (
        [t["architecture"] for t in journal(r, "trials.jsonl")] for r in (tmp_path / "run", searched)
    )
    assert ours != theirs


def test_fidelity_shrinks_the_trials_but_not_the_final_fit(autoctr, clicks, quick, journal, tmp_path):
    fidelities = {"full": [], "subsample": ["fidelity.rows=200"], "hash": ["fidelity.hash_size=5"]}
    common = [*clicks, *quick, "searcher=evo", "trainer=paper", "trainer.epochs=1", "budget.trials=1"]
    for name, keys in fidelities.items():
        autoctr("search", *common, f"fidelity={name}", *keys, f"out={name}")
    (full,), (subsample,), (hashed,) = (journal(tmp_path / name, "trials.jsonl") for name in fidelities)
    assert [line["rows_seen"] for line in (full, subsample, hashed)] == [1000, 200, 1000]
    sizes = (40 + RESERVED, 6 + RESERVED)
    assert full["params"] == subsample["params"] == hashed["params"] + 16 * (sum(sizes) - 2 * 5)
    for name in fidelities:
        autoctr("final-fit", f"run={name}", "device=cpu", "ensemble=1", "baselines=none", f"out={name}-model")
    models = [Model.load(tmp_path / f"{name}-model") for name in fidelities]
    assert [model.members[0].view.features.field_sizes for model in models] == [sizes] * 3
    assert len({model.members[0].dump().weights for model in models}) == 1


def test_a_running_search_is_locked_and_a_killed_one_resumes_to_the_same_trials(
    autoctr, clicks, small_search, searched, journal, tmp_path
):
    command = [sys.executable, "-c", STALLING_SEARCH, "search", *clicks, *small_search, "out=run"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stalled\n"
            workers, before = psutil.Process(process.pid).children(), contents(tmp_path / "run")
            assert "Another process is writing" in autoctr.refusal("search", "resume=run", "budget.trials=9")
            assert contents(tmp_path / "run") == before
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert len(journal(tmp_path / "run", "trials.jsonl")) == 2
    autoctr("search", "resume=run")
    assert journal(tmp_path / "run") == journal(searched)
    assert (tmp_path / "run/best.json").read_text() == (searched / "best.json").read_text()
    patience = time.monotonic() + 120
    while not all(map(has_ended, workers)) and time.monotonic() < patience:
        time.sleep(0.05)
    assert workers
    assert all(map(has_ended, workers))


def test_ctrl_c_keeps_the_finished_trials_for_a_final_fit(
    autoctr, clicks, small_search, small_final_fit, monkeypatch, tmp_path
):
    def interrupted(evaluator, trial, evaluate=Evaluator.evaluate):
        if trial.stage == "search":
            raise KeyboardInterrupt
        return evaluate(evaluator, trial)

    monkeypatch.setattr(Evaluator, "evaluate", interrupted)
    result = autoctr.attempt("search", *clicks, *small_search, "out=run")
    assert result.status == 130
    assert "autoctr search resume=run" in result.err
    autoctr("final-fit", "run=run", *small_final_fit, "out=model")
    assert Model.load(tmp_path / "model").members


def test_compare_warns_of_a_search_until_it_is_finished(autoctr, copied, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "evaluate", interrupt)
        assert autoctr.attempt("search", "resume=run", "budget.trials=6").status == 130
    assert "run is unfinished" in autoctr("compare", "runs=[run]").err
    autoctr("search", "resume=run")
    assert "unfinished" not in autoctr("compare", "runs=[run]").err


def test_a_larger_budget_adds_trials_and_is_remembered(autoctr, copied, searched, journal):
    autoctr("search", "resume=run", "budget.trials=7")
    lines = journal(copied, "trials.jsonl")
    assert lines[:5] == journal(searched, "trials.jsonl")
    assert [line["id"] for line in lines] == list(range(7))
    assert len({json.dumps(line["architecture"]) for line in lines}) == 7
    assert "trials: 7" in autoctr("search", "resume=run", "--cfg").out


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("seed=1", "seed"),
        ("searcher=random", "searcher."),
        ("trainer.max_epochs=1", "trainer.max_epochs"),
        ("limits.macs=100000", "limits.macs"),
        ("fidelity=hash", "fidelity.hash_size"),
        ("out=elsewhere", "stays in run"),
    ],
)
def test_resume_refuses_changed_settings(autoctr, copied, searched, override, named):
    assert named in autoctr.refusal("search", "resume=run", override)
    assert contents(copied) == contents(searched)


def test_resume_takes_moved_data_but_not_changed_data(autoctr, copied, write_clicks, journal, tmp_path):
    before, moved = journal(copied), [*write_clicks(tmp_path / "moved")[2:], "cache=cache"]
    autoctr("search", "resume=run", *moved)
    with (tmp_path / "moved/train.csv").open("a") as file:
        file.write("1,u1,s1,0.5\n")
    assert "The data has changed" in autoctr.refusal("search", "resume=run", "budget.trials=7")
    assert journal(copied) == before


def test_limits_apply_to_the_table_that_the_final_fit_will_have(autoctr, clicks, quick):
    hashed = ["trainer=paper", "fidelity=hash", "fidelity.hash_size=3", "budget.trials=1"]
    # Hashed, the table has 6 rows of 16. In full it has 50.
    assert "raise limits" in autoctr.refusal(
        "search", *clicks, *quick, "searcher=evo", *hashed, "limits.params=500"
    )
