"""`autoctr compare` and `autoctr transfer` on real runs."""

import json
import shutil

import pandas as pd
import pytest


@pytest.fixture(scope="module")
def sweep(shared, clicks, small_search):
    shared(
        "search", "-m", *clicks, *small_search, "trainer=paper", "seed=1,2", "searcher=evo,rl", "out=sweep"
    )
    return shared.folder / "sweep"


def test_searches_are_mean_and_spread_over_their_seeds(autoctr, sweep, journal, tmp_path):
    autoctr("compare", f"runs=[{sweep}]", "out=run")
    searches, progress = (pd.read_csv(tmp_path / f"run/{name}.csv") for name in ("searches", "progress"))
    for name, runs in (("evo", "02"), ("rl", "13")):
        losses = {run: [x["valid_logloss"] for x in journal(sweep / run, "trials.jsonl")] for run in runs}
        best = pd.DataFrame(losses).cummin()
        row, curve = searches.set_index("name").loc[name], progress[progress["name"] == name]
        assert (row["seeds"], row["best_valid_logloss_sd"]) == ("1 2", pytest.approx(best.iloc[-1].std()))
        assert curve["best_valid_logloss_mean"].tolist() == pytest.approx(best.mean(axis=1).tolist())
    assert (tmp_path / "run/progress.svg").is_file()


@pytest.mark.parametrize(("key", "default"), [("searcher.intensity", 10), ("dataset.rare_below", 2)])
def test_an_ablation_is_named_by_the_setting_that_differs(autoctr, sweep, tmp_path, key, default):
    for name in ("a", "b", "c"):
        shutil.copytree(sweep / "0", tmp_path / name)
    for name, value in (("b", 25), ("c", 50)):
        config, leaf = tmp_path / name / "config.yaml", key.partition(".")[2]
        config.write_text(config.read_text().replace(f"{leaf}: {default}", f"{leaf}: {value}"))
    autoctr("compare", "runs=[a,b,c]", "out=run")
    names = set(pd.read_csv(tmp_path / "run/searches.csv")["name"])
    assert names == {f"evo {key}={value}" for value in (default, 25, 50)}


def test_a_model_is_listed_with_its_test_scores_and_cost(autoctr, model, tmp_path):
    metrics = json.loads((model / "metrics.json").read_text())
    assert f"{metrics['test']['logloss']:.4f}" in autoctr("compare", f"runs=[{model}]", "out=run").out
    (row,) = pd.read_csv(tmp_path / "run/models.csv").itertuples()
    assert (row.name, row.macs_mean, row.params_mean) == ("evo", metrics["macs"], metrics["params"])
    assert row.search_minutes_mean > 0


def test_architectures_move_between_data_with_and_without_numbers(
    autoctr, write_clicks, small_search, searched, tmp_path
):
    clicks = write_clicks(tmp_path / "=[red]")
    autoctr("search", *clicks, "dataset.drop=[price]", *small_search, "trainer=paper", "out=sparse")
    (tmp_path / "=[red]/train.csv").unlink()  # the cache still has it
    result = autoctr("transfer", f"runs=[{searched},sparse]", "workers=1", "device=cpu", "out=run")
    table = pd.read_csv(tmp_path / "run/transfer.csv").pivot(index="searched_on", columns="trained_on")
    assert table["test_logloss"].shape == (2, 2)
    assert table["test_auc"].gt(0.5).all(axis=None)
    assert "=[red]/train.csv" in result.out
    assert "'=[red]/train.csv" in table.index  # not a formula in a spreadsheet


@pytest.mark.parametrize("command", ["compare", "transfer"])
@pytest.mark.parametrize("runs", ["[]", "[nowhere]", "[.]"])
def test_what_is_no_run_is_refused(autoctr, tmp_path, command, runs):
    assert "runs" in autoctr.refusal(command, f"runs={runs}")
    assert not list(tmp_path.iterdir())
