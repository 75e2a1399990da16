"""Limits and the Pareto front, through the commands."""

import re

import pandas as pd
import pytest

from autoctr_cli.cli.config import config_groups


def widths(line):
    return [block.get("units", 0) for block in line["architecture"]["blocks"]]


@pytest.mark.parametrize("searcher", sorted(set(config_groups()["searcher"]) - {"joint"}))
def test_no_searcher_trains_beyond_the_limits(autoctr, clicks, short, searcher, journal, tmp_path):
    limits = "limits.macs=4000", "limits.params=5000", "limits.width=48"
    autoctr("search", *clicks, *short, "blocks=extended", f"searcher={searcher}", *limits, "out=run")
    lines = journal(tmp_path / "run")
    assert [line["status"] for line in lines] == ["ok"] * 6
    assert all(x["macs"] <= 4000 and x["params"] <= 5000 and max(widths(x)) <= 48 for x in lines)
    assert pd.read_csv(tmp_path / "run/pareto.csv")["width"].max() <= 48


@pytest.mark.parametrize("blocks", config_groups()["blocks"])
@pytest.mark.parametrize(("key", "unit"), [("macs", "MACs"), ("params", "parameters")])
def test_the_smallest_cost_of_a_refusal_is_the_limit_that_can_be_met(
    autoctr, clicks, short, blocks, key, unit, journal, tmp_path
):
    search = "search", *clicks, *short, f"blocks={blocks}", "trainer=paper", "dataset.drop=[price]", "out=run"
    search += ("searcher.neighbours=10",)
    message = autoctr.refusal(*search, f"limits.{key}=1")
    assert f"raise limits.{key}." in message
    assert not (tmp_path / "run").exists()
    least = int(re.search(rf"([\d,]+) {unit}", message)[1].replace(",", ""))
    autoctr.refusal(*search, f"limits.{key}={least - 1}")
    autoctr(*search, f"limits.{key}={least}")
    assert {line[key] for line in journal(tmp_path / "run")} == {least}


def test_the_front_holds_exactly_the_trials_that_none_beats(searched, journal):
    runs = pd.DataFrame(journal(searched)).astype({"architecture": str, "recipe": str})
    runs = runs[~runs["stopped"]]
    means = runs.groupby(["architecture", "recipe", "macs"], as_index=False)["valid_logloss"].mean()
    points = set(zip(means["macs"], means["valid_logloss"], strict=True))
    unbeaten = sorted(p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points))
    front = pd.read_csv(searched / "pareto.csv")
    assert front["macs"].tolist() == [macs for macs, _ in unbeaten]
    assert front["valid_logloss"].tolist() == pytest.approx([loss for _, loss in unbeaten])
    assert (front[["latency_ms", "batch_us_per_row"]] > 0).all(axis=None)
    assert "<svg" in (searched / "pareto.svg").read_text()


@pytest.mark.parametrize("place", [0, -1])
def test_final_fit_delivers_a_trial_of_the_front_at_its_cost(autoctr, searched, place, read):
    point = pd.read_csv(searched / "pareto.csv").iloc[place]
    out = autoctr(
        "final-fit", f"run={searched}", f"trial={point['trial']}", "baselines=none", "out=model"
    ).out
    metrics = read("model/metrics.json")
    assert (metrics["networks"], metrics["macs"], metrics["params"]) == (1, point["macs"], point["params"])
    assert point["architecture"] in out


def test_a_trial_that_cannot_be_delivered_is_refused(autoctr, searched):
    assert "has no trial '99'" in autoctr.refusal("final-fit", f"run={searched}", "trial=99")
    assert "Add run=DIR" in autoctr.refusal("final-fit", "architecture=deepfm", "trial=0")
    assert "limits.macs" in autoctr.refusal("final-fit", f"run={searched}", "trial=0", "limits.macs=5")
