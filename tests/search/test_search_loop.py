"""Stages, budgets, limits, luck and failures of a search."""

import itertools
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture


def trials(records, *stages):
    return [record.trial for record in records if record.trial.stage in stages]


def test_the_stages_follow_one_another_and_architectures_share_the_best_tuned_recipe(search):
    records = search()
    stages = [stage for stage, _ in itertools.groupby(record.trial.stage for record in records)]
    assert stages == ["tune", "initial", "search", "refine", "reseed"]
    best = min((r for r in records if r.trial.stage == "tune"), key=lambda r: r.outcome.valid_logloss)
    assert {trial.recipe for trial in trials(records, "initial", "search")} == {best.trial.recipe}
    assert len({record.trial.seed for record in records}) == len(records)


@pytest.mark.parametrize("budget", [3, 9, 24])
def test_a_small_budget_shrinks_the_initial_sample_so_that_evolution_happens(search, budget):
    stages = Counter(record.trial.stage for record in search(trainer="paper", trials=budget))
    assert stages["initial"] + stages["search"] == budget
    assert 2 <= stages["initial"] <= max(2, budget / 2)
    assert stages["tune"] == stages["refine"] == 0


def test_budget_initial_caps_the_initial_sample(search):
    assert len(trials(search(trainer="paper", trials=15, initial=3), "initial")) == 3


def test_parallel_workers_train_no_network_twice(search):
    searched = trials(search(workers=4, slots=2, trials=16), "initial", "search")
    assert sorted(trial.id for trial in searched) == list(range(16))
    assert len({trial.architecture for trial in searched}) == 16


def test_a_search_ends_when_its_space_is_used_up(search):
    # Two layer widths, FM and DP, each on one of three choices of raw inputs.
    assert len(trials(search(trainer="paper", slots=1, trials=50), "initial", "search")) == 12


@pytest.mark.parametrize("limits", [Limits(macs=6000), Limits(params=2500)])
def test_no_trial_of_any_stage_exceeds_the_limits(search, demo_data, limits):
    def fits(trial):
        plan = demo_data.plan(trial.architecture, trial.recipe)
        params = sum(weights.numel() for weights in Network(plan).parameters())
        return params <= limits.params if limits.params else plan.cost.macs <= limits.macs

    records = search(limits=limits)
    assert len(trials(records, "initial", "search")) == 8
    assert all(fits(record.trial) for record in records)
    assert not all(fits(record.trial) for record in search("unlimited"))


def test_an_impossible_limit_is_refused(search):
    with pytest.raises(UserError, match=r"raise limits\.macs"):
        search(limits=Limits(macs=3))


def lucky_once(formula, afterwards):
    """Trial 1 scores far better than any other. `afterwards` gives its architecture's later losses."""
    lucky = []

    def evaluate(trial):
        if (trial.stage, trial.id) == ("initial", 1):
            lucky.append(trial.architecture)
            return replace(formula(trial), valid_logloss=0.4)
        return (
            replace(formula(trial), valid_logloss=afterwards())
            if trial.architecture in lucky
            else formula(trial)
        )

    return evaluate, lucky


@pytest.mark.parametrize(("later_loss", "stays"), [(0.9, False), (0.41, True)])
def test_fresh_seeds_dethrone_a_lucky_trial_but_not_a_good_one(search, formula, tmp_path, later_loss, stays):
    evaluate, lucky = lucky_once(formula, lambda: later_loss)
    records = search(evaluate=evaluate, trainer="paper", trials=16)
    best = Architecture.load(tmp_path / "run" / "best.json")
    assert (best == lucky[0]) == stays
    assert {best, lucky[0]} <= {trial.architecture for trial in trials(records, "reseed")}


def test_a_leader_that_diverges_on_fresh_seeds_makes_way(search, formula, tmp_path):
    def diverge():
        raise FloatingPointError("the loss is NaN")

    evaluate, lucky = lucky_once(formula, diverge)
    search(evaluate=evaluate, trainer="paper", trials=24)
    assert Architecture.load(tmp_path / "run" / "best.json") != lucky[0]


def test_scattered_failures_cost_only_their_own_trials(search, formula, journal, tmp_path):
    def evaluate(trial):
        if trial.id % 2:
            raise MemoryError("cannot allocate")
        return formula(trial)

    search(evaluate=evaluate, trainer="paper", trials=12)
    lines = journal(tmp_path / "run", "trials.jsonl")
    assert [line["status"] for line in lines] == ["ok", "failed"] * 6
    assert all(line["error"] == "MemoryError: cannot allocate" and line["macs"] for line in lines[1::2])


def test_repeated_failures_stop_the_run_with_the_cause(search, journal, tmp_path):
    def evaluate(trial):
        raise MemoryError("cannot allocate")

    with pytest.raises(RunError, match=r"in a row failed.*cannot allocate"):
        search(evaluate=evaluate, trials=100)
    assert 1 < len(journal(tmp_path / "run")) < 20
    assert any(record.outcome.status == "ok" for record in search())


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in ("search.state", "executors.base"):
        monkeypatch.setattr(f"autoctr_cli.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_one_worker_far_slower_than_the_reference_still_gives_each_stage_its_share(search, formula, clock):
    def evaluate(trial):
        clock.now += 12
        return replace(formula(trial), seconds=12.0)

    stages = [record.trial.stage for record in search(evaluate=evaluate, trials=1500, minutes=10)]
    assert [stages.count(stage) for stage in ("tune", "refine", "reseed")] == pytest.approx(
        [15, 10, 6], abs=1
    )


def test_a_modestly_larger_budget_buys_more_architectures(search, formula, clock):
    def evaluate(trial):
        clock.now += 15  # two workers, half a minute each
        return replace(formula(trial), seconds=30.0)

    def architectures(minutes):
        return len(
            trials(search(evaluate=evaluate, workers=2, trials=1500, minutes=minutes), "initial", "search")
        )

    first = architectures(10)
    assert architectures(10) == first < architectures(14)


def test_progress_counts_the_trials_of_the_current_stage(search, caplog):
    with caplog.at_level("DEBUG", "autoctr_cli.core.progress"):
        search(trials=10)
    shown = [record.msg for record in caplog.records]
    for activity, total in [("Tuning hyperparameters", 6), ("Searching architectures", 10)]:
        statuses = [status for status in shown if status.activity == activity]
        assert {status.total for status in statuses} == {total}
        assert total - 1 in {status.done for status in statuses}
