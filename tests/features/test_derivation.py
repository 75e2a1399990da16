"""A feature set's rows, against counts made with pandas and against the memory that they are taken from."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.features.derivation import Derivation
from autoctr_cli.features.derived_rows import fit_derivation
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.store.variants import Variants

COUNTS = FeatureSet(counts=(("user", "item"), ("item",), ("item", "price", "site")))


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("derived"), np.random.default_rng(0), 3000
    codes = {name: rng.zipf(1.3, rows) % size for name, size in (("user", 200), ("item", 50), ("site", 4))}
    frame = pd.DataFrame({name: np.char.add("v", each.astype(str)) for name, each in codes.items()})
    frame = frame.assign(
        price=rng.normal(size=rows), at=np.arange(rows) // 7, label=rng.integers(2, size=rows)
    )
    frame.assign(weight=rng.integers(1, 4, rows)).to_csv(folder / "log.csv", index=False)
    keys = {"time": "at", "user": "user", "item": "item", "weight": "weight", "refresh": "5s"}
    return Variants(DatasetSpec(path=str(folder / "log.csv"), **keys), FeatureSettings(history=4), folder)


def counted(rows, derivation):
    """[rows, keys, rows and clicks], undoing the logarithms."""
    found = (
        torch.as_tensor(rows.dense[:, -9:]) * derivation.states["counts"].standard[1]
        + derivation.states["counts"].standard[0]
    )
    return found.exp().numpy().reshape(-1, 3, 3)[:, :, :2] - 1


def as_frame(rows, encoder):
    frame = pd.DataFrame({name: rows.ids(encoder.slot(name)) for name in ("user", "item", "site")})
    price = (rows.take().bins[:, [c.name for c in encoder.numeric].index("price")].astype(int) + 7) // 8
    return frame.assign(price=price, rows=rows.weights, clicks=rows.weights * rows.clicks)


def test_new_rows_get_the_weighted_counts_of_all_the_training_rows(variants):
    store = variants.flat
    train, valid = (as_frame(store.rows(split), store.encoder) for split in ("train", "valid"))
    derivation = fit_derivation(store.encoder, COUNTS, store.rows("train")).derivation
    found = counted(derivation(store.rows("valid").take()), derivation)
    for number, key in enumerate(map(list, COUNTS.counts)):
        sums = train.groupby(key)[["rows", "clicks"]].sum().reset_index()
        expected = valid[key].merge(sums, how="left")[["rows", "clicks"]].fillna(0)
        assert found[:, number] == pytest.approx(expected.to_numpy(), rel=1e-4, abs=1e-4)
    assert (found[:, 0, 0] < 1e-4).any()


@pytest.mark.parametrize("timed", [True, False])
def test_a_training_row_sees_neither_its_own_label_nor_a_later_one(variants, timed):
    train = variants.flat.rows("train")
    train = train if timed else replace(train, all_times=None)
    changed = np.flatnonzero(train.times >= train.times[1500]) if timed else [1500]
    labels = train.labels.copy()
    labels[changed] = 1 - labels[changed]
    derived = (
        fit_derivation(variants.flat.encoder, COUNTS, each)
        for each in (train, replace(train, all_labels=labels))
    )
    before, after = (counted(each.take(), each.derivation) for each in derived)
    same = train.times <= train.times[1500] if timed else changed
    assert after[same] == pytest.approx(before[same], rel=0.02, abs=0.02)  # they are kept as float16
    assert np.abs(after - before).max() > 0.3


def test_a_member_reads_the_same_rows_from_a_wider_memory(variants):
    store = variants.open(variants.requested_refresh)
    design = store.encoder.derived.memory
    wanted = FeatureSet(keys=(("site", "user"), ("gone",)), half_lives=(0.3, 1e-4))
    wide = variants.with_memory(store, wanted.widened(design, store.encoder))
    own = FeatureSet.of_memory(design)
    found, expected = Derivation(wide.encoder, own, {})(wide.rows("test").take()), store.rows("test").take()
    assert wide.encoder.widths[0] > store.encoder.widths[0]
    assert (found.dense.numpy() == expected.dense).all()
    assert (found.ids.numpy() == expected.ids).all()
    further = replace(own, keys=(("site", "user"),), half_lives=(0.3,))
    assert (further.is_in(design), further.is_in(wide.encoder.derived.memory)) == (False, True)
    assert variants.with_memory(store, own.widened(design, store.encoder)) is store


def test_a_shorter_history_keeps_the_newest_entries(variants):
    store = variants.open(variants.requested_refresh)
    whole, own = store.rows("test").take(), store.encoder.slots
    found = Derivation(store.encoder, FeatureSet(history=2), {})(whole).ids.numpy()
    assert (
        found[:, own:] == whole.ids[:, own:].reshape(len(found), -1, 4)[:, :, :2].reshape(len(found), -1)
    ).all()
    assert Derivation(store.encoder, FeatureSet(history=0), {})(whole).ids.shape[1] == own


def test_the_linear_pieces_of_a_number_add_up_to_its_quantile(variants):
    store = variants.flat
    rows, width = store.rows("train").take(), store.encoder.widths[0]
    derivation = Derivation.restore(store.encoder, FeatureSet(ramps=16), {})
    added = derivation.encoder.layout.numbers[width:]
    of_price = [width + n for n, column in enumerate(added) if column.owner == "price"]
    price = pd.Series(rows.dense[:, [c.name for c in store.encoder.numeric].index("price")])
    assert derivation(rows).dense[:, of_price].mean(1).numpy() == pytest.approx(
        price.rank(pct=True), abs=0.05
    )
