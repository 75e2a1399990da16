"""The cost model: how it is calibrated, kept, and planned by."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners import cost_calibration
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.fidelity import affordable_rows

RATES = {"steps": 1e-3, "layers": 2e-4, "macs": 1e-10, "lookups": 2e-8, "table": 3e-9, "lazy rows": 1e-8}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.fixture
def calibrations(autoctr):
    """Each calibration finds the machine twice as slow as the one before."""
    found = []

    def slower(hardware):
        found.append(CostModel({"rows": 1e-4 * 2 ** len(found)}))
        return found[-1]

    autoctr.calibrate_cost_model = slower
    return found


@pytest.fixture
def one_trial(clicks, quick):
    return ["search", *clicks, *quick, "searcher=evo", "trainer=paper", "budget.trials=1", "budget.reseed=0"]


def test_calibration_recovers_the_rates_of_a_simulated_machine(monkeypatch):
    def simulated(*probe, real=cost_calibration._time):
        work, *_ = real(*probe)
        seconds = sum(rate * work[name] for name, rate in RATES.items())
        return cost_calibration._Timing(work, seconds, seconds / 4)

    monkeypatch.setattr(cost_calibration, "_time", simulated)
    monkeypatch.setattr(cost_calibration.timeit, "repeat", lambda *_, **__: [1])
    model = cost_calibration.calibrate_cost_model(Hardware())
    assert {name: rate for name, rate in model.rates.items() if rate > 1e-14} == pytest.approx(RATES)
    assert model.forward_share == pytest.approx(0.25)


def test_a_really_calibrated_model_prices_more_work_higher(demo_data):
    model, recipe = cost_calibration.calibrate_cost_model(Hardware()), Recipe(batch_size=256)
    torch.set_flush_denormal(False)
    small, large = (Candidate(deepfm(depth, units), recipe) for depth, units in ((1, 32), (6, 1024)))
    assert (
        model.seconds(demo_data, small, 0) < model.seconds(demo_data, small) < model.seconds(demo_data, large)
    )


def test_later_runs_on_the_same_machine_and_cache_reuse_it(autoctr, one_trial, calibrations, tmp_path):
    for out, keys in {"first": [], "again": [], "threads": ["threads=2"], "cache": ["cache=other"]}.items():
        autoctr(*one_trial, *keys, f"out={out}-run")
    rates = [
        manifest(tmp_path / f"{out}-run")["cost_model"]["rates"]
        for out in ("first", "again", "threads", "cache")
    ]
    assert rates == [calibrations[n].rates for n in (0, 0, 1, 2)]


def test_a_damaged_one_is_calibrated_again(autoctr, one_trial, calibrations, tmp_path):
    autoctr(*one_trial)
    (path,) = tmp_path.glob(".cache/*/cost-*.json")
    path.write_text("{")
    autoctr(*one_trial)
    assert json.loads(path.read_text())["rates"] == calibrations[1].rates


def test_a_run_resumes_by_its_own_until_its_hardware_changes(autoctr, one_trial, calibrations, tmp_path):
    autoctr(*one_trial, "out=run")
    shutil.rmtree(tmp_path / ".cache")
    autoctr("search", "resume=run", "budget.trials=2")
    assert len(calibrations) == 1
    autoctr("search", "resume=run", "budget.trials=3", "threads=2")
    assert len(calibrations) == 2


def test_a_run_that_was_stored_without_one_calibrates_one_on_this_machine(autoctr, calibrations, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/release-0.1", tmp_path, dirs_exist_ok=True)
    autoctr("search", "resume=fit/search", "budget.trials=9")
    assert len(calibrations) == 1


def test_a_faster_machine_buys_more_trials_or_more_rows(search, demo_data, monkeypatch):
    monkeypatch.setattr("autoctr_cli.search.state.time", clock := SimpleNamespace(monotonic=lambda: 0.0))
    monkeypatch.setattr("autoctr_cli.executors.base.time", clock)
    machines = [CostModel({"rows": seconds / 480}, set_up=0) for seconds in (2, 1)]
    keys = {"trainer": "paper", "trials": 999, "minutes": 1, "reseed": 0}
    assert [
        len(search(f"run{n}", cost_model=each, **keys)) for n, each in enumerate(machines)
    ] == pytest.approx([30, 60], abs=1)
    candidate = Candidate(deepfm(1, 32), Recipe())
    slow, fast = (affordable_rows(demo_data, each, candidate, 5000) for each in machines)
    assert fast == pytest.approx(2 * slow, abs=1)
