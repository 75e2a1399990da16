"""Training on what data platforms write."""

import json

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.store import cache

ROWS = 400


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"label": rng.integers(2, size=ROWS), "site": rng.choice(["a", "b"], ROWS)})


@pytest.fixture
def encode(frame, load, tmp_path):
    def encode(cells, name="log.csv", column="x", **settings):
        table = frame.assign(**{column: cells})
        (table.to_csv if name.endswith(".csv") else table.to_parquet)(tmp_path / name, index=False)
        return load(tmp_path / name, **settings)

    return encode


def fields(store, name="x"):
    return {v.reading.kind: set(v.values.to_pylist()) for v in store.encoder.categorical if v.name == name}


def rows(store):
    return sum(split.rows for split in store.summary.splits.values())


@pytest.mark.parametrize("spell", [list, str, json.dumps, "^".join, " ".join, ",".join])
def test_lists_are_found_however_they_are_spelt(encode, spell):
    rng, items = np.random.default_rng(0), [f"t{n}" for n in range(8)]
    cells = [spell(rng.choice(items, rng.integers(1, 4), False).tolist()) for _ in range(ROWS)]
    assert fields(encode(cells, "log.parquet" if spell is list else "log.csv")) == {"list": set(items)}


def test_a_parquet_type_comes_before_the_text(encode):
    assert fields(encode([["a"], ["b"]] * (ROWS // 2), "lists.parquet")) == {"list": {"a", "b"}}
    vectors = np.random.default_rng(0).normal(size=(ROWS, 3))
    store = encode(list(vectors), "vectors.parquet")
    assert (store.encoder.numbers, fields(store)) == ({"x": 3}, {})
    assert [column.high for column in store.encoder.numeric] == pytest.approx(vectors.max(0), abs=0.8)


def test_words_among_amounts_are_missing_or_named(encode):
    def prices(word):
        return [f"{n / 7:.2f}" if n % 20 else word for n in range(ROWS)]

    assert encode(prices("\u2014")).encoder.numbers == {"x": 1}
    assert "'on request' among its numbers" in encode(prices("on request")).summary.notices.warnings[0]


@pytest.mark.parametrize("spelling", ["$-{}", "(${})"])
def test_negatives_with_a_currency_are_refused_like_other_amounts_with_one(encode, spelling):
    prices = [(spelling if n % 2 else "{}").format(f"{n % 90 / 7:.2f}") for n in range(ROWS)]
    with pytest.raises(UserError, match="Write it without units"):
        encode(prices)


def test_na_among_codes_is_not_an_empty_cell(encode):
    assert fields(encode(["NA", "EU", "AS", ""] * (ROWS // 4))) == {"category": {"NA", "EU", "AS"}}
    assert fields(encode(["NA", "news", "mail", ""] * (ROWS // 4))) == {"category": {"news", "mail"}}


@pytest.mark.parametrize(
    ("start", "spell"),
    [("2014", pd.Timestamp.ctime), ("2014", "{:%y%m%d%H}".format), ("1997", pd.Timestamp.timestamp)],
)
def test_other_spellings_of_times_give_the_same_hours(encode, arrays, start, spell):
    moments = pd.date_range(start, periods=ROWS, freq="h")
    found = encode(list(map(spell, moments)), column="timestamp")
    np.testing.assert_equal(arrays(found), arrays(encode(moments, column="timestamp")))


def test_folders_and_later_files_add_columns(frame, load, tmp_path):
    for country, part in (("DE", frame), ("FR", frame.assign(x=["u", "v"] * (ROWS // 2)))):
        (folder := tmp_path / f"log/country={country}").mkdir(parents=True)
        part.to_parquet(folder / "0.parquet")
    store = load(tmp_path / "log")
    assert [fields(store, "country"), fields(store)] == [{"category": {"DE", "FR"}}, {"category": {"u", "v"}}]
    assert "counts as empty" in store.summary.notices.warnings[0]


def test_hives_files_are_read_by_position(table, save, load, arrays):
    path = save(table[1:], "000000_0", "\x01")
    np.testing.assert_equal(arrays(load(path, columns=tuple(table[0]))), arrays(load(save(table))))


def test_a_file_that_is_replaced_meanwhile_leaves_no_cache(table, save, load, monkeypatch, tmp_path):
    encode_log, path = cache.encode_log, save(table, "log.csv")
    with monkeypatch.context() as patch:
        patch.setattr(cache, "encode_log", lambda *given: save(table[:200], "log.csv") and encode_log(*given))
        with pytest.raises(UserError, match="changed while it was being read"):
            load(path)
    assert rows(load(save(table, "log.csv"))) == len(table) - 1


def test_few_clicks_reach_every_split(frame, load, tmp_path):
    frame.assign(label=(frame.index % 50 == 0).astype(int)).to_csv(tmp_path / "log.csv", index=False)
    stores = [load(tmp_path / "log.csv", split_seed=seed) for seed in range(6)]
    assert {store.summary.stratified for store in stores} == {False, True}
    assert all(store.rows(split).labels.any() for store in stores for split in ("valid", "test"))


def test_a_bad_cell_of_a_side_table_names_that_table(encode, save):
    side = save([["site", "size"], ["a", "1"], ["b", "big"]], "sites.csv")
    with pytest.raises(
        UserError, match=r"side table sites, column 'size', as joined to .*log.csv, row \d+: 'big'"
    ):
        encode(1, joins=(Join(str(side), ("site",)),), numeric=("size",))


@pytest.mark.parametrize("has_other_id", [False, True])
def test_a_user_is_suggested_only_if_a_column_could_be_one(autoctr, frame, tmp_path, has_other_id):
    rng = np.random.default_rng(0)
    frame["time"] = pd.date_range("2024", periods=ROWS, freq="h")
    for name in ("item_id", "reader")[: 1 + has_other_id]:
        frame[name] = np.char.add("x", rng.integers(30, size=ROWS).astype(str))
    frame.to_csv(tmp_path / "log.csv", index=False)
    keys = "dataset.path=log.csv", "dataset.label=label", "dataset.time=time", "dataset.item=item_id"
    messages = " ".join(autoctr("inspect", "dataset=file", *keys).err.split())
    assert ("Try " in messages) == ("Try dataset.user=reader, and" in messages) == has_other_id


@pytest.mark.parametrize("key", ["dataset.text=[banner]", "dataset.impressions=shown"])
def test_no_user_is_guessed_among_texts_or_in_an_aggregated_log(autoctr, frame, tmp_path, key):
    frame["time"] = pd.date_range("2024", periods=ROWS, freq="h")
    frame["banner"] = np.char.add("x", np.random.default_rng(0).integers(30, size=ROWS).astype(str))
    frame.assign(shown=5).to_csv(tmp_path / "log.csv", index=False)
    keys = "dataset.path=log.csv", "dataset.label=label", "dataset.time=time", key
    assert "no dataset.user" not in " ".join(autoctr("inspect", "dataset=file", *keys).err.split())
