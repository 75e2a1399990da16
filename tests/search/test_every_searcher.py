"""What holds for the search loop under each searcher of architectures."""

import shutil

import pytest

from autoctr_cli.cli.config import config_groups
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
