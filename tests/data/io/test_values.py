"""A log is encoded alike whatever types its file gave it, and odd values have one canonical form."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.data.io.misspelling import Misspellings
from autoctr_cli.data.io.reader import column_names, read_chunks

DIALECT = Dialect("label")


def keys(column):
    return cells.keys(as_chunk({"x": column}, len(column), DIALECT), "x").to_pylist()


@pytest.mark.parametrize("form", ["postgres.csv", "nested.jsonl", "narrow.parquet", "exact.parquet"])
def test_every_form_of_a_log_trains_on_the_same_arrays(typed_files, load, arrays, form):
    plain = load(typed_files["plain.csv"], label="clicked")
    other = load(typed_files[form], label="clicked")
    vocabularies = {field.name: set(field.values.to_pylist()) for field in other.encoder.categorical}
    assert vocabularies["tags"] == {"a", "b c", "d", "e"}
    assert vocabularies["ad_id"] == {"20000012", "20000100", "30000000", "7"}
    assert other.encoder.numbers == {"price": 1, "vector": 2, "device.ram": 1}
    for ours, theirs in zip(arrays(other), arrays(plain), strict=True):
        for part, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(part, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("cell", "key"),
    [
        ("2.0000012E7", "20000012"),
        ("3.0E7", "30000000"),
        ("2.0000012e+07", "20000012"),
        ("1.23457E+11", "1.23457E+11"),  # a spreadsheet has rounded it
        ("7.3000108641975419E18", "7.3000108641975419E18"),  # a double has
        ("12e00003", "12e00003"),  # a hexadecimal id
        ("1.25E1", "1.25E1"),
        ("u1\0\0", "u1"),
        (b"\xff\x00\x10", "ff0010"),
        (np.float32(9.99), "9.99"),
        (np.array(7), "7"),
        (2**70, str(2**70)),
    ],
)
def test_a_value_has_the_same_key_alone_and_among_other_types(cell, key):
    assert keys([cell]) == [key]
    assert keys([cell, "text", 1.5]) == [key, "text", "1.5"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_list_of_records_is_left_out_by_name(tmp_path, load, suffix):
    rows = [
        {"label": n % 2, "site": f"s{n % 3}", "params": [{"key": "slot", "value": n % 5}] * (n % 4)}
        for n in range(200)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
    store = load(tmp_path / f"log.{suffix}")
    assert store.encoder.features == ["site"]
    assert "lists of records" in store.summary.notices.dropped["params"]


def test_lists_among_single_values_make_a_column_of_lists(tmp_path, load):
    rows = [{"label": n % 2, "genre": ["a", ["a", "b"], "c"][n % 3]} for n in range(200)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (field,) = load(tmp_path / "log.jsonl").encoder.categorical
    assert (field.reading.kind, sorted(field.values.to_pylist())) == ("list", ["a", "b", "c"])


def test_a_guid_in_braces_is_no_list(save, load):
    guids = [f"{{0000000{n}-AAAA-BBBB-CCCC-DDDDDDDDDDDD}}" for n in range(4)]
    path = save([["label", "device"], *([str(n % 3 % 2), guids[n % 4]] for n in range(200))])
    (field,) = load(path).encoder.categorical
    assert (field.reading.kind, sorted(field.values.to_pylist())) == ("category", guids)


def test_the_keys_of_a_map_are_columns_and_a_missing_record_has_missing_leaves(tmp_path):
    properties = pa.array([[("a", 1)], None, [("b", 2), ("a", 3)]], pa.map_(pa.string(), pa.int8()))
    users = pa.array([{"home": {"city": "Oslo"}}, None, {"home": None}])
    pyarrow.parquet.write_table(pa.table({"p": properties, "user": users}), path := tmp_path / "a.parquet")
    names = column_names(path, DIALECT, ())
    (chunk,) = read_chunks(path, DIALECT, names, keep_blank=True)
    read = {name: column.to_pylist() for name, column in chunk.columns.items()}
    assert read == {"p.a": [1, None, 3], "p.b": [None, None, 2], "user.home.city": ["Oslo", None, None]}


def test_json_keys_that_differ_in_case_by_row_are_one_column(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"user_id": "a"}\n{"USER_ID": "b"}\n')
    (chunk,) = read_chunks(path, DIALECT, ["user_id"])
    assert chunk.columns["user_id"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize("key", ["itemid", "itemId", "item", "itme_id", "item_ids", "iten_id"])
def test_a_slip_of_the_keyboard_is_taken_for_its_column(key):
    assert Misspellings(["item_id", "user_id"]).columns_like(key) == ["item_id"]


@pytest.mark.parametrize("key", ["item_id2", "user_ip", "request_id", "height", "", "_"])
def test_another_name_is_not(key):
    assert Misspellings(["item_id", "user_id", "weight"], optional=["weight"]).columns_like(key) == []


@pytest.mark.parametrize("negative", ["({})", "{}-", "\u2212{}"])
def test_the_negative_amounts_of_reports_are_numbers(save, load, arrays, negative):
    amounts = np.random.default_rng(0).normal(size=200).round(2)

    def log(form):
        written = [(form if amount < 0 else "{}").format(abs(amount)) for amount in amounts]
        return save([["label", "change"], *([str(n % 2), cell] for n, cell in enumerate(written))])

    np.testing.assert_equal(arrays(load(log(negative))), arrays(load(log("-{}"))))


@pytest.mark.parametrize(
    ("content", "problem"),
    [('// exported today\n{"a": 1, "b": 2}\n', "row 1: this is not a JSON object"), ("", "is empty")],
)
def test_json_lines_that_start_with_no_object_are_refused_by_the_cause(tmp_path, content, problem):
    (path := tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(UserError, match=problem):
        column_names(path, DIALECT, ())
