"""The default search and its models, through the command line."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import yaml
from scipy.special import logit

import autoctr_cli
from autoctr_cli.core.metrics import logloss
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.model.model import Model
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.search.ensemble import Ensemble
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.proposers.finalists import FinalMembers

NETWORKS = "searcher.members=[network]"
UNFOLDED = "autoctr_cli.search.fidelity._FEW_CLICKS"


def read(path):
    return json.loads(path.read_text())


def forbid_training(monkeypatch):
    monkeypatch.setattr(TrainingState, "step", None)
    monkeypatch.setattr("autoctr_cli.learners.fitting.trees._grow", None)


def test_it_finds_the_planted_pair_and_keeps_it(joint_search):
    first, second, *_ = records = read_records(joint_search)
    assert (second.trial.move, second.trial.parent) == ("screened", first.trial.name)
    assert second.held_out_logloss < 0.9 * first.held_out_logloss
    assert ["item", "shop"] in read(joint_search / "best.json")["features"]["counts"]
    assert {each.trial.kind for each in records} == {"network", "trees", "linear"}
    assert len({(each.trial.candidate, str(each.trial.options), each.trial.kind) for each in records}) == len(
        records
    )
    assert read(joint_search / "manifest.json")["folded"]
    assert records[-1].blend_logloss <= min(each.held_out_logloss for each in records)


def test_the_model_is_the_last_blend_and_nothing_is_trained_twice(autoctr, joint_search, monkeypatch):
    forbid_training(monkeypatch)
    out = autoctr("final-fit", f"run={joint_search}", "device=cpu", "budget.minutes=0.5", "out=model").out
    index, metrics = (read(autoctr.folder / "model" / name) for name in ("model.json", "metrics.json"))
    weights = sorted(each["weight"] for each in (*index["networks"], *index["others"]))
    records = read_records(joint_search)
    assert weights == pytest.approx(sorted(records[-1].blend.values()), abs=1e-3)
    assert "trees" in {each["kind"] for each in index["others"]}
    assert metrics["networks"] == len(index["networks"])
    assert metrics["valid"]["logloss"] < min(each.outcome.valid_logloss for each in records) + 0.005
    assert {"lightgbm", "logistic"} <= read(autoctr.folder / "model/baselines.json")["baselines"].keys()
    gap = metrics["verdict"]["over_trees"]
    assert f"test logloss differs by {gap['mean']:+.5f}" in (autoctr.folder / "model/report.html").read_text()
    assert "LightGBM model" in out


def test_the_model_scores_new_rows_and_its_report_says_what_was_found(joint_model, planted_rows):
    rows = planted_rows(3000, seed=5)
    found = autoctr_cli.load(joint_model).predict(rows)
    assert logloss(rows.label.to_numpy(), logit(found)) == pytest.approx(
        read(joint_model / "metrics.json")["test"]["logloss"], abs=0.05
    )
    page = (joint_model / "report.html").read_text()
    assert all(
        text in page
        for text in ("What the search found", "training clicks by item &amp; shop", "logloss reduction")
    )


def test_all_its_members_export_as_one_graph_with_the_released_inputs(autoctr, joint_model):
    out = autoctr("export", f"model={joint_model}", "output=model.onnx").out
    assert "numbers [rows, 1]" in out
    assert "ids [rows, 6]" in out


def test_a_refit_on_newer_rows_has_the_same_kinds_of_member(autoctr, joint_model, planted_rows):
    planted_rows(3000, seed=2).to_csv(autoctr.folder / "newer.csv", index=False)
    autoctr(
        "final-fit", f"run={joint_model}", "dataset.path=newer.csv", "baselines=none", "ensemble=2", "out=new"
    )
    index = read(autoctr.folder / "new/model.json")
    for members in (index["networks"], index["others"]):
        assert any(["item", "shop"] in each.get("features", {}).get("counts", ()) for each in members)


def test_one_network_learns_from_the_blend_and_is_no_worse_than_the_best_trial(autoctr, joint_search):
    err = autoctr("final-fit", f"run={joint_search}", "ensemble=1", "baselines=none", "out=one")
    model, metrics = Model.load(autoctr.folder / "one"), read(autoctr.folder / "one/metrics.json")
    assert (len(model.members), len(model.networks)) == (1, 1), err
    best = min(r.outcome.valid_logloss for r in read_records(joint_search) if r.trial.kind == "network")
    assert metrics["valid"]["logloss"] <= best + 1e-4


def test_damaged_members_are_trained_again(autoctr, joint_search):
    for path in (shutil.copytree(joint_search, autoctr.folder / "search") / "members").iterdir():
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    autoctr("final-fit", "run=search", "ensemble=2", "out=model")
    metrics = read(autoctr.folder / "model/metrics.json")
    assert metrics["test"]["normalised_entropy"] < 0.85
    assert "lightgbm" in read(autoctr.folder / "model/baselines.json")["baselines"]


def test_an_interrupted_search_resumes_to_the_same_trials_and_every_move_changes_one_thing(
    autoctr, planted, journal, monkeypatch
):
    monkeypatch.setattr(UNFOLDED, 0)
    keys = [*planted, NETWORKS, "trainer.max_epochs=1", "blocks.types.mlp.units=[32,64]"]
    autoctr("search", *keys, "budget.trials=14", "out=whole")
    autoctr("search", *keys, "budget.trials=7", "out=halves")
    autoctr("search", "resume=halves", "budget.trials=14")
    assert journal(autoctr.folder / "halves") == journal(autoctr.folder / "whole")
    trials = {each.trial.name: each.trial for each in read_records(autoctr.folder / "whole")}
    mutants = [(each, trials[each.parent]) for each in trials.values() if each.parent in trials]
    assert len({each.move for each, _ in mutants}) >= 4
    for child, parent in mutants:
        genes = [
            [t.recipe, t.architecture.blocks, t.architecture.drop, t.architecture.features]
            for t in (child, parent)
        ]
        assert sum(a != b for a, b in zip(*genes, strict=True)) == (child.move != "seed")


def test_networks_of_a_subsample_go_on_to_all_the_rows(autoctr, planted):
    keys = [*planted, NETWORKS, "fidelity.rows=1000", "budget.trials=2", "ensemble=2", "baselines=none"]
    autoctr("fit", *keys, "out=model")
    records = {each.trial.name: each for each in read_records(autoctr.folder / "model/search")}
    promoted = [each for each in records.values() if each.trial.move == "promote"]
    assert len(promoted) == 2
    assert all(each.held_out_logloss < records[each.trial.parent].held_out_logloss for each in promoted)
    assert all(name.startswith("promote") for name in list(promoted[-1].blend)[:1])
    assert not (autoctr.folder / "model/search/members").exists()


def test_limits_hold_for_all_members_with_their_counts(autoctr, planted, monkeypatch):
    monkeypatch.setattr(UNFOLDED, 0)
    autoctr("fit", *planted, "budget.trials=3", "limits.params=9000", "baselines=none", "out=model")
    assert read(autoctr.folder / "model/metrics.json")["params"] <= 9000
    networks = [r for r in read_records(autoctr.folder / "model/search") if r.trial.kind == "network"]
    assert max(each.outcome.params for each in networks) <= 9000
    assert "raise limits.macs" in autoctr.refusal("search", *planted, "limits.macs=1")


def test_without_moves_or_derived_features_nothing_is_derived(autoctr, planted, monkeypatch):
    monkeypatch.setattr(UNFOLDED, 0)
    autoctr(
        "search", *planted, NETWORKS, "features=none", "searcher.moves=[key]", "budget.trials=2", "out=run"
    )
    assert not any(each.trial.architecture.features for each in read_records(autoctr.folder / "run"))


def test_a_live_memory_is_widened_and_replays_to_the_scores_of_the_fit(autoctr, shop, quick, monkeypatch):
    monkeypatch.setattr(UNFOLDED, 0)
    monkeypatch.setattr(
        "autoctr_cli.workflows.judging.stored_features", lambda _: FeatureSet(half_lives=(0.9,))
    )
    portfolio = {
        "designs": [
            {
                "kind": "network",
                "architecture": {"blocks": [{"type": "mlp", "raw": ["dense", "sparse"], "units": 32}]},
            }
        ]
    }
    (autoctr.folder / "own.json").write_text(json.dumps(portfolio))
    keys = [NETWORKS, "searcher.moves=[half_life,history]", "searcher.portfolio=own.json", "budget.reseed=0"]
    keys += [f"dataset={shop / 'shop.yaml'}", "features.memory=true", "budget.trials=7", "baselines=none"]
    autoctr("fit", *quick, *keys, "out=model")
    records = read_records(autoctr.folder / "model/search")
    assert {each.trial.move for each in records} == {"portfolio", "half_life", "history"}
    assert not any(each.outcome.error for each in records)
    assert len(Model.load(autoctr.folder / "model").memory.design.features[0].half_lives) == 4
    (autoctr.folder / "model/diagnostics.json").unlink()
    assert "past clicks by" in autoctr("importance", "model=model").out
    rows = read(autoctr.folder / "model/manifest.json")["data"]["splits"]["test"]["rows"]
    pd.read_csv(shop / "log.csv").tail(rows).to_csv(autoctr.folder / "test.csv", index=False)
    autoctr("evaluate", "model=model", "input=test.csv", "out=again")
    expected = read(autoctr.folder / "model/metrics.json")["test"]["logloss"]
    assert read(autoctr.folder / "again/metrics.json")["logloss"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("", "joint"),
        (
            "searcher.population=9 budget.tune=0 budget.initial=5 base=dlrm trainer=paper fidelity=warm",
            "joint",
        ),
        ("experiment=paper", "evo"),
        ("searcher.kind=evo searcher.population=9", "evo"),
    ],
)
def test_only_naming_a_searcher_changes_the_searcher(autoctr, line, kind):
    assert yaml.safe_load(autoctr("fit", *line.split(), "--cfg").out)["searcher"]["kind"] == kind


@pytest.fixture
def brief(clicks, quick, monkeypatch):
    monkeypatch.setattr(UNFOLDED, 0)
    return [*clicks, *quick, NETWORKS, "blocks.types.mlp.units=[32,64,128]"]


@pytest.mark.parametrize("fidelity", ["hash", "warm"])
def test_a_model_holds_only_networks_that_were_trained_again_without_hashing(autoctr, brief, fidelity):
    keys = [f"fidelity={fidelity}", "fidelity.hash_size=5", "budget.trials=3", "ensemble=2", "baselines=none"]
    autoctr("fit", *brief, *keys, "out=model")
    records = {record.trial.name: record for record in read_records(autoctr.folder / "model/search")}
    assert {record.outcome.status for record in records.values()} == {"ok"}
    promoted = [record for record in records.values() if record.trial.move == "promote"]
    assert len(promoted) == 2
    assert all(record.outcome.params > records[record.trial.parent].outcome.params for record in promoted)
    members = Model.load(autoctr.folder / "model").members
    assert {member.cost.params for member in members} <= {record.outcome.params for record in promoted}
    assert len(list(autoctr.folder.glob(".cache/*/*/warm-*.safetensors"))) == (fidelity == "warm")


def test_a_hashed_search_that_promoted_nothing_has_its_finalists_trained_in_full(autoctr, brief):
    autoctr("search", *brief, "fidelity=hash", "fidelity.hash_size=5", "budget.trials=2", "out=run")
    (autoctr.folder / "run/members.jsonl").write_text("")
    autoctr("final-fit", "run=run", "ensemble=2", "baselines=none", "out=model")
    networks = Model.load(autoctr.folder / "model").networks
    assert all(max(network.view.features.field_sizes) > 40 for network in networks)  # the log has 40 users


@pytest.mark.parametrize("fidelity", ["fidelity=hash", "fidelity.rows=500"])
def test_a_better_network_of_an_extended_search_is_promoted_or_else_trained_by_the_final_fit(
    autoctr, brief, monkeypatch, fidelity
):
    blend_with = Ensemble.blend_with
    task = FinalMembers.task
    trained = []

    def favouring_the_tenth(ensemble, record):
        record = blend_with(ensemble, record)
        is_favoured = record.trial.is_new_architecture and record.trial.id == 9
        return replace(record, held_out_logloss=0.01) if is_favoured else record

    def spy(proposer, trial, state):
        trained.append(trial.architecture)
        return task(proposer, trial, state)

    monkeypatch.setattr(Ensemble, "blend_with", favouring_the_tenth)
    monkeypatch.setattr(FinalMembers, "task", spy)
    keys = [fidelity, "fidelity.rungs=[]", "trainer.max_epochs=1", "budget.minutes=null", "budget.trials=8"]
    autoctr("search", *brief, *keys, "searcher.moves=[block]", "budget.reseed=0", "out=run")
    promotions = autoctr.folder / "run/members.jsonl"
    first_promotions = promotions.read_text()
    assert first_promotions.count("\n") == 8
    autoctr("search", "resume=run", "budget.trials=10")
    records = read_records(autoctr.folder / "run")
    (best,) = [record.trial for record in records if record.held_out_logloss == 0.01]
    assert best.name in [record.trial.parent for record in records if record.trial.move == "promote"]
    autoctr("final-fit", "run=run", "baselines=none", "out=promoted")
    assert trained == []
    promotions.write_text(first_promotions)  # as if the time had run out before the further promotions
    autoctr("final-fit", "run=run", "baselines=none", "out=unpromoted")
    assert trained[0] == best.architecture


@pytest.mark.parametrize(
    ("key", "reserve"),
    [("refit=true", "refit"), ("ensemble=1", "final_fit"), ("limits.latency_ms=99", "latency")],
)
def test_a_step_that_a_resume_adds_gets_its_time(autoctr, brief, monkeypatch, key, reserve):
    schedules = []

    def interrupt(executor, state, proposers):
        schedules.append(state.schedule)
        raise KeyboardInterrupt

    monkeypatch.setattr("autoctr_cli.workflows.search.run_loop", interrupt)
    autoctr.attempt("fit", *brief, "baselines=none", "out=model")
    autoctr.attempt("fit", "resume=model", "calibrate=false")
    autoctr.attempt("fit", "resume=model", key)
    first, unchanged, changed = schedules
    assert unchanged.seconds == first.seconds
    assert getattr(changed.reserves, reserve) > 0
    assert changed.seconds < first.seconds
    assert changed.seconds + changed.reserves.total <= 600 * 60


def test_the_ledger_is_built_before_the_search_is_given_its_time(autoctr, brief, monkeypatch):
    steps = []

    def interrupt(clock, *_):
        steps.append("division of the time")
        raise KeyboardInterrupt

    monkeypatch.setattr("autoctr_cli.workflows.delivery.ledger_of_log", lambda *_: steps.append("ledger"))
    monkeypatch.setattr("autoctr_cli.workflows.fit._Clock.divide", interrupt)
    autoctr.attempt("fit", *brief, "baselines=none", "out=model")
    assert steps == ["ledger", "division of the time"]


def test_every_network_holds_the_base_and_its_features(autoctr, brief):
    base = {
        "blocks": [{"type": "mlp", "raw": ["sparse"], "inputs": [], "units": 7}],
        "features": {"ramps": 8},
    }
    (autoctr.folder / "base.json").write_text(json.dumps(base))
    keys = ["base=base.json", "budget.initial=2", "budget.trials=9", "searcher.moves=[block,embedding,drop]"]
    autoctr("fit", *brief, *keys, "baselines=none", "out=model")
    records = read_records(autoctr.folder / "model/search")
    assert {record.outcome.status for record in records} == {"ok"}
    assert "block" in {record.trial.move for record in records}
    architectures = [record.trial.architecture.to_json() for record in records]
    assert architectures[0]["blocks"] == base["blocks"]
    for architecture in (
        *architectures,
        *(n["architecture"] for n in read(autoctr.folder / "model/model.json")["networks"]),
    ):
        assert architecture["blocks"][:1] == base["blocks"]
        assert architecture["features"]["ramps"] == 8


def test_budget_tune_opens_the_search_with_recipes_that_become_members(autoctr, brief):
    autoctr("search", *brief, "budget.tune=0.5", "budget.trials=2", "out=run")
    first, second, third, *_ = read_records(autoctr.folder / "run")
    assert [record.trial.stage for record in (first, second, third)] == ["tune", "tune", "initial"]
    assert first.blend == {"tune-0": 1.0}


def test_the_papers_trainer_gives_every_network_its_recipe(autoctr, brief):
    autoctr("search", *brief, "trainer=paper", "budget.trials=3", "out=run")
    recipes = {record.trial.recipe for record in read_records(autoctr.folder / "run")}
    assert [(recipe.lr, recipe.batch_size, recipe.width) for recipe in recipes] == [(0.001, 4096, 16)]


def test_the_manifest_has_the_schedules_that_the_fit_followed(autoctr, brief, monkeypatch):
    monkeypatch.setattr("autoctr_cli.config.commands.BaselinesSettings.models", ("logistic",))
    autoctr("fit", *brief, "budget.trials=1", "refit=true", "out=model")
    schedules = read(autoctr.folder / "model/manifest.json")["schedules"]
    assert list(schedules) == ["baselines", "search", "final fit", "refit"]
    search = schedules["search"]
    assert read(autoctr.folder / "model/search/manifest.json")["schedules"] == {"search": search}
    assert search["seconds"] + sum(search["reserves"].values()) <= 600 * 60
    assert search["reserves"]["refit"] == pytest.approx(
        0.45 * (search["seconds"] + sum(search["reserves"].values()))
    )


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("searcher.searchers=[evoo]", "Did you mean 'evo'"),
        ("searcher.searchers=[joint]", "cannot have `joint`"),
        ("searcher.beam=2", "beam"),
        ("searcher.population=0", "population"),
        ("searcher.members=[trees]", "must have `network`"),
        ("searcher.moves=[blocks]", "'block'"),
        ("searcher.portfolio=gone.json", "no file at gone.json"),
    ],
)
def test_a_mistake_is_refused_before_a_run_is_made(autoctr, planted, key, words):
    assert words in autoctr.refusal("search", *planted, "searcher=joint", key, "out=run")
    assert not (autoctr.folder / "run").exists()
