"""What release 0.1 did, it still does. Never regenerate `release-0.1`.

That release wrote the folder from a synthetic log with times, lists and weights. Losses differ from CPU to
CPU, so a search is given the recorded outcomes, and has to propose the recorded trials.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

import autoctr_cli
from autoctr_cli.core.checked import flat_items, parse, plain
from autoctr_cli.evaluation.evaluator import Evaluator
from autoctr_cli.evaluation.trial import Outcome

RELEASE = Path(__file__).parent / "release-0.1"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def with_its_searcher(overrides):
    """That release's default was `evo`."""
    return (
        overrides if any(each.startswith("searcher=") for each in overrides) else [*overrides, "searcher=evo"]
    )


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def replay(autoctr, stored, monkeypatch):
    """Runs a recorded search on a clock that stands still. Returns its trials and the recorded ones."""

    def replay(path):
        head, *recorded = lines(path)
        proposed = []

        def evaluate(_, trial):
            proposed.append(plain(trial))
            return parse(Outcome, recorded[len(proposed) - 1], path.name)

        monkeypatch.setattr(Evaluator, "evaluate", evaluate)
        for module in ("search.loop", "executors.base"):
            monkeypatch.setattr(f"autoctr_cli.{module}.time", SimpleNamespace(monotonic=lambda: 0.0))
        autoctr("search", *with_its_searcher(head["overrides"]))
        return proposed, [{key: line[key] for key in proposed[0]} for line in recorded]

    return replay


@pytest.mark.parametrize("path", sorted(RELEASE.glob("searches/*")), ids=lambda path: path.stem)
def test_a_seeded_search_proposes_the_same_trials(replay, path):
    proposed, recorded = replay(path)
    assert proposed == recorded


def test_an_interrupted_search_divides_its_time_as_it_would_have(replay):
    proposed, recorded = replay(RELEASE / "interrupted-continuation.jsonl")
    assert proposed == recorded


def test_a_seed_trains_the_same_network(autoctr, stored):
    head, first, *_ = lines(RELEASE / "searches/evo-paper.jsonl")
    autoctr("search", *head["overrides"], "budget.trials=1", "out=run")
    now = lines(stored / "run/recipes.jsonl")[0]
    assert now["valid_logloss"] == pytest.approx(first["valid_logloss"], abs=2e-4)


def test_the_model_of_a_fit_gives_the_same_probabilities(autoctr, stored):
    autoctr("predict", "model=fit", "input=log.csv", "output=now.csv")
    then, now = (pd.read_csv(stored / name).probability for name in ("probabilities.csv", "now.csv"))
    assert now.tolist() == pytest.approx(then.tolist(), abs=1e-5)
    found = autoctr_cli.load(stored / "fit").predict(pd.read_csv(stored / "log.csv"))
    assert found == pytest.approx(then, abs=1e-5)


def test_a_fit_is_reported_exported_and_refitted(autoctr, stored):
    verdict = json.loads((stored / "fit/metrics.json").read_text())["verdict"]["result"]
    assert verdict in autoctr("report", "run=fit").out.replace("beat", "won")
    assert "probability [rows]" in autoctr("export", "model=fit").out
    assert "Verdict" in autoctr("final-fit", "run=fit", "trial=0", "trainer=paper", "baselines=fit").out


@pytest.mark.parametrize("recorded", lines(RELEASE / "configs.jsonl"), ids=lambda each: each["line"])
def test_each_command_and_option_has_its_keys_and_defaults(autoctr, recorded):
    line = recorded["line"].split()
    now = yaml.safe_load(
        autoctr(*(with_its_searcher(line) if line[0] in ("fit", "search") else line), "--cfg").out
    )
    then = dict(flat_items(recorded["config"]))
    if then.get("dataset.rules") == 2:  # a new run of a user's file gets the newest rules
        then["dataset.rules"] = 3
    assert {key: value for key, value in flat_items(now) if key in then} == then
