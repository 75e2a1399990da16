"""`autoctr compare` and `autoctr transfer` on real runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.studies.held_out import outcome_digest


@pytest.fixture(scope="session")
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


def edit(path, change):
    content = yaml.safe_load(path.read_text()) if path.suffix == ".yaml" else json.loads(path.read_text())
    change(content)
    path.write_text(yaml.safe_dump(content) if path.suffix == ".yaml" else json.dumps(content))


def test_models_that_differ_in_nothing_are_told_apart_by_their_folders(autoctr, model, tmp_path):
    for name in ("monday", "tuesday"):
        shutil.copytree(model, tmp_path / name)
    assert "(tuesday)" in autoctr("compare", "runs=[monday,tuesday]", "out=run").out
    table = pd.read_csv(tmp_path / "run/models.csv")
    assert dict(zip(table["runs"], table["name"], strict=True)) == {
        d: f"evo ({d})" for d in ("monday", "tuesday")
    }


def test_the_seeds_of_a_fit_form_one_row_whatever_time_their_searches_had(autoctr, tmp_path):
    for seed in (1, 2):
        fit = shutil.copytree(Path(__file__).parents[1] / "stored/release-0.1/fit", tmp_path / f"fit{seed}")
        edit(fit / "config.yaml", lambda config, seed=seed: config.update(seed=seed))
        edit(
            fit / "search/config.yaml",
            lambda c, seed=seed: c.update(seed=seed, budget=c["budget"] | {"minutes": 1 / seed}),
        )
    autoctr("compare", "runs=[fit*]", "out=run")
    (row,) = pd.read_csv(tmp_path / "run/searches.csv").itertuples()
    assert (row.name, row.seeds, row.runs) == ("evo", "1 2", "fit1/search, fit2/search")


NO_DIGESTS = {"valid": None, "test": None}


def test_runs_share_a_table_if_they_share_their_test_rows(autoctr, model, clicks, quick, shared, tmp_path):
    data, small = shared.folder / "data", ("ensemble=1", "device=cpu", "budget.minutes=600")
    pd.read_csv(data / "train.csv").head(500).to_csv(tmp_path / "half.csv", index=False)
    fewer = f"dataset.path={tmp_path / 'half.csv'}", "dataset.drop=[price]"
    autoctr("baselines", *clicks, *quick, *fewer, "models=[logistic]", "out=fitted")
    autoctr("final-fit", f"run={model}", *small, *clicks[-2:], *fewer, "baselines=fitted", "out=refit")
    pd.read_csv(data / "test.csv")[::-1].to_csv(
        tmp_path / "other.csv", index=False
    )  # as many rows and clicks
    autoctr(
        "baselines", *clicks, *quick, f"dataset.test_path={tmp_path / 'other.csv'}", "models=[]", "out=other"
    )
    shutil.copytree(model, tmp_path / "first")
    scores = json.loads((tmp_path / "fitted/baselines.json").read_text())["baselines"]
    for out in ("by-digest", "by-origin"):
        assert "logistic" in autoctr("compare", "runs=[first,refit,fitted,other]", f"out={out}").out
        models, baselines = (pd.read_csv(tmp_path / out / f"{name}.csv") for name in ("models", "baselines"))
        names = dict(zip(models["runs"], models["name"], strict=True))
        assert names["refit"].startswith(f"refit of {model} ")
        assert 'dataset.drop=["price"]' in names["refit"]
        beside = baselines[baselines["data"] == "data/test.csv"]
        assert set(models["data"]) == {"data/test.csv"}
        assert set(beside["runs"]) == {"fitted"}
        assert len(baselines) == 3
        expected = {name: pytest.approx(each["test"]["logloss"]) for name, each in scores.items()}
        assert dict(zip(beside["name"], beside["test_logloss_mean"], strict=True)) == expected
        for name in ("first", "refit", "other"):
            edit(
                tmp_path / name / "manifest.json",
                lambda manifest: manifest["data"].update(digests=NO_DIGESTS),
            )


def test_rows_that_are_sorted_by_label_are_not_taken_for_the_same():
    labels = np.arange(100, dtype=np.uint8)[:, None] % 2
    assert outcome_digest(Rows(None, np.sort(labels, 0))) is None
    assert outcome_digest(Rows(None, labels)) != outcome_digest(Rows(None, labels, None, np.arange(100.0)))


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
