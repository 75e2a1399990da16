"""A bundle says what its model says, whatever the cells' types, the caches hold and other threads do."""

import json
import multiprocessing
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

import autoctr_cli
from autoctr_cli import UserError, runtime
from autoctr_cli.serving.runtime import coder
from autoctr_cli.serving.runtime.storage import read_bundle, write_bundle

pytestmark = pytest.mark.filterwarnings("ignore:The (frame|input|model's memory)")

NOON = datetime(2024, 3, 22, 12, 0, 0, 250)
ODD = {
    "at": [
        *(None, NOON, NOON.astimezone(timezone(timedelta(hours=5))), pd.Timestamp(NOON), date(2024, 3, 23)),
        *(1711111111, 1711111111.5, "1711111111123", 20240323, "23 March 2024, 5:07 pm", "23/03/2024"),
    ],
    "user": [7, 7.0, "7.0", " 8 ", "007", np.int32(9), Decimal(10), True, 59, 10**30, "NULL", float("nan")],
    "item": ["I3", "i1", "new", b"i4", None, "é", "i3 "],
    "zip": [501, 2134.0, "501", "99999", "12"],
    "mobile": [True, 0, 1.0, "no", "TRUE", np.True_, pd.NA],
    "country": ["NA", "de", "N/A", "Pl"],
    "slot": [3, 3.0, "n/a", 2.5, float("-inf")],
    "price": [1, True, 0.1234, np.float32(0.1), "1,5", Decimal("2.50"), 1e300, 10**40, None, "unknown"],
    "tags": [[], ["e", " A", "new", "b"], ("c", None), "['a', 'b']", np.array(["d"]), None],
    "seen": [["i1", "I2", "new"], "i1 i2", None],
    "vector": [[1, 0.5], np.array([0.25, 2]), None],
    "age": [30, "", None, "99.5"],  # from here on, the side tables' columns
    "likes": [["x", "z"]],
    "shop": ["s1", "S2", "s9"],
    "cost": [0.5],
}


@pytest.fixture(scope="session")
def folders(shared, fit_market):
    keys = {"user": "user", "item": "item", "refresh": "1h"}
    model = fit_market("live", "features.memory=true", **keys, keys=["user", "item", ["user", "chain"]])
    assert "autoctr serve" in shared("export", f"model={model}", "format=bundle", "output=bundle").out
    return model, shared.folder / "bundle"


@pytest.fixture(scope="module")
def model(folders):
    return autoctr_cli.load(folders[0])


@pytest.fixture(scope="module")
def bundle(folders):
    return runtime.load(folders[1])


def assert_agree(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("column", ODD)
def test_unseen_missing_and_oddly_typed_cells_are_read_as_the_model_reads_them(
    model, bundle, market_rows, column
):
    rows = [market_rows[0] | {column: cell} for cell in ODD[column]]
    expected = [model.predict(pd.DataFrame([row]))[0] for row in rows]
    assert len({*expected, model.predict(pd.DataFrame(market_rows[:1]))[0]}) > 1
    for _ in range(2):  # read, and then remembered
        assert_agree([bundle.predict([row])[0] for row in rows], expected)
    if column != "price":  # where a date sends all the rows the long way, too
        assert_agree(bundle.predict(rows), expected)


def test_typed_rows_long_ids_and_small_caches_change_nothing(folders, model, market, monkeypatch):
    monkeypatch.setattr(coder, "_INPUT_CAPACITY", 100)
    frame, bundle = (
        pd.read_csv(market / "log.csv", keep_default_na=False, na_values=[""]),
        runtime.load(folders[1]),
    )
    rows, expected = (
        frame.astype({"ad": float}).rename(columns=str.upper).to_dict("records"),
        model.predict(frame),
    )
    assert_agree(bundle.predict(rows), expected)
    assert_agree(np.concatenate([bundle.predict(rows[at : at + 3]) for at in range(0, 90, 3)]), expected[:90])
    assert max(len(cache._entries) for cache in bundle._coder._input_caches) < 25


def test_rank_orders_the_candidates_rows(model, bundle, market_rows):
    context = market_rows[0]
    candidates = [{"item": f"i{n % 15}"} | ({"slot": 4, "cost": 0.9} if n == 3 else {}) for n in range(20)]
    expected = model.predict(pd.DataFrame([context | each for each in candidates]))
    order, probability = bundle.rank(context, candidates, top=7)
    assert_agree(probability, np.sort(expected)[::-1][:7])
    assert_agree(probability, expected[order])
    assert sorted(bundle.rank(context, candidates)[0]) == list(range(20))
    assert [len(each) for each in (*bundle.rank(context, []), bundle.predict([]))] == [0, 0, 0]


def test_observed_rows_count_as_in_the_model_and_bad_ones_not_at_all(folders, market_rows):
    model, bundle = autoctr_cli.load(folders[0]), runtime.load(folders[1])
    before = bundle.predict(market_rows)
    with pytest.raises(UserError, match=r"row 1, column 'at'.*in the future"):
        bundle.observe([market_rows[0], market_rows[1] | {"at": "2124-01-01"}])
    assert bundle.predict(market_rows).tolist() == before.tolist()
    model.observe(pd.DataFrame(market_rows))
    with ThreadPoolExecutor(4) as pool:
        needed = [
            {name: row[name] for name in ("at", "user", "item", "weight", "clicked")} for row in market_rows
        ]
        list(pool.map(lambda row: (bundle.observe([row]), bundle.predict(market_rows[:2])), needed))
    assert_agree(bundle.predict(market_rows), model.predict(pd.DataFrame(market_rows)))
    assert np.abs(bundle.predict(market_rows) - before).max() > 1e-3


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"price": "cheap"}, "row 1, column 'price': 'cheap' is not a number"),
        ({"at": "2024-02-30 10:00:00"}, "row 1, column 'at'.*not a date"),
        ({"age": "old"}, "row 1, column 'age'"),
        ({"vector": [1, 2, 3]}, "row 1, column 'vector'.*2 numbers"),
        ({"item": "\ud800"}, "row 1, column 'item'.*Unicode"),
        ({"item": "x" * 1_000_001}, "row 1, column 'item'.*most for a cell"),
        ({"item": {"id": 1}}, "row 1, column 'item'.*neither text nor a number"),
    ],
)
def test_a_bad_cell_is_named(bundle, market_rows, change, problem):
    with pytest.raises(UserError, match=problem):
        bundle.predict([market_rows[0], market_rows[1] | change])


