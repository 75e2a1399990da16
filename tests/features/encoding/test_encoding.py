"""What the encoder learns from training rows, and what it does with new ones."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.reader import read_chunks
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.data.schema.inference import infer_role
from autoctr_cli.features.encoding.encoder_storage import load_encoder, save_encoder


@pytest.fixture
def fit(save, load):
    """An encoder for which every given row is a training row."""

    def fit(rows, **settings):
        path = save(rows)
        return load(path, valid_path=path, test_path=path, **settings).encoder

    return fit


@pytest.fixture
def encode(save):
    def encode(encoder, rows):
        (chunk,) = read_chunks(save(rows), encoder.dialect, encoder.columns, keep_blank=True)
        return encoder.encode(encoder.joins.join(chunk))

    return encode


def labelled(name, cells):
    return [["label", name], *([str(i % 2), str(cell)] for i, cell in enumerate(cells))]


def values_of(encoder):
    return {
        v.name: dict(zip(v.values.to_pylist(), v.counts.tolist(), strict=True)) for v in encoder.categorical
    }


def test_rows_in_other_files_do_not_shape_the_encoder(table, save, load, fit):
    other = save([table[0], *([row[0], "1000000", "999", "shop"] for row in table[1:])])
    store = load(save(table), valid_path=other, test_path=other)
    assert store.encoder.numeric == fit(table).numeric
    assert values_of(store.encoder) == {
        table[0][column]: Counter(row[column] for row in table[1:] if row[column]) for column in (2, 3)
    }
    assert (store.rows("test").features.ids == UNKNOWN).all()


def test_rows_held_out_of_one_file_do_not_shape_the_encoder(table, save, load):
    store = load(save(table))
    train = store.rows("train").features
    assert len(train.ids) < 270
    for ids, vocabulary in zip(train.ids.T, store.encoder.categorical, strict=True):
        assert np.bincount(ids)[RESERVED:].tolist() == vocabulary.counts.tolist()
    assert (train.dense.mean(), train.dense.std()) == pytest.approx((0, 1), abs=1e-5)


def test_the_split_is_a_partition_of_80_10_10_that_follows_its_seed(save, load):
    path = save(labelled("row", range(0, -3000, -1)))

    def split(seed):
        store = load(path, numeric=("row",), transform="log_square", split_seed=seed)
        (column,) = store.encoder.numeric
        parts = [store.rows(name) for name in ("train", "valid", "test")]
        numbers = [-np.rint(p.features.dense[:, 0] * column.scale + column.mean) for p in parts]
        assert all((n % 2 == p.clicks).all() for n, p in zip(numbers, parts, strict=True))
        return numbers

    first = split(0)
    assert sorted(np.concatenate(first)) == list(range(3000))
    assert [len(part) / 3000 for part in first] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert set(first[2]) != set(split(1)[2])


def test_ids_go_by_frequency_with_rows_for_unseen_and_missing_values(fit, encode):
    encoder = fit(labelled("site", ["b"] * 20 + ["a"] * 5 + ["c"] * 40 + ["once", ""]))
    new = labelled("site", ["c", "b", "a", "once", "never", "", " "])
    assert encode(encoder, new).ids[:, 0].tolist() == [2, 3, 4, UNKNOWN, UNKNOWN, MISSING, MISSING]
    assert encode(encoder.without_rare(20), new).ids[:3, 0].tolist() == [2, 3, UNKNOWN]


def test_a_vocabulary_at_its_limit_keeps_the_commonest_values(fit):
    encoder = fit(labelled("site", ["b"] * 20 + ["a"] * 5 + ["c"] * 40), max_values=2)
    assert values_of(encoder) == {"site": {"c": 40, "b": 20}}


def test_an_id_written_as_a_float_is_the_same_id(fit):
    cells = ["123", "123.0", "123.00", "1230", "123.05", "v1.0"] * 10
    found = values_of(fit(labelled("user_id", cells)))
    assert found == {"user_id": {"123": 30, "1230": 10, "123.05": 10, "v1.0": 10}}


def test_counts_follow_the_log_square_formula_negative_ones_too(fit, encode):
    counts = ["", -3, -1, 0, 2, 3, 10, 5000] * 8
    squashed = np.array([math.floor(math.log(x) ** 2) if x > 2 else x for x in (c or 0 for c in counts)])
    rows = labelled("n", counts)
    dense = encode(fit(rows, numeric=("n",), transform="log_square"), rows).dense[:, 0]
    assert dense == pytest.approx((squashed - squashed.mean()) / squashed.std(), abs=1e-6)


def test_quantiles_keep_the_order_and_fill_bins_evenly(fit, encode):
    rows = labelled("price", np.sort(np.random.default_rng(0).lognormal(0, 3, 640)))
    dense, bins, _ = encode(fit(rows), rows).cells
    assert (np.diff(dense[:, 0]) >= 0).all()
    assert np.abs(dense).max() < 3
    assert np.bincount(bins[:, 0]).tolist() == [0] + [10] * 64


@pytest.mark.parametrize("transform", ["quantile", "log_square"])
@pytest.mark.parametrize("cells", [range(60), [7] * 60, [""] * 60, ["inf", "-inf", 1] * 20])
def test_any_number_encodes_to_a_finite_value(fit, encode, transform, cells):
    encoder = fit(labelled("n", cells), numeric=("n",), transform=transform)
    dense, bins, _ = encode(encoder, labelled("n", ["", "nan", "-inf", "1e300", "-1e300", "-5"])).cells
    assert np.abs(dense).max() <= 100
    assert (bins[:, 0] == 0).tolist() == [True, True, False, False, False, False]


@pytest.fixture
def kdd(save, load):
    """Clicks as counts and no header. User 3 has no profile."""
    log = save([[str(i % 3), str(i % 5), str(i % 4)] for i in range(120)], separator="\t")
    profiles = save([["2", "1", "6"], ["0", "2", "4"], ["1", "1", "5"]], separator="\t")
    return load(
        log,
        valid_path=log,
        test_path=log,
        profile_path=profiles,
        columns=("Click", "Depth", "UserID"),
        label="Click",
        label_is_count=True,
        numeric=("Depth",),
        infer_roles=False,
    )


def test_profiles_are_joined_by_user_and_any_count_is_a_click(kdd):
    rows = kdd.rows("train")
    gender, age = (["?", "", *v.values.to_pylist()] for v in kdd.encoder.categorical)
    assert [(gender[g], age[a]) for g, a in rows.features.ids] == [
        ("2", "4"),
        ("1", "5"),
        ("1", "6"),
        ("", ""),
    ] * 30
    assert rows.clicks.tolist() == [0, 1, 1] * 40


def test_a_saved_encoder_joins_profiles_without_the_profile_file(tmp_path, kdd, encode):
    save_encoder(kdd.encoder, tmp_path / "model")
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    found = encode(load_encoder(tmp_path / "model"), [["0", "0"], ["1", "1"], ["2", "2"], ["3", ""]])
    np.testing.assert_equal(found, kdd.rows("train").take(np.arange(4)))


def test_a_negative_click_count_is_refused(table, save, load):
    table[5][0] = "-2"
    with pytest.raises(UserError, match="row 6, column 'label': '-2' is not a count"):
        load(save(table), label_is_count=True)


@pytest.mark.parametrize("drop", [(), ("price",), ("user_id", "site")])
@pytest.mark.parametrize("rare_below", [2, 25, 1000])
def test_a_saved_encoder_encodes_as_the_fitted_one(tmp_path, table, fit, encode, drop, rare_below):
    encoder = fit(table, drop=drop).without_rare(rare_below)
    save_encoder(encoder, tmp_path / "model")
    np.testing.assert_equal(encode(load_encoder(tmp_path / "model"), table), encode(encoder, table))


@pytest.mark.parametrize("damage", ["cut", "missing", "swapped"])
def test_a_damaged_vocabulary_is_refused_by_name(tmp_path, table, fit, damage):
    encoder, path = fit(table), tmp_path / "model" / "vocabulary.parquet"
    save_encoder(encoder, path.parent)
    save_encoder(encoder.without_rare(1000), tmp_path / "other")
    content = {"cut": path.read_bytes()[:-20], "swapped": (tmp_path / "other" / path.name).read_bytes()}
    path.unlink()
    if damage in content:
        path.write_bytes(content[damage])
    with pytest.raises(UserError, match=r"vocabulary\.parquet"):
        load_encoder(path.parent)


def draws():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "cells", "numeric", "categorical"),
    [
        ("price", draws().normal(size=500), True, False),
        ("price", ["1,5", "NA", "", "2"] * 50, True, False),
        ("paid", [*draws().normal(size=500), "oops"], True, False),
        ("balance", draws().integers(10**6, size=500), True, False),
        ("age", draws().poisson(40, 5000), True, False),
        ("weekday", draws().integers(7, size=500), False, True),
        ("site", ["a", "b", "1"] * 50, False, True),
        ("unused", [""] * 50, False, True),
        ("user_id", range(500), False, True),
        ("AdID", range(500), False, True),
        ("url", draws().integers(10**18, size=500), False, True),
        ("shop", draws().permutation(60)[np.minimum(draws().zipf(1.3, 9000), 59)], False, True),
    ],
)
def test_a_columns_role_follows_from_its_name_and_values(name, cells, numeric, categorical):
    role = infer_role(name, pa.array(map(str, cells)))
    assert role == ("both" if numeric and categorical else "numeric" if numeric else "categorical")


@pytest.mark.parametrize(
    ("settings", "numeric", "categorical"),
    [
        ({}, ["price"], ["user_id", "site"]),
        ({"numeric": ("user_id",), "categorical": ("price",)}, ["user_id"], ["price", "site"]),
        ({"numeric": ("price",), "drop": ("PRICE", "site")}, [], ["user_id"]),
        ({"categorical": ("site",), "infer_roles": False}, [], ["site"]),
    ],
)
def test_stated_roles_overrule_inferred_ones(table, fit, settings, numeric, categorical):
    encoder = fit(table, **settings)
    assert ([c.name for c in encoder.numeric], [c.name for c in encoder.categorical]) == (
        numeric,
        categorical,
    )
