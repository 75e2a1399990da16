"""A value scores the same in every form, from `predict`, Python, a bundle, the server and ONNX."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fixtures import typed_log
from fixtures.servers import threaded

import autoctr_cli
from autoctr_cli import UserError, runtime
from autoctr_cli.core.onnx_sessions import open_session

pytestmark = pytest.mark.filterwarnings("ignore:The frame")

COLUMNS = {name: cells[:50] for name, cells in typed_log.plain_columns().items()}
ROWS = pa.table(COLUMNS).to_pylist()
TABLES = {
    "narrow types": lambda: typed_log.narrow_types(COLUMNS),
    "exact types": lambda: typed_log.exact_types(COLUMNS),
    "polars' types": lambda: typed_log.polars_types(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "narrow pandas": lambda: pd.DataFrame(COLUMNS).astype({"price": "float32", "site": "category"}),
    "nullable pandas": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
}
DICTS = {
    "plain": lambda: ROWS,
    "text": lambda: typed_log.as_text(COLUMNS, json.dumps).to_dict("records"),
    "Postgres and Java": lambda: typed_log.as_text(
        COLUMNS, typed_log.postgres_array, typed_log.java_double
    ).to_dict("records"),
    "widened float32, UUIDs and bytes": lambda: typed_log.narrow_types(COLUMNS).to_pylist(),
    "decimals": lambda: typed_log.exact_types(COLUMNS).to_pylist(maps_as_pydicts="strict"),
    "lists of one": lambda: [
        row | {name: [row[name]] for name in ("site", "price", "ad_id")} for row in ROWS
    ],
    "some lists of one": lambda: [
        row | {"site": [row["site"]], "price": [row["price"]]} if number % 2 else row
        for number, row in enumerate(ROWS)
    ],
    "case by row": lambda: [
        {key.upper() if number % 2 else key: cell for key, cell in row.items()}
        for number, row in enumerate(ROWS)
    ],
    "arrays": lambda: [
        row | {name: np.array(row[name]) for name in ("ad_id", "item_id", "vector")} for row in ROWS
    ],
}


@pytest.fixture(scope="module")
def predictor(typed_model):
    return autoctr_cli.load(typed_model)


@pytest.fixture(scope="module")
def expected(predictor):
    scores = predictor.predict(typed_log.as_text(COLUMNS, json.dumps))
    assert len(set(scores)) == len(ROWS)
    return pytest.approx(scores, abs=1e-5)


@pytest.fixture(scope="session")
def bundle_folder(shared, typed_model):
    shared("export", f"model={typed_model}", "format=bundle", "output=typed-bundle")
    return shared.folder / "typed-bundle"


@pytest.fixture(scope="module")
def bundle(bundle_folder):
    return runtime.load(bundle_folder)


def test_files(autoctr, tmp_path, typed_model, expected):
    for name, path in typed_log.write_files(COLUMNS, tmp_path).items():
        autoctr("predict", f"model={typed_model}", f"input={path}", f"output={name}.scores.csv")
        assert pd.read_csv(tmp_path / f"{name}.scores.csv")["probability"].to_numpy() == expected, name


@pytest.mark.parametrize("form", TABLES)
def test_tables(predictor, expected, form):
    assert predictor.predict(TABLES[form]()) == expected
    order, scores = predictor.rank({}, TABLES[form]())
    assert scores[np.argsort(order)] == expected


@pytest.mark.parametrize("form", DICTS)
def test_dicts(predictor, bundle, expected, form):
    rows = DICTS[form]()
    assert predictor.predict(rows) == expected
    assert bundle.predict(rows) == expected
    assert np.concatenate([bundle.predict([row]) for row in rows]) == expected


def test_the_server(bundle_folder, expected):
    with threaded(bundle_folder) as client:
        for form in ("plain", "Postgres and Java", "lists of one", "case by row"):
            assert np.array(client.predict(DICTS[form]())) == expected, form


def test_several_values_where_training_had_one_are_refused(predictor, bundle):
    for model in (predictor, bundle):
        with pytest.raises(UserError, match=r"row 1, column 'site'.*several values"):
            model.predict([ROWS[0], ROWS[1] | {"site": ["tv", "news"]}])


@pytest.mark.parametrize("key", ["itemid", "itemId", "itme_id", "sku"])
@pytest.mark.parametrize("context_has_the_column", [False, True])
def test_a_candidate_with_a_misspelt_key_is_refused(predictor, bundle, key, context_has_the_column):
    context = {name: cell for name, cell in ROWS[0].items() if name != "item_id" or context_has_the_column}
    candidates = [{"item_id": ROWS[1]["item_id"]}, {key: ROWS[2]["item_id"]}]
    for model in (predictor, bundle):
        with pytest.raises(UserError, match=rf"row 1 .*'{key}'"):
            model.rank(context, candidates)


def test_an_unread_key_beside_its_column_changes_nothing(bundle, expected):
    assert bundle.predict([row | {"itemid": "x", "request": 1} for row in ROWS]) == expected


def test_a_misspelt_key_in_a_file_is_refused(autoctr, tmp_path, typed_model):
    misspelt = {key.replace("item_id", "itemid"): cell for key, cell in ROWS[1].items()}
    (tmp_path / "new.jsonl").write_text(f"{json.dumps(ROWS[0])}\n{json.dumps(misspelt)}\n")
    message = autoctr.refusal("predict", f"model={typed_model}", "input=new.jsonl", "output=scores.csv")
    assert re.search(r"row 2 has no column 'item_id'.*'itemid'", " ".join(message.split()))


def test_onnx_raw(autoctr, tmp_path, typed_model, expected):
    autoctr("export", f"model={typed_model}", "format=onnx-raw", "output=raw.onnx")
    session = open_session((tmp_path / "raw.onnx").read_bytes())
    text = typed_log.as_text(COLUMNS, lambda items: "|".join(map(str, items)), typed_log.java_double)
    inputs = {name: text[name].to_numpy(object) for name in text.columns.drop("clicked")}
    inputs["site"] = np.array([f"{site}\0\0" for site in text["site"]], object)
    inputs["vector"] = np.array(COLUMNS["vector"])
    inputs["device.ram"] = text["device.ram"].to_numpy(float)
    for precision in (np.float64, np.float32):
        inputs["price"] = np.array(COLUMNS["price"], precision).astype(np.float64)
        assert session.run(None, inputs)[0] == expected


def test_the_onnx_client_of_the_docs(autoctr, tmp_path, typed_model, expected):
    autoctr("export", f"model={typed_model}", "output=model.onnx")
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    client = {}
    with contextlib.chdir(tmp_path):
        exec(re.search(r"```python\n(.*?)```", page, re.S)[1], client)
    assert client["predict"](DICTS["text"]()) == expected
    assert client["predict"](DICTS["Postgres and Java"]()) == expected

    # A client that knows only the file's own spellings still reads the region NA as a code.
    for field in client["encoder"]["fields"]:
        field.pop("spellings", None)
    assert client["predict"](DICTS["text"]()) == expected
