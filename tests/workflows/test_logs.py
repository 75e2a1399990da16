"""A log with time and side tables, from its files to a model in use."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import autoctr_cli
from autoctr_cli.core.metrics import auc, logloss
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.model.model import Model
from autoctr_cli.store.arrays import Store


def read(path):
    return json.loads(path.read_text())


def held_out(shop, model):
    """The test rows."""
    return pd.read_csv(shop / "log.csv").tail(read(model / "manifest.json")["data"]["splits"]["test"]["rows"])


def copy_of(shop, autoctr, change):
    """The `dataset` key of the shop with another log."""
    folder = shutil.copytree(shop, autoctr.folder / "shop", dirs_exist_ok=True)
    change(pd.read_csv(shop / "log.csv")).to_csv(folder / "log.csv", index=False)
    return f"dataset={folder / 'shop.yaml'}"


def encoded(autoctr, *keys):
    shutil.rmtree(autoctr.folder / "encoded", ignore_errors=True)
    autoctr("preprocess", *keys, "out=encoded")
    return Store(autoctr.folder / read(autoctr.folder / "encoded/manifest.json")["cache"])


def digest(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


def test_a_live_memory_pays_and_the_report_says_by_how_much(live_model):
    scores = {
        each["refresh"]: each["test_logloss"] for each in read(live_model / "diagnostics.json")["memory"]
    }
    assert list(scores) == [None, "never", "60s"]
    assert scores["60s"] < 0.99 * min(scores[None], scores["never"])
    assert f"{scores['60s']:.4f}" in (live_model / "report.html").read_text()


def test_replaying_the_test_rows_through_predict_and_observe_gives_the_scores_of_the_fit(shop, live_model):
    model, rows, found = autoctr_cli.load(live_model, before_test=True), held_out(shop, live_model), []
    assert sorted(model.columns) == ["item_id", "position", "shown_at", "user_id"]
    for _, minute in rows.groupby(rows.shown_at.str[:16]):
        found += list(model.predict(minute.drop(columns="action")))
        model.observe(minute)
    expected = read(live_model / "metrics.json")["test"]["logloss"]
    assert logloss((rows.action != "skip").to_numpy(int), logit(found)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("refresh", ["60s", "never"])
def test_evaluate_gives_the_scores_of_the_fit_and_leaves_the_model(
    autoctr, shop, live_model, brief_fit, refresh
):
    model = live_model if refresh == "60s" else autoctr.folder / "frozen"
    if refresh == "never":
        keys = f"dataset={shop / 'shop.yaml'}", "dataset.refresh=never", "features.memory=true"
        autoctr(*brief_fit, *keys, "trainer.rare_below=10", "out=frozen")
    held_out(shop, model).sample(frac=1, random_state=0).to_csv(autoctr.folder / "test.csv", index=False)
    before = digest(model)
    assert "own labels" not in autoctr("evaluate", f"model={model}", "input=test.csv", "out=run").err
    expected, found = read(model / "metrics.json")["test"], read(autoctr.folder / "run/metrics.json")
    assert found["logloss"] == pytest.approx(expected["logloss"], abs=1e-6)
    assert found["gauc"] == pytest.approx(expected["gauc"], abs=2e-3)  # rounding may part rows that tie
    assert digest(model) == before
    assert "own labels" in autoctr("evaluate", f"model={model}", f"input={shop / 'log.csv'}").err


def test_the_command_and_python_agree_and_a_given_side_column_wins(autoctr, shop, live_model):
    rows, model = pd.read_csv(shop / "new-rows.csv"), autoctr_cli.load(live_model)
    rows = rows.assign(discount=np.where(rows.index % 2, "", "30"))
    rows.to_csv(autoctr.folder / "new.csv", index=False)
    autoctr("predict", f"model={live_model}", "input=new.csv", "output=scores.csv")
    given, stored = model.predict(rows), model.predict(rows.drop(columns="discount"))
    assert given == pytest.approx(pd.read_csv(autoctr.folder / "scores.csv").probability, abs=1e-6)
    assert given[1::2] == pytest.approx(stored[1::2])
    assert np.mean(given[::2] - stored[::2]) > 0.01


def test_what_was_observed_is_saved_and_bad_rows_change_nothing(shop, live_model, tmp_path):
    model, rows = autoctr_cli.load(live_model), pd.read_csv(shop / "new-rows.csv").assign(action="click")
    asked = rows.assign(shown_at=rows.shown_at.max())
    before = model.predict(asked)
    with pytest.raises(autoctr_cli.UserError, match="shown_at"):
        model.observe(rows.assign(shown_at=rows.shown_at.mask(rows.index == 150, "")))
    with pytest.raises(autoctr_cli.UserError, match="is in the future"):
        model.observe(rows.assign(shown_at=rows.shown_at.mask(rows.index == 150, "2204-01-01 00:00:00")))
    assert (model.predict(asked) == before).all()
    model.observe(rows[100:])
    model.observe(rows[:100])  # late
    assert model.predict(asked).mean() > before.mean() + 0.05
    model.save(tmp_path / "saved")
    assert autoctr_cli.load(tmp_path / "saved").predict(asked) == pytest.approx(
        model.predict(asked), abs=1e-6
    )
    with pytest.raises(autoctr_cli.UserError, match="already holds files"):
        model.save(tmp_path / "saved")


def test_a_saved_model_is_a_run_and_is_not_rewound_past_what_it_observed(autoctr, shop, live_model):
    model, rows = autoctr_cli.load(live_model), pd.read_csv(shop / "new-rows.csv")
    rows = rows.assign(action=np.where(rows.index % 3, "skip", "click"))
    rows.to_csv(autoctr.folder / "new.csv", index=False)
    model.observe(rows)
    model.save(autoctr.folder / "saved")
    notices = autoctr("evaluate", "model=saved", "input=new.csv").err
    assert "own labels" in notices
    assert "overlap the test rows" not in notices
    assert "Model:" in autoctr("final-fit", "run=saved", "ensemble=1", "baselines=none").out


def test_a_rare_key_of_a_side_table_is_not_taken_for_another_letter_case(autoctr, brief_fit):
    items = np.array(["v1", "v2"] * 500 + ["V1"])
    pd.DataFrame({"item": items, "label": (items == "v1") * 1}).to_csv(
        autoctr.folder / "log.csv", index=False
    )
    (autoctr.folder / "items.csv").write_text("item,kind\nv1,toys\nv2,books\nV1,books\n")
    keys = "dataset=file", "dataset.path=log.csv", "dataset.joins=[{path:items.csv,key:item}]"
    autoctr(*brief_fit, *keys, "dataset.categorical=[item,kind]", "out=model")
    with pytest.warns(UserWarning, match="their spelling in training, such as 'V2' to"):
        found = autoctr_cli.load(autoctr.folder / "model").predict(
            pd.DataFrame({"item": [*items[-3:], "V2"]})
        )
    assert found[2] < found[0] - 0.01
    assert found[3] == pytest.approx(found[1])


def test_a_failed_save_leaves_nothing(live_model, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("autoctr_cli.model.model.write_file", full)
    with pytest.raises(OSError, match="No space"):
        autoctr_cli.load(live_model).save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("refresh", ["60s", "never"])
def test_the_order_of_the_file_changes_no_feature(autoctr, shop, refresh):
    def features(change):
        store = encoded(autoctr, copy_of(shop, autoctr, change), f"dataset.refresh={refresh}")
        parts = [store.rows(split).take() for split in ("train", "valid", "test")]
        rows = np.vstack([np.hstack([each.ids, each.dense]) for each in parts])
        return store.encoder.derived.memory.features, rows[np.lexsort(rows.round(2).T[::-1])]

    (keys, ordered), (same_keys, shuffled) = (
        features(lambda x: x),
        features(lambda x: x.sample(frac=1, random_state=0)),
    )
    assert keys == same_keys
    np.testing.assert_allclose(ordered, shuffled, atol=1e-3)


@pytest.mark.parametrize(
    "keys",
    [
        ["dataset.refresh=0s"],
        ["dataset.refresh=never"],
        ["dataset.refresh=never", "dataset.time=null", "dataset.joins=[]"],
    ],
    ids=["live", "frozen", "untimed"],
)
def test_random_labels_cannot_be_learnt(autoctr, shop, keys):
    """Trees would find a leak in the training rows too, where a network might miss it."""
    import lightgbm

    def random(log):  # every row twice, since rows of one time must not see each other
        log = log.assign(action=np.random.default_rng(0).choice(["click", "skip"], len(log)))
        return pd.concat([log, log]) if len(keys) == 1 else log

    store = encoded(
        autoctr, copy_of(shop, autoctr, random), "dataset.keys=[user_id,item_id,[user_id,item_id]]", *keys
    )
    train, *others = (store.rows(split) for split in ("train", "valid", "test"))
    assert max(abs(auc(train.clicks, column) - 0.5) for column in train.take().dense.T) < 0.04
    trees = lightgbm.train(
        {"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(train.take().dense, train.clicks), 20
    )
    scores = np.concatenate([trees.predict(rows.take().dense) for rows in others])
    assert auc(np.concatenate([rows.clicks for rows in others]), scores) == pytest.approx(0.5, abs=0.05)


def test_a_memory_that_does_not_help_is_left_out_and_the_model_exports(autoctr, clicks, brief_fit):
    result = autoctr(*brief_fit, *clicks, "dataset.user=user", "dataset.keys=[[user,price]]", "out=model")
    assert "The memory is left out" in result.err
    assert not list((autoctr.folder / "model").glob("memory*"))


def test_features_none_gives_the_flat_table(autoctr, shop):
    store = encoded(
        autoctr, f"dataset={shop / 'shop.yaml'}", "features=none", "dataset.crosses=[[country,category]]"
    )
    assert not store.encoder.derived
    assert "category" in store.encoder.features


def test_a_timed_log_without_a_user_gets_suggestions(autoctr, shop):
    keys = "dataset.user=null", "dataset.item=null", "dataset.refresh=never"
    assert (
        "dataset.user=user_id dataset.item=item_id"
        in autoctr("inspect", f"dataset={shop / 'shop.yaml'}", *keys).err
    )


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("dataset.refresh=soon", "a duration such as 60s"),
        ("dataset.user=visitor", "'visitor'"),
        ("dataset.keys=[action]", "label"),
        ("dataset.item=action", "label"),
        ("dataset.crosses=[[price,country]]", "'price' is not a categorical column"),
        ("dataset.sequences={seen:item_id}", "'seen'"),
        ("dataset.positive=[Clicked]", "dataset.positive"),
        ("dataset.positive=>=4", "'action'"),
    ],
)
def test_a_wrong_key_is_named(autoctr, shop, key, words):
    assert words in autoctr.refusal("preprocess", f"dataset={shop / 'shop.yaml'}", key)


def test_an_empty_time_is_refused_by_its_row(autoctr, shop):
    dataset = copy_of(shop, autoctr, lambda log: log.assign(shown_at=log.shown_at.mask(log.index == 70, "")))
    assert "row 72, column 'shown_at'" in autoctr.refusal("preprocess", dataset)


def test_export_names_the_memory_as_the_cause(autoctr, live_model):
    assert "features.memory=false" in autoctr.refusal("export", f"model={live_model}")


@pytest.mark.parametrize("blocks", ["paper", "extended"])
def test_both_spaces_search_with_histories_and_the_baselines_get_them_too(
    autoctr, shop, small_search, blocks
):
    keys = f"dataset={shop / 'shop.yaml'}", "features.memory=true", "dataset.crosses=[[country,category]]"
    brief = "trainer.max_epochs=1", "searcher.neighbours=10", "budget.reseed=0"
    autoctr("search", *keys, *small_search, *brief, f"blocks={blocks}", "out=search")
    trials = [json.loads(line) for line in (autoctr.folder / "search/trials.jsonl").read_text().splitlines()]
    assert {trial["status"] for trial in trials} == {"ok"}
    if blocks == "paper":
        scores = []
        for run, features in (("with", "auto"), ("without", "none")):
            autoctr(
                "baselines", *keys, f"features={features}", "models=[logistic]", "workers=1", f"out={run}"
            )
            scores.append(
                read(autoctr.folder / run / "baselines.json")["baselines"]["logistic"]["valid"]["logloss"]
            )
        assert scores[0] < 0.99 * scores[1]


def test_a_sequence_and_a_cross_carry_what_the_flat_columns_cannot(autoctr, brief_fit):
    """A click needs the row's item among the newest of its sequence, and then depends on a pair."""
    rng, rows = np.random.default_rng(0), 6000
    seen, item = rng.integers(12, size=(rows, 8)), rng.integers(12, size=rows)
    a, b = rng.integers(6, size=(2, rows))
    clicked = (seen[:, -4:] == item[:, None]).any(1) & ((a + b) % 3 > 0)
    log = pd.DataFrame({"label": clicked.astype(int), "item": item, "a": a, "b": b})
    log = log.assign(seen=[" ".join(map(str, each)) for each in seen])
    log.to_csv(autoctr.folder / "log.csv", index=False)
    keys = "dataset=file", "dataset.path=log.csv", "dataset.sequences={seen:item}", "dataset.max_items=4"
    keys += ("dataset.crosses=[[a,b]]",)
    autoctr(*brief_fit, *keys, "trainer.max_epochs=8", "trainer.epochs=8", "out=model")
    assert read(autoctr.folder / "model/metrics.json")["test"]["auc"] > 0.95
    store = encoded(autoctr, *keys)
    names = np.array(["", "", *store.encoder.categorical[store.encoder.category("item")].values.to_pylist()])
    first = store.rows("train").take().ids[0, -4:]
    assert MISSING not in first
    assert any(names[first[::-1]].tolist() == cell.split()[-4:] for cell in log.seen[:10])
    assert Model.load(autoctr.folder / "model").encoder.derived.crosses
    assert "largest difference" in autoctr("export", "model=model").out
