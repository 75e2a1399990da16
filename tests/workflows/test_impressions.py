"""Rows of clicks out of impressions count as the single impressions that they stand for."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import autoctr_cli
from autoctr_cli import UserError, runtime
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.store.cache import prepare

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")

RATES = {"a0": 0.01, "a1": 0.02, "a2": 0.04, "a3": 0.08}


def aggregated(rows, start, seed):
    rng = np.random.default_rng(seed)
    ads = rng.choice(list(RATES), rows)
    shown = rng.integers(20, 200, rows)
    return pd.DataFrame(
        {
            "at": pd.date_range(start, periods=rows, freq="10min").astype(str),
            "ad": ads,
            "site": np.char.add("s", rng.integers(5, size=rows).astype(str)),
            "shown": shown,
            "clicks": rng.binomial(shown, [RATES[ad] for ad in ads]),
        }
    )


def expanded(table):
    single = table.loc[table.index.repeat(table.shown)]
    is_click = single.groupby(level=0).cumcount() < single.clicks
    return single.assign(clicks=is_click.astype(int), shown=1).reset_index(drop=True)


@pytest.fixture(scope="session")
def folder(tmp_path_factory, shared, brief_fit):
    folder = tmp_path_factory.mktemp("aggregated")
    aggregated(1500, "2024-01-01", 0).to_csv(folder / "log.csv", index=False)
    aggregated(400, "2024-01-12", 1).to_csv(folder / "later.csv", index=False)
    keys = "path=log.csv label=clicks impressions=shown time=at item=ad refresh=1h"
    dataset = [f"dataset.{key}" for key in keys.split()]
    longer = ["trainer.epochs=8", "trainer.max_epochs=8", "features.memory=true"]
    type(shared)(folder)(*brief_fit, *longer, "dataset=file", *dataset, "out=model")
    return folder


def test_the_model_predicts_the_click_rate_without_being_told_the_impressions(folder):
    later = pd.read_csv(folder / "later.csv")
    predicted = autoctr_cli.load(folder / "model").predict(
        later[["ad", "site"]].assign(at="2024-01-11 10:00")
    )
    assert predicted.mean() == pytest.approx(later.ad.map(RATES).mean(), rel=0.25)
    by_ad = pd.Series(predicted).groupby(later.ad).mean()
    assert by_ad.sort_values().index.tolist() == list(RATES)
    assert by_ad.to_dict() == pytest.approx(RATES, rel=0.25)


def test_evaluate_scores_the_single_impressions(autoctr, folder):
    rows = aggregated(400, "2024-01-12", 1).assign(at="2024-01-12 00:00:00")  # so that none learns of another
    rows.to_csv(autoctr.folder / "rows.csv", index=False)
    autoctr("evaluate", f"model={folder / 'model'}", "input=rows.csv", "out=scores")
    scores = json.loads((autoctr.folder / "scores/metrics.json").read_text())
    single = expanded(rows)
    predicted = autoctr_cli.load(folder / "model").predict(single)
    assert scores["rows"] == 400
    assert scores["logloss"] == pytest.approx(log_loss(single.clicks, predicted), rel=1e-4)
    assert scores["auc"] == pytest.approx(roc_auc_score(single.clicks, predicted), abs=1e-3)


def test_observing_aggregated_rows_counts_their_impressions_and_clicks(folder):
    later = pd.read_csv(folder / "later.csv").head(30)
    asked = later.assign(at="2024-01-12 08:00:00")
    predictions = []
    for rows in (later, expanded(later), later.assign(clicks=later.shown)):
        model = autoctr_cli.load(folder / "model")
        model.observe(rows)
        predictions.append(model.predict(asked))
    assert predictions[0] == pytest.approx(predictions[1], rel=1e-3)
    assert predictions[0] != pytest.approx(predictions[2], rel=1e-3)


def test_a_bundle_observes_aggregated_rows_as_its_model_does(autoctr, folder):
    autoctr("export", f"model={folder / 'model'}", "format=bundle", "output=bundle")
    later = pd.read_csv(folder / "later.csv").head(30)
    asked = later[["ad", "site"]].assign(at="2024-01-12 08:00:00").to_dict("records")
    model = autoctr_cli.load(folder / "model")
    bundle = runtime.load(autoctr.folder / "bundle")
    with pytest.raises(UserError, match="shown"):
        bundle.observe(later.drop(columns="shown").to_dict("records"))
    model.observe(later)
    bundle.observe(later.to_dict("records"))
    assert bundle.predict(asked) == pytest.approx(model.predict(asked), abs=1e-5)


def test_an_updated_model_keeps_the_click_rate(autoctr, folder):
    result = autoctr("update", f"model={folder / 'model'}", f"input={folder / 'later.csv'}", "out=new")
    assert "400 rows" in result.out
    rows = aggregated(200, "2024-01-15", 2).assign(at="2024-01-15 00:00:00")
    predicted = autoctr_cli.load(autoctr.folder / "new").predict(rows)
    assert predicted.mean() == pytest.approx(rows.ad.map(RATES).mean(), rel=0.2)


@pytest.fixture
def load(tmp_path):
    def load(table, **settings):
        table.to_csv(tmp_path / "log.csv", index=False)
        return prepare(
            DatasetSpec(path=str(tmp_path / "log.csv"), **{"label": "clicks"} | settings), tmp_path
        )

    return load


def test_a_random_split_keeps_each_row_whole_and_loses_no_impression(load):
    table = aggregated(500, "2024-01-01", 0).drop(columns="at")
    table.loc[3, ["shown", "clicks"]] = 0
    store = load(table, impressions="shown")
    totals = [size.aggregated for size in store.summary.splits.values()]
    assert sum(total.rows for total in totals) == 500
    assert sum(total.impressions for total in totals) == table.shown.sum()
    assert sum(total.clicks for total in totals) == table.clicks.sum()
    test = store.rows("test")
    assert set(test.sums_by_row(test.impressions)) <= set(table.shown)
    assert "shown" not in store.encoder.columns


def test_columns_that_are_made_of_a_rows_clicks_are_left_out_and_its_causes_are_kept(load):
    table = aggregated(2000, "2024-01-01", 0).drop(columns="at")
    rng = np.random.default_rng(1)
    per_click = rng.uniform(0.2, 0.4, len(table))
    outcomes = {
        "ctr": (100 * table.clicks / table.shown).round(1),
        "cost": (table.clicks * per_click).round(2),
        "cpc": np.where(table.clicks > 0, per_click, np.nan),
        "orders": rng.binomial(table.clicks, 0.3),
    }
    causes = {"true_rate": table.ad.map(RATES), "budget": table.shown * 0.37, "bid": rng.random(len(table))}
    store = load(table.assign(**outcomes, **causes), impressions="shown")
    assert set(store.summary.notices.suspects_left_out) == set(outcomes)
    assert set(store.encoder.numbers) == set(causes)


def test_each_label_keeps_its_own_count(load):
    table = aggregated(500, "2024-01-01", 0).drop(columns="at")
    table["buys"] = table.clicks // 3
    store = load(table, label=("clicks", "buys"), impressions="shown", follows={"buys": "clicks"})
    for name, summary in store.summary.labels.items():
        assert sum(size.aggregated.clicks for size in summary.splits.values()) == table[name].sum()


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("clicks", 500, "is more than the"),
        ("shown", -1, "not a count of impressions"),
        ("clicks", "", "count"),
    ],
)
def test_an_impossible_count_is_refused_by_its_row(load, column, value, words):
    table = aggregated(300, "2024-01-01", 0).astype(object)
    table.loc[7, column] = value
    with pytest.raises(UserError, match=f"row 9, column '{column}'.*{words}"):
        load(table, impressions="shown")


def test_a_label_of_counts_is_refused_with_the_advice_to_name_the_impressions(load):
    with pytest.raises(UserError, match=r"is not a label.*dataset\.impressions=COLUMN") as refusal:
        load(aggregated(300, "2024-01-01", 0))
    assert "label_is_count" not in str(refusal.value)


@pytest.mark.parametrize("name", ["impressions", "x7"])
def test_label_is_count_is_refused_where_the_rows_are_aggregated(load, name):
    table = aggregated(300, "2024-01-01", 0).rename(columns={"shown": name})
    with pytest.raises(UserError, match=f"set dataset.impressions={name}"):
        load(table, label_is_count=True)


def test_label_is_count_holds_where_the_impressions_are_a_stated_feature(load):
    table = aggregated(300, "2024-01-01", 0)
    table["clicks"] //= 5
    store = load(table, label_is_count=True, numeric=("shown",))
    assert sum(size.clicks for size in store.summary.splits.values()) == (table.clicks > 0).sum()
