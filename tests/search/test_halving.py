"""`fidelity=halving`: its rule, and searches and studies that use it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.recipe import GRID
from autoctr_cli.config.search import Budget
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.named import product_network
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search import fidelity
from autoctr_cli.search.halving import Halving
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.schedule import tuned_trial_seconds
from autoctr_cli.search.starts import StartingPoint

RUNGS = (0.125, 0.25, 0.5)


def ended(loss, *rungs, stopped=False):
    return Outcome("ok", loss, rungs=rungs, stopped=stopped)


def told(outcomes):
    halving = Halving()
    for outcome in outcomes:
        halving.tell(outcome)
    return halving


def thresholds(outcomes, fidelity):
    return told(outcomes).thresholds(fidelity)


def test_a_threshold_is_a_quantile_of_those_that_reached_its_rung():
    earlier = [ended(0.1, 0.5, 0.3), ended(0.2, 0.6, 0.4), ended(0.9, 0.9, stopped=True), ended(0.1)]
    assert thresholds(earlier, Fidelity(rungs=RUNGS[:2])) == (0.6, None)
    assert thresholds(earlier, Fidelity(rungs=RUNGS[:2], keep=0.25)) == (pytest.approx(0.55), None)


def test_stretched_architectures_have_thresholds_from_the_first_trial_on():
    earlier, stretched = [ended(0.1, 0.5)], Fidelity(rungs=RUNGS[:2], stretch=2)
    assert thresholds(earlier, Fidelity(rungs=RUNGS[:2])) == (None, None)
    assert thresholds(earlier, stretched) == (0.5, None)


def test_only_architectures_are_given_thresholds(searched):
    given = {record.trial.stage: len(record.trial.thresholds) for record in read_records(searched)}
    assert given == {"tune": 0, "initial": 3, "search": 3, "refine": 0, "reseed": 0}


RECIPES = RecipeSpace({}, tuple(GRID), max_epochs=24)


def fidelity_for(data, cost_model, seconds, recipes=RECIPES):
    settings = SearchSettings(searcher={"kind": "evo"}, budget=Budget(minutes=seconds / 60))
    return settings, fidelity.fidelity_of_architecture_search(settings, data, cost_model, recipes, workers=1)


@pytest.mark.parametrize(("seconds", "stretch"), [(4000, 1), (1000, 2), (100, 3)])
def test_trials_are_stretched_only_as_far_as_the_rows_need(demo_data, seconds, stretch):
    """Twelve epochs take 100 seconds, and an unstretched trial has a twentieth of the time."""
    cost_model = CostModel({"rows": 100 / 12 / demo_data.train_rows}, set_up=0)
    assert fidelity_for(demo_data, cost_model, seconds)[1].stretch == pytest.approx(stretch)


def test_a_stretched_trial_has_time_for_every_starting_recipe(demo_data):
    cost_model, long = (
        CostModel({"rows": 1 / demo_data.train_rows}, set_up=0),
        RecipeSpace({"epochs": 24}, ("lr",), 24),
    )
    settings, chosen = fidelity_for(demo_data, cost_model, 200, long)
    start = StartingPoint([product_network(128)], RECIPES.portfolio(demo_data.train_rows))
    start = replace(start, recipes=[replace(start.recipes[0], epochs=24)])
    cut, whole = (
        start.within(tuned_trial_seconds(settings.budget, 1, stretch), demo_data, cost_model, RECIPES)
        .recipes[0]
        .epochs
        for stretch in (1, chosen.stretch)
    )
    assert cut < whole == 24


def test_strict_thresholds_never_leave_a_search_without_a_result(
    monkeypatch, autoctr, clicks, small_search, journal
):
    monkeypatch.setattr(fidelity, "_row_seconds", lambda *_: 1e9)
    real = Halving.thresholds
    monkeypatch.setattr(
        Halving, "thresholds", lambda *asked: tuple(threshold and 0.0 for threshold in real(*asked))
    )
    autoctr("search", *clicks, *small_search, "searcher=grow", "out=run")
    assert [line["stopped"] for line in journal(autoctr.folder / "run", "trials.jsonl")] == [False] + [
        True
    ] * 4


def test_a_stretched_search_resumes_exactly(monkeypatch, autoctr, clicks, small_search, journal):
    monkeypatch.setattr(fidelity, "_row_seconds", lambda *_: 1e9)
    autoctr(
        "search",
        *clicks,
        *small_search,
        "searcher.neighbours=10",
        "fidelity.keep=0.01",
        "budget.trials=10",
        "out=run",
    )
    run = autoctr.folder / "run"
    whole, recipes = journal(run), (run / "recipes.jsonl").read_text().splitlines(keepends=True)
    assert any(line["stopped"] for line in journal(run, "trials.jsonl"))
    for path in run.glob("*.jsonl"):
        path.write_text("".join(recipes[:3]) if path.stem == "recipes" else "")
    autoctr("search", "resume=run")
    assert journal(run) == whole


def test_a_stopped_trial_is_told_as_far_behind_as_it_was_at_its_rung():
    earlier = [ended(0.1, 0.5), ended(0.2, 0.6), ended(0.3, 0.7)]
    assert told(earlier).tell(ended(0.65, 0.65, stopped=True)).valid_logloss == pytest.approx(0.25)
    assert told(earlier).tell(earlier[2]).valid_logloss == 0.3


@pytest.fixture(scope="session")
def halving(clicks, quick):
    recipes = ["budget.tune=0", "budget.refine=0", "budget.reseed=0", "budget.initial=4"]
    return [*clicks, *quick, *recipes, "blocks=paper", "blocks.types.mlp.units=[32]", "searcher=random"]


@pytest.fixture(scope="session")
def halved(shared, halving):
    shared("search", *halving, "fidelity=halving", "budget.trials=14", "out=halved")
    return shared.folder / "halved"


def test_weak_trials_stop_at_a_rung_and_cannot_lead(halved):
    records = read_records(halved)
    whole = records[0].outcome.rows_seen
    assert 3 < sum(record.outcome.stopped for record in records) < len(records) - 3
    for number, record in enumerate(records):
        outcome = record.outcome
        behind = [
            len(others) >= 3 and loss > np.median(others)
            for k, loss in enumerate(outcome.rungs)
            for others in [[r.outcome.rungs[k] for r in records[:number] if len(r.outcome.rungs) > k]]
        ]
        assert behind == [False] * (len(behind) - 1) + [outcome.stopped]
        share = RUNGS[len(behind) - 1] if outcome.stopped else 1
        assert outcome.rows_seen == pytest.approx(share * whole, rel=0.05)
    finished = {record.trial.architecture for record in records if not record.outcome.stopped}
    assert {candidate.architecture for candidate in Leaderboard(records).scored} == finished


def test_a_trial_that_passes_every_rung_scores_as_without_halving(autoctr, halving, halved, journal):
    autoctr("search", *halving, "fidelity=full", "budget.trials=14", "out=plain")
    pairs = zip(journal(halved), journal(autoctr.folder / "plain"), strict=True)
    passed = [(ours["valid_logloss"], plain["valid_logloss"]) for ours, plain in pairs if not ours["stopped"]]
    np.testing.assert_allclose(*zip(*passed, strict=True), atol=1e-6)


def test_a_resumed_search_stops_the_same_trials(autoctr, halving, journal):
    autoctr("search", *halving, "searcher=evo", "fidelity=halving", "budget.trials=12", "out=run")
    whole, path = journal(autoctr.folder / "run"), autoctr.folder / "run" / "trials.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:7]))
    autoctr("search", "resume=run")
    assert journal(autoctr.folder / "run") == whole


def test_a_study_ranks_by_the_loss_at_each_rung(autoctr, clicks, quick):
    study = ["study.architectures=5", "study.repeats=2", "study.strategies=[halving]", "study.rows=[250,500]"]
    autoctr("rank-consistency", *clicks, *quick, *study, "out=study")
    lines = [json.loads(line) for line in (autoctr.folder / "study/outcomes.jsonl").read_text().splitlines()]
    seen = [line["outcome"]["rows_seen"] for line in lines if line["architecture"] == 0]
    assert seen == pytest.approx([2000, 2000, 500, 1000], rel=0.05)


@pytest.mark.parametrize("override", ["fidelity.rungs=[0.5,0.25]", "fidelity.rungs=[1]", "fidelity.keep=0"])
def test_rungs_that_make_no_sense_are_refused(autoctr, override):
    assert override.partition("=")[0] in autoctr.refusal("search", "fidelity=halving", override)
