"""Side tables against pandas' merges, and the positive rule."""

import json

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.joins import Joins


def joined(folder, log, sides, time=None):
    """The side columns of each row of `log`, as text. `sides` has each table with the keys of its join."""
    log.assign(label=1).to_csv(folder / "log.csv", index=False)
    for name, (table, _) in sides.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    joins = tuple(Join(str(folder / f"{name}.csv"), **keys) for name, (_, keys) in sides.items())
    spec = DatasetSpec(path=str(folder / "log.csv"), joins=joins, time=time)
    tables = Joins.of(spec, dataset_files(spec))
    (chunk,) = tables.read([folder / "log.csv"], spec.dialect, ["label", *tables.columns])
    return {name: cells.keys(chunk, name).to_pylist() for name in tables.columns}


@pytest.mark.parametrize("seed", range(3))
def test_a_join_as_of_a_time_is_that_of_pandas(tmp_path, seed):
    rng, start = np.random.default_rng(seed), np.datetime64("2024-01-01T00")
    log, side = (
        pd.DataFrame({"a": rng.integers(n, size=300), "b": rng.integers(2, size=300)}).assign(
            at=start + rng.integers(100, size=300)
        )
        for n in (8, 6)
    )
    side = side.drop_duplicates().assign(value=lambda rows: "v" + rows.index.astype(str))
    found = joined(tmp_path, log, {"side": (side, {"key": ("a", "b"), "time": "at"})}, time="at")
    expected = pd.merge_asof(
        log.reset_index().sort_values("at"), side.sort_values("at"), on="at", by=["a", "b"]
    )
    assert found["value"] == expected.sort_values("index").value.fillna("").tolist()


def test_keys_chain_and_match_however_they_are_spelt(tmp_path):
    log = pd.DataFrame({"item": ["1", "2.0", "3", ""], "year": 2024})
    items = pd.DataFrame({"ID": ["2", "1", ""], "brand": ["x", "y", "z"], "year": [1990, 1991, 1992]})
    brands = pd.DataFrame({"brand": ["x", "z"], "country": ["JP", "BR"]})
    sides = {
        "items": (items, {"key": ("Item",), "side_key": ("id",)}),
        "brands": (brands, {"key": ("brand",)}),
    }
    assert joined(tmp_path, log, sides) == {
        "brand": ["y", "x", "", ""],
        "items.year": ["1991", "1990", "", ""],
        "country": ["", "JP", "", ""],
    }


@pytest.mark.parametrize(
    ("side", "keys", "words"),
    [
        ({"item": [1, 2, 1], "x": [1, 2, 3]}, {}, r"item='1' repeats, in .*side.csv, row \d and .*row \d"),
        ({"item": [1, 1], "at": [5, 5], "x": [1, 2]}, {"time": "at"}, "item='1', at='5' repeats"),
        ({"item": [1, 2], "at": [5, None], "x": [1, 2]}, {"time": "at"}, r"side.csv, row \d, column 'at'"),
        ({"sku": [1], "x": [1]}, {}, "side.csv has no column 'item'.*side_key"),
        ({"sku": [1], "x": [1]}, {"key": ("sku",)}, "log.csv has no column 'sku'.*dataset.joins"),
    ],
)
def test_a_bad_side_table_is_refused_by_its_rows(tmp_path, side, keys, words):
    log = pd.DataFrame({"item": [1, 2], "at": [7, 8]})
    with pytest.raises(UserError, match=words):
        joined(tmp_path, log, {"side": (pd.DataFrame(side), {"key": ("item",)} | keys)}, time="at")


def test_inspect_shows_the_joined_columns_and_writes_a_config_for_the_same_rows(autoctr, shop):
    out = autoctr("inspect", f"dataset={shop / 'shop.yaml'}", "out=a").out
    assert "prices on item_id" in out
    autoctr("inspect", "dataset=a/dataset.yaml", "out=b")
    first, second = (json.loads((autoctr.folder / run / "columns.json").read_text()) for run in "ab")
    assert set(first["matched"].values()) == {1.0}
    roles = [{column["name"]: column["role"] for column in each["columns"]} for each in (first, second)]
    assert roles[0] == roles[1]
    assert (roles[0]["category"], roles[0]["price"]) == ("categorical", "numeric")


def test_a_missing_side_file_is_named(autoctr, shop):
    joins = "dataset.joins=[{path:gone.csv,key:user_id}]"
    assert "gone.csv" in autoctr.refusal("inspect", f"dataset={shop / 'shop.yaml'}", joins)


@pytest.mark.parametrize(
    ("rule", "clicks"), [(">=4", 400), (">4", 200), ("<2", 200), ("[1,5]", 400), ("3", 200)]
)
def test_the_positive_rule_makes_the_label(autoctr, rule, clicks):
    pd.DataFrame({"stars": np.arange(1000) % 5 + 1.0, "x": np.arange(1000) % 7}).to_csv(
        autoctr.folder / "log.csv", index=False
    )
    keys = "dataset=file", "dataset.path=log.csv", "dataset.label=stars", f"dataset.positive={rule}"
    autoctr("preprocess", *keys, "out=run")
    splits = json.loads((autoctr.folder / "run/manifest.json").read_text())["data"]["splits"]
    assert sum(split["clicks"] for split in splits.values()) == clicks
