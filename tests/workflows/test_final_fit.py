"""`final-fit`, `baselines` and `fit`, with real training on a small log."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.executors.in_process import InProcessExecutor
from autoctr_cli.learners.fitting.network import NetworkLearner
from autoctr_cli.learners.fitting.trees import TunedTreeLearner
from autoctr_cli.model.model import Model
from autoctr_cli.model.student import StudentLearner
from autoctr_cli.search.final_fit import FinalState

MODELS = ("logistic", "lightgbm", "deepfm_small")


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="session")
def baselines(shared, clicks, quick):
    shared("baselines", *clicks, *quick, f"models=[{','.join(MODELS)}]", "out=baselines")
    return shared.folder / "baselines"


def test_the_model_is_made_of_searched_architectures_and_learns(model, searched, journal, shared):
    metrics, members = read(model / "metrics.json"), Model.load(model).members
    assert 1 <= len(members) == metrics["networks"] <= 2
    tried = [line["architecture"] for line in journal(searched, "trials.jsonl")]
    assert all(member.candidate.architecture.to_json() in tried for member in members)
    labels = pd.read_csv(shared.folder / "data/test.csv").clicked
    assert metrics["test"]["logloss"] < log_loss(labels, np.full(len(labels), labels.mean())) - 0.05
    kinds = {".json", ".yaml", ".parquet", ".safetensors", ".html", ""}
    assert {path.suffix for path in model.iterdir()} <= kinds
    assert not list(model.glob("*.partial"))


def test_ensemble_1_distils_and_delivers_one_network(autoctr, searched, monkeypatch, tmp_path):
    students = []

    def spy(learner, data, *rest, fit=StudentLearner.fit):
        fitted = fit(learner, data, *rest)
        students.append(log_loss(data.store.rows("valid").clicks, expit(fitted.valid_logits)))
        return fitted

    monkeypatch.setattr(StudentLearner, "fit", spy)
    keys = ["device=cpu", "budget.minutes=600", "ensemble=1", "baselines=none"]
    autoctr("final-fit", f"run={searched}", *keys, "out=model")
    metrics = read(tmp_path / "model/metrics.json")
    assert metrics["networks"] == len(list((tmp_path / "model").glob("network-*"))) == 1
    assert students
    assert metrics["valid"]["logloss"] <= min(students) + 1e-6
    assert min(students) < 0.62  # the click rate alone scores about 0.69


def test_a_student_is_refitted_by_distilling_its_refitted_teachers(autoctr, searched, monkeypatch, tmp_path):
    fits = []

    def spying_on(fit):
        def spy(learner, data, *rest):
            fitted = fit(learner, data, *rest)
            fits.append((learner, data.train_rows, fitted.member.dump().weights))
            return fitted

        return spy

    def among_students(library, size, limits):
        return library.blend(size, limits, [name for name in library.entries if name.startswith("student")])

    for learner_class in (NetworkLearner, StudentLearner):
        monkeypatch.setattr(learner_class, "fit", spying_on(learner_class.fit))
    monkeypatch.setattr("autoctr_cli.workflows.final_members.chosen_blend", among_students)
    keys = ["device=cpu", "budget.minutes=600", "ensemble=1", "refit=true", "baselines=none"]
    autoctr("final-fit", f"run={searched}", *keys, "out=model")
    *teachers, (student, _, weights) = [fit for fit in fits if fit[1] == 1800]
    assert isinstance(student, StudentLearner)
    assert [member.weights for member in student.teacher.members] == [fit[2] for fit in teachers]
    assert [member.dump().weights for member in Model.load(tmp_path / "model").members] == [weights]
    assert read(tmp_path / "model/metrics.json")["refit"] == pytest.approx(1)


def test_an_untimed_final_fit_waits_for_its_first_network_after_another_has_ended(
    autoctr, searched, monkeypatch
):
    allowed_seconds = []
    collect = InProcessExecutor.collect
    fit = NetworkLearner.fit

    def newest_first(executor, timeout):
        executor._waiting.rotate()
        return collect(executor, timeout)

    def spy(learner, data, hardware, seed, seconds):
        allowed_seconds.append(seconds)
        return fit(learner, data, hardware, seed, seconds)

    monkeypatch.setattr(InProcessExecutor, "collect", newest_first)
    monkeypatch.setattr(NetworkLearner, "fit", spy)
    # The time runs out as soon as one network has ended.
    monkeypatch.setattr(FinalState, "elapsed", property(lambda state: 1e6 if state.records else 0.0))
    monkeypatch.setattr(FinalState, "deadline", property(lambda state: 0.0 if state.records else math.inf))
    autoctr("final-fit", f"run={searched}", "device=cpu", "workers=2", "baselines=none", "out=model")
    hurried, first = allowed_seconds
    assert hurried < first == math.inf


@pytest.mark.parametrize("cost", ["macs", "params"])
def test_the_whole_ensemble_keeps_to_a_limit(autoctr, searched, journal, small_final_fit, tmp_path, cost):
    limit = int(1.5 * np.median([line[cost] for line in journal(searched, "trials.jsonl")]))
    autoctr("final-fit", f"run={searched}", *small_final_fit, f"limits.{cost}={limit}", "out=model")
    planned = sum(getattr(member.cost, cost) for member in Model.load(tmp_path / "model").networks)
    assert read(tmp_path / "model/metrics.json")[cost] == planned <= limit


def test_an_impossible_limit_is_refused(autoctr, searched, small_final_fit, tmp_path):
    refusal = autoctr.refusal("final-fit", f"run={searched}", *small_final_fit, "limits.macs=3", "out=model")
    assert "raise limits.macs" in refusal
    assert not (tmp_path / "model/model.json").exists()


def test_no_model_is_written_when_every_finalist_fails(
    autoctr, searched, small_final_fit, monkeypatch, tmp_path
):
    def train(*_):
        raise MemoryError("cannot allocate")

    monkeypatch.setattr("autoctr_cli.learners.fitting.network.NetworkLearner.fit", train)
    result = autoctr.attempt("final-fit", f"run={searched}", *small_final_fit, "out=model")
    assert result.status == 1
    assert "cannot allocate" in result.err.splitlines()[-1]
    assert not (tmp_path / "model/model.json").exists()


def test_an_architecture_file_stands_in_for_a_run(autoctr, clicks, quick, tmp_path):
    blocks = [
        {"type": "dp", "raw": ["sparse"], "inputs": []},
        {"type": "mlp", "raw": ["dense"], "inputs": [0], "units": 24},
    ]
    (tmp_path / "mine.json").write_text(json.dumps({"blocks": blocks}))
    keys = ["architecture=mine.json", "ensemble=2", "baselines=none", "out=model"]
    autoctr("final-fit", *clicks, *quick, *keys)
    assert all(
        m.candidate.architecture.to_json()["blocks"] == blocks for m in Model.load(tmp_path / "model").members
    )


def test_a_result_transfers_to_other_columns(autoctr, searched, small_final_fit, tmp_path):
    result = autoctr(
        "final-fit", f"run={searched}", *small_final_fit, "dataset=demo", "dataset.generate=400", "out=model"
    )
    assert "transferred" in result.err
    assert {"ad", "region", "views"} <= set(Model.load(tmp_path / "model").encoder.columns)


def test_baselines_report_what_scikit_learn_measures_and_beat_the_base_rate(baselines, shared):
    summary = read(baselines / "baselines.json")
    assert (set(summary["baselines"]), summary["left_out"]) == ({"base_rate", *MODELS}, {})
    labels = pd.read_csv(shared.folder / "data/test.csv").clicked
    scores = {name: each["test"] for name, each in summary["baselines"].items()}
    for name, logits in safetensors.numpy.load_file(baselines / "baseline-logits.safetensors").items():
        assert scores[name]["logloss"] == pytest.approx(log_loss(labels, expit(logits)), abs=1e-5)
        assert scores[name]["auc"] == pytest.approx(roc_auc_score(labels, logits))
    assert all(scores[name]["logloss"] < scores["base_rate"]["logloss"] - 0.05 for name in MODELS)


def test_stored_baselines_give_the_verdict(autoctr, searched, small_final_fit, baselines, tmp_path):
    result = autoctr("final-fit", f"run={searched}", *small_final_fit, f"baselines={baselines}", "out=model")
    metrics, stored = read(tmp_path / "model/metrics.json"), read(baselines / "baselines.json")["baselines"]
    best, verdict = min(stored, key=lambda name: stored[name]["valid"]["logloss"]), metrics["verdict"]
    assert verdict["baseline"] == best
    gap = metrics["test"]["logloss"] - stored[best]["test"]["logloss"]
    assert verdict["difference"]["mean"] == pytest.approx(gap, abs=1e-6)
    assert f"Verdict: the model {verdict['result']}" in result.out


def test_baselines_of_other_data_are_refused(autoctr, baselines):
    keys = ["architecture=deepfm_small", "dataset.generate=400", f"baselines={baselines}"]
    assert "trained on other data" in autoctr.refusal("final-fit", *keys)


def test_fit_searches_compares_and_leaves_a_model(
    autoctr, clicks, small_search, journal, monkeypatch, tmp_path
):
    monkeypatch.setattr("autoctr_cli.workflows.final_fit.BaselinesSettings.models", ["logistic"])
    result = autoctr("fit", *clicks, *small_search, "ensemble=2", "out=model")
    assert len(journal(tmp_path / "model/search", "trials.jsonl")) == 5
    assert read(tmp_path / "model/metrics.json")["verdict"]["baseline"] == "logistic"
    assert "Verdict: " in result.out
    assert Model.load(tmp_path / "model").members


def test_a_baseline_without_time_leaves_the_verdict_undecided_everywhere(
    autoctr, searched, monkeypatch, tmp_path
):
    monkeypatch.setattr("autoctr_cli.workflows.final_fit.BaselinesSettings.models", ["lightgbm"])
    fit = TunedTreeLearner.fit
    monkeypatch.setattr(TunedTreeLearner, "fit", lambda *arguments: fit(*arguments[:-1], 0.0))
    shown = autoctr("final-fit", f"run={searched}", "budget.minutes=600", "ensemble=2", "out=m").out
    verdict = read(tmp_path / "m/metrics.json")["verdict"]
    assert (verdict["result"], verdict["cut_short"]) == ("undecided", ["lightgbm"])
    for text in (" ".join(shown.split()), (tmp_path / "m/report.html").read_text(), verdict["cause"]):
        assert "lightgbm was cut short: 1 tree of" in text
        assert f"budget.minutes={verdict['minutes_needed']} or more" in text


def test_catboost_is_a_baseline_where_it_is_installed(autoctr, clicks, monkeypatch, tmp_path):
    assert 'pip install "catboost>=' in autoctr.refusal("baselines", *clicks, "models=[catboost]")
    autoctr.catboost = True
    monkeypatch.setattr("autoctr_cli.workflows.final_fit.BaselinesSettings.models", ["logistic"])
    keys = [
        "architecture=deepfm_small",
        "trainer=paper",
        "ensemble=1",
        "budget.minutes=600",
        "dataset.user=user",
    ]
    autoctr("final-fit", *clicks, *keys, "out=m")
    found = read(tmp_path / "m/baselines.json")["baselines"]
    assert found["catboost"]["test"]["logloss"] < found["base_rate"]["test"]["logloss"] - 0.05
    assert found["catboost"]["test"]["gauc"] > 0.7
    assert not (tmp_path / "catboost_info").exists()
    assert "Segments" in (tmp_path / "m/report.html").read_text()


def test_a_final_fit_may_finish_an_interrupted_fit_in_its_folder(
    autoctr, clicks, small_search, small_final_fit, monkeypatch, tmp_path
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("autoctr_cli.workflows.fit.write_model", interrupt)
    fit, cure = ("fit", *clicks, *small_search, "budget.trials=1", "out=m"), "final-fit run=m/search out=m"
    assert autoctr.attempt(*fit).status == 130
    autoctr(*cure.split(), *small_final_fit)
    assert Model.load(tmp_path / "m").members
    assert "Leaderboard" in (tmp_path / "m/report.html").read_text()
    assert "already holds files" in autoctr.refusal(*cure.split())


@pytest.mark.parametrize("least", [0, 1e6])
def test_a_model_that_had_no_time_says_so(autoctr, searched, monkeypatch, tmp_path, least):
    """Without its least time, the first network would take a single step."""
    monkeypatch.setattr("autoctr_cli.search.schedule.FIRST_NETWORK_SECONDS", least)
    monkeypatch.setattr("autoctr_cli.search.schedule._OVERTIME_SECONDS", 1e6)
    shown = autoctr("final-fit", f"run={searched}", "budget.minutes=1e-6", "baselines=none", "out=m").out
    for text in (shown, (tmp_path / "m/report.html").read_text()):
        assert ("was shortened" in text) == (not least)


def test_a_model_no_better_than_the_click_rate_is_warned_of(model):
    report = read_metrics(model)
    assert not report.warnings
    (warning,) = replace(report, test=replace(report.test, normalised_entropy=1.0)).warnings
    assert "Do not rely on it" in warning


@pytest.mark.parametrize("auc", [0.5, 0.57])
def test_a_wrong_level_is_told_from_a_useless_order(model, auc):
    report = read_metrics(model)
    drifted = replace(report.test, normalised_entropy=1.002, calibration=1.3, auc=auc)
    (warning,) = replace(report, valid=drifted, test=drifted).warnings
    assert ("1.30 times the clicks" in warning) == (auc > 0.5)


def test_a_moved_model_needs_neither_the_data_nor_the_cache_nor_the_run(
    autoctr, write_clicks, quick, small_final_fit, tmp_path
):
    old = tmp_path / "old"
    autoctr(
        "search",
        *write_clicks(old),
        *quick,
        "searcher=evo",
        "budget.trials=1",
        "cache=old/cache",
        "out=old/run",
    )
    autoctr("final-fit", "run=old/run", *small_final_fit, "out=old/model")
    for name in ("model", "test.csv"):
        (old / name).rename(tmp_path / name)
    shutil.rmtree(old)
    autoctr("predict", "model=model", "input=test.csv", "output=scores.csv", "threads=1")
    loss = log_loss(
        pd.read_csv(tmp_path / "test.csv").clicked, pd.read_csv(tmp_path / "scores.csv").probability
    )
    assert loss == pytest.approx(read(tmp_path / "model/metrics.json")["test"]["logloss"], abs=1e-6)
    assert not old.exists()


def test_a_limit_that_only_the_cheapest_trial_meets_delivers_it(
    autoctr, searched, journal, small_final_fit, monkeypatch, tmp_path
):
    monkeypatch.setattr("autoctr_cli.search.finalists._FINALISTS", 1)
    cheapest = min(line["macs"] for line in journal(searched))
    autoctr("final-fit", f"run={searched}", *small_final_fit, f"limits.macs={cheapest}", "out=model")
    assert read(tmp_path / "model/metrics.json")["macs"] == cheapest
