"""`autoctr inspect`, and the YAML that it writes."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from autoctr_cli.store.arrays import Store

ODD_NAMES = ["${x}", "[red]", "no", "010", "null", "a: b", "é,1"]
DATA = ["dataset=file", "dataset.path=dt=1/my lög.csv", "dataset.label=Clicked"]


@pytest.fixture
def frame(tmp_path):
    rng, rows = np.random.default_rng(0), 600
    clicked = rng.integers(2, size=rows)
    columns = {
        "clicked": clicked,
        "row": range(rows),
        "at": pd.date_range("2024-03-01", periods=rows, freq="41min"),
        "tags": rng.choice(["a|b", "b", "c|a", None], rows),
        "price": np.where(np.arange(rows) % 4, rng.lognormal(size=rows).round(1), np.nan),
        "dwell": clicked * rng.lognormal(size=rows),
    }
    frame = pd.DataFrame(columns | {name: rng.choice(["x", "y"], rows) for name in ODD_NAMES})
    (tmp_path / "dt=1").mkdir()
    frame.to_csv(tmp_path / "dt=1/my lög.csv", index=False)
    return frame


def store_of(autoctr, *keys):
    out = autoctr("preprocess", *keys).out
    return Store(autoctr.folder / out.split("Cache: ")[1].splitlines()[0])


def test_each_column_is_shown_with_its_role_cardinality_and_missing_share(autoctr, frame, tmp_path):
    shown = autoctr("inspect", *DATA, "out=run").out
    found = {
        each["name"]: each for each in json.loads((tmp_path / "run/columns.json").read_text())["columns"]
    }
    roles = ["label", "dropped", "time, timestamp hour, weekday", "multi-valued", "numeric", "dropped"]
    assert [each["role"] for each in found.values()] == roles + ["categorical"] * len(ODD_NAMES)
    assert {name: each["distinct"] for name, each in found.items()} == frame.nunique().to_dict()
    assert {name: each["missing"] for name, each in found.items()} == pytest.approx(
        frame.isna().mean().to_dict()
    )
    assert "Column 'dwell' may leak the label" in shown
    assert all(f" {name} " in shown for name in frame)


def test_the_yaml_works_for_times_with_a_flawed_cell(autoctr, frame, tmp_path):
    frame.assign(at=["unknown", *frame["at"][1:]]).to_csv(tmp_path / "dt=1/my lög.csv", index=False)
    autoctr("inspect", *DATA, "dataset.split=random", "out=run")
    assert store_of(autoctr, "dataset=run/dataset.yaml").encoder.timestamps == ["at"]


def test_the_yaml_gives_the_same_encoding_and_obeys_edits_and_overrides(autoctr, frame, tmp_path):
    autoctr("inspect", *DATA, "dataset.time=at", "out=run")
    inferred, stated = (
        store_of(autoctr, *DATA, "dataset.time=at"),
        store_of(autoctr, "dataset=run/dataset.yaml"),
    )
    np.testing.assert_equal(tuple(stated.rows("test").features), tuple(inferred.rows("test").features))
    keys = yaml.safe_load((tmp_path / "run/dataset.yaml").read_text())
    text = yaml.safe_dump(keys | {"drop": "DROP", "max_items": 2}).replace("DROP", "[no, 010, dwell, row]")
    (tmp_path / "edited.yaml").write_text(text)
    edited = store_of(autoctr, "dataset.max_items=1", "dataset=edited.yaml").encoder
    assert set(inferred.encoder.columns) - set(edited.columns) == {"no", "010"}
    assert edited.slots == len(edited.categorical)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("lable: y", "Did you mean 'dataset.label'"),
        ("a: [", "not valid YAML"),
        ("", "holds no keys"),
        (None, "no file"),
    ],
)
def test_a_bad_dataset_file_is_refused(autoctr, tmp_path, text, problem):
    if text is not None:
        (tmp_path / "shop.yaml").write_text(text)
    assert problem in autoctr.refusal("inspect", "dataset=shop.yaml")


def test_the_demo_can_be_inspected(autoctr):
    assert "quality" in autoctr("inspect", "dataset.generate=500").out
