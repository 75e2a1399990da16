"""Migrations of content that the folders of `tests/stored` do not hold."""

import json

import pytest

from autoctr_cli import formats
from autoctr_cli.evaluation.baselines import BaselineScores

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


def test_an_encoder_of_format_1_lists_its_fields_in_their_order(tmp_path):
    stored = {"dialect": {"label": "y"}, "numeric": [], "categorical": {"b": 3, "a": 2}, "profiles": False}
    fields = formats.ENCODER.upgraded(stored, tmp_path / "encoder.json")["fields"]
    assert [(field["name"], field["values"]) for field in fields] == [("b", 3), ("a", 2)]
