"""Reading multi-label data, and counting each of its labels."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.config import build_config
from autoctr_cli.cli.overrides import read_overrides
from autoctr_cli.cli.reproduce import format_command
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.checked import parse
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.variants import Variants

LABELS = {"label": ("click", "buy", "stars"), "positive": {"stars": ">=4"}, "follows": {"buy": "click"}}


def opened(path, cache, **keys):
    variants = Variants(DatasetSpec(path=str(path), **keys), FeatureSettings(memory=True), cache)
    return variants.open(variants.requested_refresh)


def spec_of(*arguments):
    config = build_config(COMMANDS["fit"], read_overrides(["dataset=file", *arguments])[0])
    return parse(DatasetSpec, config["dataset"], "dataset"), config


def test_each_has_its_rule_and_none_is_a_feature(funnel, tmp_path):
    store, log = opened(funnel / "log.csv", tmp_path, time="at", **LABELS), pd.read_csv(funnel / "log.csv")
    found = np.concatenate([store.rows(split).labels for split in SPLITS])
    stars = np.where(log.stars.isna(), NOT_KNOWN, log.stars >= 4)
    assert found.tolist() == np.column_stack([log.click, log.buy.fillna(0), stars]).tolist()
    assert set(store.encoder.features) == {"at", "user", "item", "price"}
    assert sum(size.rows for size in store.summary.labels["stars"].splits.values()) == log.stars.count()
    assert [each.contradictions for each in store.summary.labels.values()] == [0, 5, 0]


def test_a_single_label_has_a_label_axis_too(funnel, tmp_path):
    single = opened(funnel / "log.csv", tmp_path, label="click", time="at").rows("train")
    multi = opened(funnel / "log.csv", tmp_path, time="at", **LABELS).rows("train")
    assert np.array_equal(single.labels, multi.labels[:, :1])
    assert np.array_equal(single.clicks, multi.of_label(0).clicks)
    with pytest.raises(ValueError, match="of_label"):
        _ = multi.clicks


def test_without_follows_an_empty_cell_is_not_known(funnel, tmp_path):
    store = opened(funnel / "log.csv", tmp_path, **LABELS | {"follows": {}})
    known = sum(len(store.rows(split).of_label(1)) for split in SPLITS)
    assert known == pd.read_csv(funnel / "log.csv").buy.count()


@pytest.mark.parametrize("form", ["parquet", "semicolons", "jsonl"])
def test_other_files_give_the_same_labels(funnel, tmp_path, form):
    log, path = pd.read_csv(funnel / "log.csv"), tmp_path / f"log.{form}"
    if form == "semicolons":
        log = log.assign(click=log.click.map({0: "No", 1: "YES"})).rename(columns=str.upper)
        log.to_csv(path, sep=";", decimal=",", na_rep="NA", index=False)
    else:
        log.to_parquet(path) if form == "parquet" else log.to_json(path, orient="records", lines=True)
    ours, clean = (opened(each, tmp_path, **LABELS).rows("train") for each in (path, funnel / "log.csv"))
    assert np.array_equal(ours.labels, clean.labels)


@pytest.mark.parametrize("keys", [{"time": "at", "refresh": "1h"}, {"time": "at"}], ids=["live", "frozen"])
def test_the_memory_counts_each_label_as_that_label_alone_would(funnel, tmp_path, keys):
    keys, log = keys | {"keys": (("user",), ("user", "item"))}, pd.read_csv(funnel / "log.csv")
    store = opened(funnel / "log.csv", tmp_path, **LABELS, **keys)
    for label, values in enumerate([log.click, log.buy.fillna(0), (log.stars >= 4).where(log.stars.notna())]):
        alone = log[["at", "user", "item", "price"]].assign(
            y=values.fillna(0).astype(int), w=values.notna() * 1
        )
        alone.to_csv(path := tmp_path / f"{label}.csv", index=False)
        expected = opened(path, tmp_path, label="y", weight="w", **keys).rows("test").features.dense[:, 1:]
        found = store.rows("test").features.dense[:, 1:].reshape(len(expected), 2, 3, -1)[:, :, label]
        assert found.reshape(expected.shape) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("keys", [{"time": "at", "refresh": "1s"}, {}], ids=["live", "out-of-fold"])
def test_no_row_sees_any_of_its_own_labels(funnel, tmp_path, keys):
    keys, log = (
        keys | LABELS | {"user": "user", "keys": (("user",), ("item",))},
        pd.read_csv(funnel / "log.csv"),
    )
    before = opened(funnel / "log.csv", tmp_path, **keys)
    row = int(log.index[(log.click == 1) & (log.buy == 1) & (log.stars == 5)][40])
    log.loc[row, ["click", "buy", "stars"]] = 0, 0, 1
    log.to_csv(tmp_path / "changed.csv", index=False)
    after = opened(tmp_path / "changed.csv", tmp_path, **keys)
    (at,) = np.flatnonzero((before.rows("train").labels != after.rows("train").labels).any(1))
    counts = [i for i, column in enumerate(before.encoder.derived.memory.columns) if "clicks" in column.name]

    def seen(store):
        design = store.encoder.derived.memory
        return (store.rows("train").features.dense[:, 1:] * design.scales + design.means)[:, counts]

    assert seen(before)[at] == pytest.approx(seen(after)[at], abs=1e-4)
    assert np.abs(seen(before) - seen(after)).max() > 0.01


def test_a_networks_counts_are_those_of_each_labels_known_rows(funnel, tmp_path):
    store, log = opened(funnel / "log.csv", tmp_path, time="at", **LABELS), pd.read_csv(funnel / "log.csv")
    data = TrainingData(store, {}).with_features(FeatureSet(counts=(("item",),)))
    (train, valid), (mean, spread) = data.splits(), data.derivation.states["counts"].standard.numpy()
    found = np.expm1(valid.take().dense[0, 1:] * spread + mean).reshape(3, 3)[:, :2]
    own = log[: len(train)].query(f"item == '{log.item[len(train)]}'")
    expected = [
        [len(own), own.click.sum()],
        [len(own), own.buy.sum()],
        [own.stars.count(), (own.stars >= 4).sum()],
    ]
    assert found == pytest.approx(np.array(expected), abs=0.01)


def test_a_subsample_keeps_both_classes_of_a_rare_label(funnel, tmp_path):
    log = pd.read_csv(funnel / "log.csv").assign(rare=lambda rows: (rows.index % 400 == 7) * 1)
    log.to_csv(tmp_path / "rare.csv", index=False)
    train = opened(tmp_path / "rare.csv", tmp_path, label=("click", "rare")).rows("train")
    assert all(rows.has_both_classes for rows in train.sample(60, np.random.default_rng(0)).each_label())


def test_one_label_has_one_cache_however_it_is_written(funnel, tmp_path):
    plain = opened(funnel / "log.csv", tmp_path, label="price", positive=">0")
    listed = opened(funnel / "log.csv", tmp_path, label=("price",), positive={"price": ">0"})
    assert listed.folder == plain.folder


@pytest.mark.parametrize(
    "arguments",
    [
        ["dataset.positive={r:>=4,b c:[x,y]}", "dataset.label_weights={r:2}", "dataset.follows={r:a}"],
        [
            "dataset.positive.r=>=4",
            "dataset.positive.b c=[x,y]",
            "dataset.label_weights.r=2",
            "dataset.follows.R=A",
        ],
    ],
)
def test_the_command_line_has_two_spellings_and_repeats_them(arguments):
    spec, config = spec_of("dataset.label=[a,b c,r]", *arguments)
    assert [(x.name, x.positive, x.weight, x.follows) for x in spec.labels] == [
        ("a", None, 1, None),
        ("b c", ("x", "y"), 1, None),
        ("r", ">=4", 2, 0),
    ]
    assert format_command("fit", config)[1] == []


def test_a_quoted_label_may_have_brackets():
    assert spec_of("dataset.label='[a,b]'")[0].label == "[a,b]"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.label=[click,buy,stars,Click]"], "name each column once"),
        (["dataset.label=[click,buy,stars,like]"], "no column 'like'"),
        (["dataset.follows.click=buy"], "leads into a circle"),
        (["dataset.follows.buy=clik"], "Did you mean 'click'"),
        (["dataset.label_weights.buy=0"], "label_weights"),
        (["dataset.positive=null"], "is not a label"),
        (["dataset.positive.stars=>=9"], "0 clicks in .* 'stars'"),
        (["dataset.negative_rate=0.5"], "dataset.weight"),
        (["dataset.numeric=[stars]"], "'stars' cannot be in dataset.numeric"),
        (["dataset.user=buy"], "'buy' cannot be in dataset.user"),
        (["dataset.keys=[[user,stars]]"], "'stars' cannot be in dataset.keys"),
    ],
)
def test_mistakes_are_named(autoctr, funnel_keys, keys, message):
    assert re.search(message, autoctr.refusal("preprocess", *funnel_keys, *keys))


def test_inspect_lists_the_labels_and_writes_them_down(autoctr, funnel_keys):
    first = autoctr("inspect", *funnel_keys, "out=first")
    assert "5 of the" in first.out
    autoctr("inspect", "dataset=first/dataset.yaml", "out=second")
    for run in ("first", "second"):
        columns = json.loads((autoctr.folder / run / "columns.json").read_text())["columns"]
        assert [each["name"] for each in columns if each["role"] == "label"] == ["click", "buy", "stars"]
