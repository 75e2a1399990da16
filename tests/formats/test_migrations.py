"""Migrations of content that the folders of `tests/stored` do not hold."""

import json
import math

import pyarrow as pa
import pytest

from autoctr_cli import formats
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.evaluation.baselines import BaselineScores
from autoctr_cli.formats.tables import read_side_table, write_table

METRICS = {"logloss": 0.5, "auc": 0.7, "normalised_entropy": 0.9, "calibration": 1.0}


@pytest.mark.parametrize(
    ("stored", "cut_short"),
    [
        ({"note": "22 trees, on 50,000 of 182,663 training rows for lack of time"}, True),
        ({"note": "22 trees, still improving when its time ran out"}, True),
        ({"note": "the given recipe", "minutes_needed": 9}, True),
        ({"note": "22 trees, the best of 3 fits"}, False),
    ],
)
def test_baselines_of_format_1_say_whether_they_were_cut_short(tmp_path, stored, cut_short):
    scores = {"valid": METRICS, "test": METRICS, "macs": 1} | stored
    baselines = {"lightgbm": scores | {"labels": {"buy": scores}}}
    (tmp_path / "baselines.json").write_text(json.dumps({"format": 1, "baselines": baselines}))
    lightgbm = BaselineScores.read(tmp_path).baselines["lightgbm"]
    assert lightgbm.cut_short is lightgbm.of_label("buy").cut_short is cut_short
    assert lightgbm.still_improving is lightgbm.of_label("buy").still_improving is ("still" in stored["note"])


def test_an_encoder_of_format_1_lists_its_fields_in_their_order(tmp_path):
    stored = {"dialect": {"label": "y"}, "numeric": [], "categorical": {"b": 3, "a": 2}, "profiles": False}
    fields = formats.ENCODER.upgraded(stored, tmp_path / "encoder.json")["fields"]
    assert [(field["name"], field["values"]) for field in fields] == [("b", 3), ("a", 2)]


def test_an_encoder_of_format_5_lists_its_single_label(tmp_path):
    stored = {
        "format": 5,
        "dialect": {"label": "y"},
        "label_is_count": False,
        "positive": ">=4",
        "labels": [],
    }
    content = formats.ENCODER.upgraded(stored, tmp_path / "encoder.json")
    assert content == {
        "dialect": {"label": "y"},
        "labels": [{"name": "y", "positive": ">=4", "is_count": False}],
    }


def test_stored_profiles_keep_the_first_row_of_each_user(tmp_path):
    users = [2.0, 2.0, 5.0, 12_345_678_901.0, math.nan]
    profiles = {"UserID": users, "Gender": [1.0, 2.0, math.nan, 0.0, 1.0], "Age": [4.0, 5.0, 3.0, 6.0, 1.0]}
    write_table(tmp_path / "profiles.parquet", pa.table(profiles))
    link = Link("profiles", ("UserID",), (KeyReading("number"),))
    joins = Joins((SideTable(link, read_side_table(tmp_path, 0)),))
    asked = ["2", "05", "12345678901", "9", ""]
    joined = joins.join(as_chunk({"UserID": asked}, len(asked), Dialect("label"))).columns
    assert joined["Gender"].to_pylist() == ["1", "", "0", None, None]
    assert joined["Age"].to_pylist() == ["4", "3", "6", None, None]
