"""One table gives one encoding however it was saved, and a bad file is refused with its place."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import reader
from autoctr_cli.data.io.paths import dataset_files

COLUMNS = ("label", "price", "user_id", "site")


def each_cell(table, column, change):
    return [table[0], *([*row[:column], change(row[column]), *row[column + 1 :]] for row in table[1:])]


def decimal_commas(table):
    return each_cell(table, 1, lambda cell: cell.replace(".", ","))


def quoted(table):
    return [[f'"{cell}"' for cell in row] for row in table]


EDITS = {
    "title": lambda t: [["Clicks in March"], [], *t],
    "padded title": lambda t: [["Clicks in March", "", "", ""], [""] * 4, *t],
    "title of two cells": lambda t: [["Exported by", "Sam"], *t],
    "title that is the label's name": lambda t: [["Label", "", "", ""], *t],
    "blank rows": lambda t: [[], *t[:9], [], [""] * 4, [" "], [""] * 2, *t[9:], [""] * 4, []],
    "rows of spaces": lambda t: [*t[:9], [" "] * 4, *t[9:]],
    "case of names": lambda t: [["LABEL", " Price ", "User ID", "Site"], *t[1:]],
    "spaces": lambda t: [[f" {cell} " for cell in row] for row in t],
    "quotes": quoted,
    "unnamed index": lambda t: [[str(i or ""), *row] for i, row in enumerate(t)],
    "trailing separator": lambda t: [[*row, ""] for row in t],
    "label last": lambda t: [[*row[1:], row[0]] for row in t],
    "ids as floats": lambda t: each_cell(t, 2, lambda cell: cell and f"{cell}.0"),
    "spelled missing": lambda t: each_cell(t, 1, lambda cell: cell or "N/A"),
    "yes and no": lambda t: each_cell(t, 0, {"0": "No", "1": "YES"}.get),
    "signed labels": lambda t: each_cell(t, 0, {"0": "-1", "1": "1.0"}.get),
    "quoted decimal commas": lambda t: quoted(decimal_commas(t)),
}


@pytest.fixture
def assert_same(table, save, load, arrays):
    return lambda store: np.testing.assert_equal(arrays(store), arrays(load(save(table))))


@pytest.mark.parametrize("edit", EDITS)
def test_a_spreadsheets_habits_change_nothing(table, save, load, assert_same, edit):
    assert_same(load(save(EDITS[edit](table))))


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("edit", [list, quoted, decimal_commas])
def test_the_separator_is_found(table, save, load, assert_same, separator, edit):
    assert_same(load(save(edit(table), separator=separator)))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_bom_and_other_line_ends_change_nothing(table, save, load, assert_same, header, newline):
    path = save(table[not header :], newline=newline, encoding="utf-8-sig")
    assert_same(load(path, columns=() if header else COLUMNS))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(table, save, load, assert_same, encoding):
    path = save(table, encoding=encoding)
    with pytest.raises(UserError, match=r"dataset\.encoding"):
        load(path)
    assert_same(load(path, encoding=encoding))


def test_gzip_gives_the_arrays_of_plain_text(tmp_path, table, save, load, assert_same):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(save(table).read_bytes()))
    assert_same(load(tmp_path / "log.csv.gz"))


@pytest.mark.parametrize(
    "types",
    [
        {},
        {"label": pa.bool_(), "user_id": pa.float64(), "site": pa.dictionary(pa.int32(), pa.string())},
        {"price": pa.float32(), "user_id": pa.float32()},
        {"price": pa.decimal128(9, 2), "user_id": pa.decimal128(9, 2)},
        dict.fromkeys(COLUMNS, pa.large_string()),
    ],
    ids=["inferred", "pandas", "single precision", "decimals", "text"],
)
def test_parquet_gives_the_arrays_of_plain_text(tmp_path, table, save, load, arrays, types):
    typed = pyarrow.csv.read_csv(save(table), convert_options=pyarrow.csv.ConvertOptions(column_types=types))
    pyarrow.parquet.write_table(typed, tmp_path / "log.parquet", row_group_size=70)
    found, expected = load(tmp_path / "log.parquet"), load(save(table))
    for ours, theirs in zip(arrays(found), arrays(expected), strict=True):
        np.testing.assert_allclose(ours[0], theirs[0], atol=1e-4)
        np.testing.assert_equal(ours[1:], theirs[1:])
    assert [v.values for v in found.encoder.categorical] == [v.values for v in expected.encoder.categorical]


def test_small_chunks_give_the_arrays_of_one_chunk(monkeypatch, table, save, load, assert_same):
    with monkeypatch.context() as patch:
        patch.setattr("autoctr_cli.data.io.text._BLOCK_BYTES", 500)
        store = load(save(table, separator=";"))
    assert_same(store)


@pytest.mark.parametrize("pattern", ["parts", "parts/*.csv"])
def test_parts_in_a_folder_are_one_table(tmp_path, table, save, load, assert_same, pattern):
    save(table[:120], "parts/0.csv")
    save([row[::-1] for row in table[:1] + table[120:]], "parts/1.csv")
    save(table[:1], "parts/2.csv")
    save([], "parts/_SUCCESS")
    assert_same(load(tmp_path / pattern))


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("label", [True, False])
def test_new_rows_need_neither_header_nor_label(table, save, rows, header, label):
    path = save([row[not label :] for row in table[not header : rows + 1]], separator="\t")
    (chunk,) = reader.read_chunks(path, Dialect("label", COLUMNS), ["site", "price"])
    assert chunk.columns["price"].to_pylist() == [row[1] for row in table[1 : rows + 1]]
    assert chunk.columns["site"].to_pylist() == [row[3] for row in table[1 : rows + 1]]


def test_a_headerless_first_row_of_mostly_missing_values_is_kept(save):
    path = save([["", "", "news"], ["1.5", "7", "mail"]], separator="\t")
    (chunk,) = reader.read_chunks(path, Dialect("label", COLUMNS), ["site"])
    assert chunk.columns["site"].to_pylist() == ["news", "mail"]


def test_a_title_above_headerless_rows_is_skipped(table, save, load, assert_same):
    assert_same(load(save([["Clicks in March"], [], *table[1:]]), columns=COLUMNS))


def test_rows_of_empty_cells_can_be_kept_so_that_scores_line_up(save):
    path = save([["a", "b"], ["1", "2"], ["", ""], ["3", "4"]])
    for keep, rows in [(True, [2, 3, 4]), (False, [2, 4])]:
        (chunk,) = reader.read_chunks(path, Dialect("label"), ["a", "b"], keep_blank=keep)
        assert chunk.rows.tolist() == rows


@pytest.mark.parametrize(
    ("separator", "cell", "value"),
    [
        ("\t", '"12 inch', '"12 inch'),
        (",", '"two,\nlines"', "two,\nlines"),
        (",", "0" + "9" * 20, "0" + "9" * 20),
    ],
    ids=["stray quote", "quoted line break", "long id"],
)
def test_an_awkward_cell_arrives_whole(save, separator, cell, value):
    path = save([["a", "b"], ["1", cell], ["2", "7"]], separator=separator)
    (chunk,) = reader.read_chunks(path, Dialect("label"), ["a", "b"])
    assert chunk.columns["b"].to_pylist() == [value, "7"]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (["maybe", "1", "1", "a"], ", column 'label': 'maybe' is not a label"),
        (["", "1", "1", "a"], ", column 'label': an empty cell is not a label"),
        (["1", "cheap", "1", "a"], ", column 'price': 'cheap' is not a number"),
        (["1", '"1,200"', "1", "a"], ", column 'price': '1,200' may have .* a thousands separator"),
        (["1", "1", "1"], ": 3 cells where 4"),
        (["1", "1", "1", "a", "b"], ": 5 cells where 4"),
    ],
)
@pytest.mark.parametrize("block", [500, 1 << 20], ids=["chunks", "whole"])
def test_a_bad_row_is_refused_with_file_row_and_column(monkeypatch, table, save, load, row, problem, block):
    monkeypatch.setattr("autoctr_cli.data.io.text._BLOCK_BYTES", block)
    table[200] = row
    with pytest.raises(UserError, match=rf"bad\.csv, row 202{problem}"):
        load(save([["Title"], *table], "bad.csv"))


@pytest.mark.parametrize(
    ("edit", "settings", "problem"),
    [
        (lambda t: [], {}, r"bad\.csv is empty"),
        (lambda t: t[:1], {}, "0 training rows"),
        (lambda t: t[:30], {}, "at least 50"),
        (lambda t: [row[:1] for row in t], {}, r"bad\.csv has no columns to learn from"),
        (lambda t: [[*row, row[3]] for row in t], {}, r"bad\.csv has 2 columns named 'site'"),
        (lambda t: each_cell(t, 0, lambda _: "0"), {}, r"0 clicks in \d+ rows"),
        (lambda t: [row[:2] for row in t[1:]], {"columns": COLUMNS}, r"bad\.csv has no header and 2 columns"),
        (lambda t: [row[1:] for row in t[1:]], {"columns": COLUMNS}, r"bad\.csv has no column 'label'"),
        (list, {"label": "lable"}, r"bad\.csv has no column 'lable'. Did you mean 'label'.*dataset\.label"),
        (list, {"drop": ("sight",)}, r"bad\.csv has no column 'sight'"),
        (list, {"numeric": ("label",)}, "label 'label' cannot be in"),
        (list, {"valid_path": "nowhere.csv"}, r"dataset\.valid_path: no file at nowhere\.csv"),
        (list, {"encoding": "klingon"}, r"dataset\.encoding"),
        (list, {"separator": "::"}, r"dataset\.separator"),
    ],
)
def test_an_unusable_table_is_refused_with_the_reason(table, save, load, edit, settings, problem):
    with pytest.raises(UserError, match=problem):
        load(save(edit(table), "bad.csv"), **settings)


@pytest.mark.parametrize("name", ["cut.csv.gz", "cut.parquet"])
def test_a_download_that_was_cut_short_is_refused_by_name(tmp_path, table, save, load, name):
    path = tmp_path / name
    if name.endswith("gz"):
        path.write_bytes(gzip.compress(save(table).read_bytes()))
    else:
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(save(table)), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        load(path)


FAR = b"a,b\n" + b"1,some text\n" * 100_000  # past what is read to find the header, and past one block


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        pytest.param(FAR + b"1,\xff\n", " is not utf-8 text", id="bad bytes"),
        pytest.param(FAR + b"1,\xc3\n1,\xa9\n", " is not utf-8 text", id="a character across two cells"),
        pytest.param(FAR + b"1,2,\xff\n", " is not utf-8 text", id="bad bytes in a ragged row"),
        pytest.param(FAR + b'"' + FAR * 3, ", row 100002: a quote opens a cell", id="an unclosed quote"),
    ],
)
def test_damaged_text_is_refused_for_its_first_fault(tmp_path, content, problem):
    (tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(UserError, match=rf"bad\.csv{problem}"):
        list(reader.read_chunks(tmp_path / "bad.csv", Dialect("a"), ["a", "b"]))


def test_a_benchmark_without_its_file_says_where_to_get_it(tmp_path):
    with pytest.raises(UserError, match=r"(?s)Get the archive.*dataset\.path="):
        dataset_files(DatasetSpec(path=str(tmp_path / "train.txt"), source="the archive"))


@pytest.mark.parametrize("spelling", ["${:.2f}", "{:,.2f}", "{:.1f} kg", "{:.0f}%"])
def test_formatted_amounts_are_refused_and_not_taken_for_categories(table, save, load, spelling):
    for number, row in enumerate(table[1:]):
        row[1] = spelling.format(1000 + 7.5 * number)
    with pytest.raises(UserError, match=r"row \d+, column 'price'.*without units or thousands separators"):
        load(save(table, separator=";"))


def test_held_out_files_inside_the_training_folder_are_not_trained_on(table, save, load, caplog):
    save(table[:201], "log/train.csv")
    valid, test = (
        save([table[0], *table[201:251]], "log/valid.csv"),
        save([table[0], *table[251:]], "log/test.csv"),
    )
    splits = load(valid.parent, valid_path=valid, test_path=test).summary.splits
    assert [size.rows for size in splits.values()] == [200, 50, 50]
    assert "too optimistic" not in caplog.text
    load(valid.with_name("train.csv"), valid_path=valid, test_path=valid)
    assert "too optimistic" in caplog.text


def test_the_index_that_pandas_stores_in_parquet_is_no_feature(table, load, tmp_path):
    frame = pd.DataFrame(table[1:], columns=table[0]).sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "log.parquet")
    assert sorted(load(tmp_path / "log.parquet").encoder.columns) == sorted(table[0][1:])


def test_a_quoted_cell_far_down_a_tsv_is_the_same_value(table, save, load, arrays):
    clean = arrays(load(save(table, separator="\t")))
    for row in table[100:]:
        row[3] = f'"{row[3]}"'
    np.testing.assert_equal(arrays(load(save(table, separator="\t"))), clean)


def test_three_labels_are_refused(table, save, load):
    for row in table[10:20]:
        row[0] = "-1"
    with pytest.raises(UserError, match="third label"):
        load(save(table))


def test_a_cell_that_equals_a_column_name_is_no_header(table, save, load):
    table[5][3] = "site"
    splits = load(save(table[1:]), columns=tuple(table[0])).summary.splits
    assert sum(size.rows for size in splits.values()) == 300