def test_bad_arguments_are_named(bundle, market_rows):
    row = market_rows[0]
    renamed = {name.replace("price", "prize"): cell for name, cell in row.items()}
    for call, problem in [
        (lambda: bundle.predict([renamed]), "no column 'price', but has the key 'prize'"),
        (lambda: bundle.predict(row), "list of dicts, not a dict"),
        (lambda: bundle.predict(pd.DataFrame([row])), "to_dict"),
        (lambda: bundle.rank([row], [{}]), "context must be a dict"),
        (lambda: bundle.rank(row, [{}], top=-1), "top must be"),
    ]:
        with pytest.raises(UserError, match=problem):
            call()


def test_a_side_cell_that_cannot_be_read_matters_only_to_the_rows_that_join_it(
    folders, market_rows, tmp_path
):
    contents = read_bundle(folders[1])
    users = contents.encoder.joins.tables[0]
    ages = [["old" if key == "7" else "30" for key in users.keys.to_pylist()]]
    object.__setattr__(
        users, "table", users.table.set_column(users.table.column_names.index("age"), "age", ages)
    )
    write_bundle(tmp_path / "bundle", contents)
    bundle, row = runtime.load(tmp_path / "bundle"), market_rows[0] | {"user": 8}
    assert_agree(bundle.predict([row]), runtime.load(folders[1]).predict([row | {"age": 30}]))
    with pytest.raises(UserError, match=r"side table users, column 'age'.*'old'"):
        bundle.predict([row | {"user": 7}])


def test_a_remark_is_made_once(folders, market_rows):
    bundle = runtime.load(folders[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for item in ("I3", "I4"):
            bundle.predict([market_rows[0] | {"item": item, "at": "2024-03-02"}])
    assert sorted(str(each.message)[:18] for each in caught) == ["The input, column ", "The model's memory"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_both_work_in_the_child_of_a_busy_parent(model, bundle, market_rows):
    frame, stop = pd.DataFrame(market_rows * 40), threading.Event()

    def child():
        assert_agree(model.predict(frame), expected)
        assert_agree(bundle.predict(market_rows), expected[: len(market_rows)])
        bundle.observe(market_rows)

    def work():
        while not stop.is_set():
            bundle.observe([market_rows[0] | {"weight": 0, "at": "2024-03-01"}])

    torch.set_num_threads(2)
    expected, process = model.predict(frame), multiprocessing.get_context("fork").Process(target=child)
    (thread := threading.Thread(target=work)).start()
    process.start()
    stop.set()
    thread.join()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_a_damaged_or_newer_bundle_or_a_model_is_refused(folders, tmp_path):
    with pytest.raises(UserError, match=r"not a bundle.*format=bundle"):
        runtime.load(folders[0])
    copy = shutil.copytree(folders[1], tmp_path / "bundle")
    index = json.loads((copy / "bundle.json").read_text())
    assert {*index["files"], "bundle.json"} == {path.name for path in copy.iterdir()}
    for name in index["files"]:
        (copy / name).write_bytes((folders[1] / name).read_bytes() + b" ")
        with pytest.raises(UserError, match=f"{name} is missing, damaged"):
            runtime.load(copy)
        shutil.copy(folders[1] / name, copy)
    (copy / "bundle.json").write_text(json.dumps(index | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        runtime.load(copy)


def test_no_folder_is_written_over(autoctr, folders):
    for output in folders:
        assert "already exists" in autoctr.refusal(
            "export", f"model={folders[0]}", "format=bundle", f"output={output}"
        )
