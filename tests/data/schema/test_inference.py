"""Roles that follow from a column's name and cells, and columns that are dropped."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema import sample
from autoctr_cli.data.schema.inference import infer_role

ROWS = 2000


def draws():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("item", draws().integers(400, size=ROWS), "categorical"),
        ("campaignNo", draws().integers(400, size=ROWS), "categorical"),
        ("userid", draws().integers(10**6, size=ROWS), "categorical"),
        ("PLACEMENTID", draws().integers(400, size=ROWS), "categorical"),
        ("maxbid", draws().lognormal(14, 2, ROWS).astype(int), "numeric"),
        ("children", [*draws().binomial(4, 0.25, ROWS), "5+"], "categorical"),
        ("candidate", draws().integers(40_000, 40_200, ROWS), "both"),
        ("response_time", draws().integers(37_000, 50_000, ROWS), "numeric"),
        ("clicks_per_user", draws().poisson(3, ROWS), "numeric"),
        ("user_age", draws().integers(18, 70, ROWS), "numeric"),
        ("n_ads", draws().integers(4, size=ROWS), "numeric"),
        ("x", draws().poisson(2, ROWS), "numeric"),
        ("x", draws().integers(7, size=ROWS), "categorical"),
        ("x", draws().integers(200, size=ROWS), "both"),
        ("x", draws().lognormal(14, 2, ROWS).astype(int), "numeric"),
        ("Unnamed: 0", range(ROWS), "row_id"),
        ("x", draws().permutation(3 * ROWS)[:ROWS], "row_id"),
        ("ts", 1_700_000_000 + draws().integers(10**6, size=ROWS), "timestamp"),
        ("x", 1_700_000_000 + draws().integers(10**6, size=ROWS), "timestamp"),
        ("user", 1_700_000_000 + draws().integers(10**6, size=ROWS), "categorical"),
        ("date", draws().integers(20240301, 20240329, ROWS), "timestamp"),
        ("dwell_time", draws().lognormal(3, 1, ROWS), "numeric"),
        ("hour", draws().integers(24, size=ROWS), "both"),
        ("release", ["10.1.12", "9.12.10"] * 50, "categorical"),
        ("month", ["may", "jun"] * 50, "categorical"),
        ("genre_ids", ["1|2", "2", "3|1", ""] * 50, "multi_valued"),
        ("title", [f"story {n} | part {n}" for n in range(100)], "categorical"),
    ],
)
def test_a_role_follows_from_the_name_and_the_cells(name, cells, role):
    assert infer_role(name, pa.array(map(str, cells))) == role


@pytest.mark.parametrize(
    ("name", "role"),
    [
        *((name, "both") for name in ("start_time", "distance_km", "cars.year", "screenWidth", "seats")),
        *((name, "categorical") for name in ("time_zone", "size_id", "route", "score_user")),
    ],
)
def test_a_measure_keeps_its_order_however_rough_its_counts(name, role):
    cells = pa.array(map(str, draws().choice(60, ROWS, p=np.tile([0.003, 0.03033333333333333], 30))))
    assert infer_role(name, cells) == role


@pytest.fixture
def log(tmp_path):
    def write(**columns):
        rng = draws()
        frame = pd.DataFrame({"label": rng.random(ROWS) < 0.2, "site": rng.choice(list("abc"), ROWS)})
        frame.assign(**columns).to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return write


USELESS = {"row": range(ROWS), "uuid": [f"r{n}" for n in range(ROWS)], "app": "x", "rate": 0.5, "void": ""}


def test_row_ids_and_constants_are_dropped_with_a_notice_each_time(log, load, caplog):
    for _ in range(2):
        caplog.clear()
        assert load(log(**USELESS)).encoder.columns == ["site"]
        assert all(repr(name) in caplog.text for name in USELESS)


def test_a_stated_role_keeps_them(log, load):
    stated = load(log(**USELESS), categorical=("uuid", "app"), numeric=("row",))
    assert set(stated.encoder.columns) == {"site", "uuid", "app", "row"}


def test_a_column_that_is_constant_or_unique_only_at_first_is_kept(monkeypatch, log, load):
    monkeypatch.setattr(sample, "_ROWS", 100)
    path = log(late=["a"] * 1000 + ["b"] * 1000, visitor=[f"v{n % 500}" for n in range(ROWS)])
    assert load(path).encoder.columns == ["site", "late", "visitor"]


def test_a_log_of_useless_columns_is_refused_with_the_reasons(log, load):
    with pytest.raises(UserError, match=r"no columns to learn from.*'site' was dropped: it is constant"):
        load(log(site="x"))


def test_other_tools_spellings_of_missing_and_true_are_one_value(log, load, arrays):
    clean = arrays(load(log(flag=["true", "", "false", ""] * 500)))
    np.testing.assert_equal(arrays(load(log(flag=["TRUE", "NA", "False", "NULL"] * 500))), clean)


def test_points_that_may_group_thousands_are_pointed_out(log, load):
    sizes = draws().integers(3000, size=ROWS)
    path = log(size=[f"{n:,}".replace(",", ".") for n in sizes], rate=[f"{n / 1000 + 1:.3f}" for n in sizes])
    (warning,) = load(path).summary.notices.warnings
    assert "'size' may have points between its thousands" in warning


@pytest.mark.parametrize(("other", "kinds"), [("a", ["list"]), ("a|b", ["list", "list"])])
def test_integers_between_commas_are_no_decimals(tmp_path, load, other, kinds):
    tags = draws().choice(["7", "39,68", "12,65,60", ""], ROWS)
    others = draws().choice([other, other[::-1] + "|a" * ("|" in other)], ROWS)
    pd.DataFrame({"label": np.arange(ROWS) % 2, "tag": tags, "x": others}).to_csv(
        tmp_path / "a.csv", index=False
    )
    fields = load(tmp_path / "a.csv").encoder.categorical
    assert [field.reading.kind for field in fields] == kinds
    assert set(fields[0].values.to_pylist()) == {"7", "39", "68", "12", "65", "60"}
