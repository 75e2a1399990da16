"""Feature selection and the widening of the memory, as tasks of the loop."""

import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from autoctr_cli.executors.in_process import InProcessExecutor
from autoctr_cli.search.journal import read_records, read_selections
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.proposers.selection import FeatureSelection, SelectedFeatures

FAMILY = """
import math
from dataclasses import dataclass

from autoctr_cli.plugins import Feature, Reads


@dataclass(frozen=True)
class Wave(Feature):
    outputs = ("sine",)

    @classmethod
    def propose(cls, schema):
        return [cls()]

    def reads(self):
        return Reads(numbers="price")

    def transform(self, state, row):
        return [math.sin(row["price"])]
"""
KEYS = ["dataset.time=time", "dataset.user=user", "features.memory=true"]


@pytest.fixture
def search(autoctr, quick, tmp_path, monkeypatch):
    """Searches a log whose clicks follow a price's sine, too fast for its bins, with a family for that."""
    rng = np.random.default_rng(0)
    price = rng.uniform(0, 80, 3000).round(2)
    columns = {
        "time": pd.date_range("2024-01-01", periods=3000, freq="min").astype(str),
        "user": np.char.add("u", rng.integers(30, size=3000).astype(str)),
        "price": price,
        "label": (rng.random(3000) < expit(3 * np.sin(price))).astype(int),
    }
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "waves.py").write_text(FAMILY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("autoctr_cli.search.fidelity._FEW_CLICKS", 0)
    importlib.invalidate_caches()

    def search(*keys):
        brief = ["trainer.max_epochs=1", "budget.trials=2", "searcher.members=[network]"]
        log = ["dataset=file", "dataset.path=log.csv", "features.families=[all,waves:Wave]"]
        return autoctr("search", *log, *quick, *brief, *keys, "out=run")

    yield search
    sys.modules.pop("waves", None)


@pytest.mark.parametrize(
    "keys",
    [
        ["features.memory=false"],
        [*KEYS, "dataset.refresh=never"],
        [*KEYS, "dataset.refresh=60s"],
        ["fidelity=warm"],
    ],
    ids=["no memory", "frozen", "live", "warm"],
)
def test_a_users_family_is_selected_and_tried_next(search, keys, tmp_path):
    search(*keys)
    _, second, *_ = read_records(tmp_path / "run")
    assert (second.trial.move, second.outcome.status) == ("screened", "ok")
    assert [feature.family() for feature in second.trial.features.added] == ["waves:Wave"]


def test_other_workers_train_while_one_selects_and_one_derives(search, monkeypatch, tmp_path):
    tasks_in_flight = []
    collect = InProcessExecutor.collect

    def spy(executor, timeout):
        tasks_in_flight.append({task.func.__name__ for _, task in executor._waiting})
        return collect(executor, timeout)

    monkeypatch.setattr(InProcessExecutor, "collect", spy)
    search("workers=2", "budget.trials=6")
    assert {"select_on_held_out_rows", "fit_entry"} in tasks_in_flight
    assert {"_derive", "fit_entry"} in tasks_in_flight
    assert any(record.trial.features.added for record in read_records(tmp_path / "run"))


def test_no_trial_of_an_earlier_round_begins_during_a_round_and_so_passes_for_its_trial(search, monkeypatch):
    candidates = SelectedFeatures.candidates
    offered_during_a_round = []

    def spy(proposer, state, rng):
        trials = list(candidates(proposer, state, rng))
        if trials:
            state.jobs.append(SimpleNamespace(activity=FeatureSelection.activity))
            offered_during_a_round.append(list(candidates(proposer, state, rng)))
            state.jobs.pop()
        return iter(trials)

    monkeypatch.setattr(SelectedFeatures, "candidates", spy)
    search()
    assert offered_during_a_round
    assert not any(offered_during_a_round)


@pytest.mark.parametrize(("minutes", "is_tried"), [(300, True), (700, False)])
def test_a_users_family_may_exceed_the_time_for_deriving_but_not_the_deadline(
    search, monkeypatch, tmp_path, minutes, is_tried
):
    monkeypatch.setattr(SearchProblem, "deriving_seconds", 60.0 * minutes)
    search()
    assert read_selections(tmp_path / "run")[0].features
    assert any(record.trial.features.added for record in read_records(tmp_path / "run")) == is_tried


def test_the_driver_derives_the_memory_if_its_worker_could_not(search, monkeypatch, tmp_path):
    monkeypatch.setattr("autoctr_cli.search.proposers.widening._derive", lambda *_: 1 / 0)
    search()
    _, second = read_records(tmp_path / "run")
    assert second.trial.features.added
    assert second.outcome.status == "ok"


def test_a_selection_that_fails_costs_only_itself(search, monkeypatch, tmp_path):
    monkeypatch.setattr("autoctr_cli.search.proposers.selection.select_features", lambda *_: 1 / 0)
    assert search().err.count("Feature selection failed") == 1
    assert [record.trial.move for record in read_records(tmp_path / "run")] == ["portfolio"] * 2
    assert read_selections(tmp_path / "run") == []
