"""`autoctr rank-consistency` with real training."""

import json
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from scipy.stats import kendalltau

from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.search.training import Evaluator


@pytest.fixture(scope="session")
def study(shared, clicks, quick):
    sizes = ("study.architectures=6", "study.repeats=2", "study.rows=[300]")
    result = shared("rank-consistency", *clicks, *quick, *sizes, "out=study")
    assert "between seeds" in result.out
    assert "trust" in result.out
    return shared.folder / "study"


def test_the_architectures_have_five_blocks_and_128_units(study):
    architectures = json.loads((study / "manifest.json").read_text())["design"]["architectures"]
    assert [len(each["blocks"]) for each in architectures] == [5] * 6
    assert {block.get("units", 128) for each in architectures for block in each["blocks"]} == {128}


def test_the_published_taus_follow_from_the_published_losses(study):
    losses = pd.read_csv(study / "losses.csv").pivot_table("valid_logloss", "architecture", "strategy")
    published = pd.read_csv(study / "global.csv", index_col="strategy")["tau"]
    for strategy in ("subsample", "hash", "warm"):
        assert published[strategy] == pytest.approx(kendalltau(losses["full"], losses[strategy]).statistic)


@pytest.mark.parametrize("name", ["global", "windows", "ndcg"])
def test_each_plot_of_figure_3_has_its_data(study, name):
    assert set(pd.read_csv(study / f"{name}.csv")["strategy"]) == {"subsample", "hash", "warm", "full"}
    assert "warm" in "".join(ElementTree.parse(study / f"{name}.svg").getroot().itertext())


def test_a_torn_study_resumes_to_the_same_losses(autoctr, study, tmp_path):
    copy = shutil.copytree(study, tmp_path / "run")
    journal = (copy / "outcomes.jsonl").read_bytes()
    kept = journal[: len(journal) * 3 // 4]
    (copy / "outcomes.jsonl").write_bytes(kept)
    (copy / "losses.csv").unlink()
    autoctr("rank-consistency", "resume=run")
    assert (copy / "losses.csv").read_text() == (study / "losses.csv").read_text()
    assert (copy / "outcomes.jsonl").read_bytes().startswith(kept[: kept.rindex(b"\n")])
    assert "study.repeats" in autoctr.refusal("rank-consistency", "resume=run", "study.repeats=3")


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["study.rows=[5000]"], "1,000 training rows"),
        (["study.rows=500"], "a list"),
        (["study.architectures=2"], "study.architectures"),
        (["study.strategies=[hash]", "study.hash_size=10000"], "would change nothing"),
        (["blocks.slots=1"], "the space gives only"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_it_starts(autoctr, clicks, tmp_path, overrides, named):
    assert named in autoctr.refusal("rank-consistency", *clicks, *overrides, "out=run")
    assert not (tmp_path / "run").exists()


def test_an_architecture_that_always_fails_costs_only_itself(autoctr, clicks, quick, monkeypatch):
    def evaluate(evaluator, trial):
        if trial.id == 1:
            raise MemoryError("too large")
        return Outcome("ok", 0.5 + trial.id / 100, seconds=1)

    monkeypatch.setattr(Evaluator, "evaluate", evaluate)
    result = autoctr("rank-consistency", *clicks, *quick, "study.architectures=8", "out=run")
    assert (result.err.count("too large"), "Only 7 of 8" in result.out) == (1, True)
    assert "Only 7 of 8" in autoctr("rank-consistency", "resume=run").out
