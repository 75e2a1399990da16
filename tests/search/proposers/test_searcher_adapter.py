"""What holds for each searcher in the loop: as a search's only one, and beside the default search's moves."""

import shutil

import pytest

from autoctr_cli.cli.config import config_groups
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.searchers.base import read_searcher

SEARCHERS = set(config_groups()["searcher"]) - {"joint"}
every_searcher = pytest.mark.parametrize("searcher", sorted(SEARCHERS))


@pytest.mark.parametrize("searcher", sorted(SEARCHERS - {"grow"}))
def test_the_initial_sample_depends_on_the_seed_alone(search, searcher):
    def initial(name, searcher):
        return [r.trial for r in search(name, searcher=searcher, trials=12) if r.trial.stage == "initial"]

    assert len(expected := initial("reference", "random")) == 4
    assert initial("run", searcher) == expected


@every_searcher
@pytest.mark.parametrize("kept", [3, 13])
def test_a_cut_journal_resumes_to_the_same_trials(search, searcher, kept, journal, tmp_path):
    settings = {"searcher": searcher, "trainer": "paper", "trials": 18, "reseed": 0}
    search("whole", **settings)
    path = shutil.copytree(tmp_path / "whole", tmp_path / "cut") / "trials.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:kept]))
    search("cut", **settings)
    assert journal(tmp_path / "cut") == journal(tmp_path / "whole")


@pytest.mark.parametrize(("searcher", "most"), [("lanas", 0), ("lanas_plus", 2)])
def test_only_plain_lanas_waits_for_each_trial(search, searcher, most, monkeypatch):
    cls, _ = read_searcher({"kind": searcher})
    running, ask = [], cls.ask
    monkeypatch.setattr(cls, "ask", lambda *args: running.append(len(args[1])) or ask(*args))
    search(searcher=searcher, workers=3, trials=15)
    assert (len(running), max(running)) == (10, most)


@pytest.fixture
def beside_moves(clicks, quick, monkeypatch):
    """A default search in which a searcher soon has most of the turns."""
    monkeypatch.setattr("autoctr_cli.search.fidelity._FEW_CLICKS", 0)
    monkeypatch.setattr("autoctr_cli.search.proposers.catalogue.SEARCHER_WEIGHT", 1e6)
    keys = ["searcher.members=[network]", "searcher.moves=[]", "budget.initial=1", "trainer.max_epochs=1"]
    return ["search", *clicks, *quick, *keys, "blocks.types.mlp.units=[32,64,128]", "fidelity=full"]


@every_searcher
def test_it_joins_the_default_search_and_its_trials_are_members(autoctr, beside_moves, searcher):
    keys = [*beside_moves, f"searcher.searchers=[{searcher}]"]
    autoctr(*keys, "budget.trials=4", "out=whole")
    first, *proposed = read_records(autoctr.folder / "whole")
    assert [record.trial.move for record in proposed] == [searcher] * 3
    assert len({record.trial.architecture.blocks for record in (first, *proposed)}) == 4
    for record in proposed:
        assert (record.trial.recipe, record.trial.features) == (first.trial.recipe, first.trial.features)
        assert record.blend_logloss <= record.held_out_logloss + 1e-9
    path = shutil.copytree(autoctr.folder / "whole", autoctr.folder / "cut") / "trials.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))
    autoctr("search", "resume=cut")
    assert read_records(autoctr.folder / "cut")[-1].trial == proposed[-1].trial


def test_an_option_of_evo_makes_it_take_part_with_that_option(autoctr, beside_moves, monkeypatch):
    evolution, _ = read_searcher({"kind": "evo"})
    populations = []
    ask = evolution.ask

    def spy(searcher, *arguments):
        populations.append(searcher.options.population)
        return ask(searcher, *arguments)

    monkeypatch.setattr(evolution, "ask", spy)
    autoctr(*beside_moves, "searcher.population=7", "budget.trials=2", "out=run")
    assert [record.trial.move for record in read_records(autoctr.folder / "run")] == ["portfolio", "evo"]
    assert populations == [7]
