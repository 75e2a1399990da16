"""Seeded tables read back the same from every form, and damage never loses a row without a word."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import kernels, text
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.io.reader import read_files

NAMES = ["n", "left", "right"]
PLAIN = ["", "a", "007", "é", "7300010864197541858", "two words", "x" * 40]
AWKWARD = [*PLAIN, 'a "b"', '15" tv', "a,b", "a;b|c", "two\nlines", "'", '"']


def draw(seed, cells, rows=80):
    picks = np.random.default_rng(seed).integers(len(cells), size=(rows, 2))
    return [[str(n), cells[left], cells[right]] for n, (left, right) in enumerate(picks)]


def delimited(rows, **options):
    csv.writer(out := io.StringIO(), **{"lineterminator": "\n"} | options).writerows([NAMES, *rows])
    return out.getvalue().encode()


def arrow(rows):
    return pa.table(list(map(pa.array, zip(*rows, strict=True))), NAMES)


def parquet(rows):
    pyarrow.parquet.write_table(arrow(rows), out := io.BytesIO(), 25, write_page_checksum=True)
    return out.getvalue()


def zipped(rows):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("log.csv"), delimited(rows), zipfile.ZIP_DEFLATED)
    return out.getvalue()


def spark(rows):
    quoted = (['"' + cell.replace('"', '\\"') + '"' for cell in row] for row in [NAMES, *rows])
    return "".join(",".join(row) + "\n" for row in quoted).encode()


FORMS = {
    "a.csv": delimited,
    "excel.csv": lambda rows: b"\xef\xbb\xbf" + delimited(rows, delimiter=";", lineterminator="\r\n"),
    "quoted.tsv": lambda rows: delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "spark.csv": spark,
    "a.CSV.GZ": lambda rows: gzip.compress(delimited(rows), mtime=0),
    "a.csv.bz2": lambda rows: bz2.compress(delimited(rows)),
    "a.csv.xz": lambda rows: lzma.compress(delimited(rows)),
    "a.csv.zst": lambda rows: pa.compress(delimited(rows), "zstd", asbytes=True),
    "a.csv.zip": zipped,
    "a.jsonl": lambda rows: "\n".join(json.dumps(dict(zip(NAMES, r, strict=True))) for r in rows).encode(),
    "a.parquet": parquet,
}


def read(path, names=NAMES):
    chunks = read_files(find_files(str(path), "input"), DatasetSpec().dialect, names)
    columns = ((each.to_pylist() for each in chunk.columns.values()) for chunk in chunks)
    return [list(row) for each in columns for row in zip(*each, strict=True)]


def attempt(path, names=NAMES):
    """The rows, or the message of the refusal."""
    try:
        return read(path, names)
    except UserError as error:
        return str(error)


@pytest.fixture
def put(tmp_path):
    def put(content, name="a.csv"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return put


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 300)


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_back_the_same(put, form):
    for seed in range(5):
        rows = draw(seed, AWKWARD)
        assert read(put(FORMS[form](rows), form)) == rows


def test_so_does_a_folder_of_parts_and_a_partitioned_one(tmp_path, put):
    rows = draw(0, AWKWARD, 72)
    for part in range(12):
        put(list(FORMS.values())[-(part % 2)](rows[6 * part :][:6]), f"part.{part}")
    for name, content in (("part.12", b""), ("_SUCCESS", b""), (".part.0.crc", b"crc")):
        put(content, name)
    assert read(tmp_path) == rows
    rows = draw(0, ["a", "007", "a/b", "é =1"])
    options = {"format": "parquet", "partitioning": ["left"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(arrow(rows), tmp_path / "table", **options)
    assert sorted(read(tmp_path / "table")) == sorted(rows)


@pytest.mark.parametrize("form", ["a.CSV.GZ", "a.csv.bz2", "a.csv.xz", "a.csv.zip", "a.parquet"])
def test_a_cut_or_altered_binary_file_is_refused_or_right(put, form):
    rows, rng = draw(0, AWKWARD), np.random.default_rng(0)
    whole = FORMS[form](rows)
    for at in rng.integers(1, len(whole), 25):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            found = attempt(put(damaged, form))
            assert form in found if isinstance(found, str) else found == rows


@pytest.mark.parametrize("form", ["a.csv", "excel.csv", "a.jsonl"])
def test_stray_characters_are_refused_or_lose_no_row(put, form):
    rows, rng = draw(1, PLAIN, 30), np.random.default_rng(1)
    whole = FORMS[form](rows)
    for _ in range(80):
        damaged = bytearray(whole)
        for at in rng.integers(20, len(whole), rng.integers(1, 3)):
            damaged.insert(at, rng.choice(list(b'"""",;\n\r\xff')))
        found = attempt(put(damaged, form))
        assert form in found if isinstance(found, str) else len(found) == len(rows)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["1,a,b", "", "", '2,"a,b', "3,a,b"], "row 5: a quote opens a cell, and none closes it"),
        (['1,"a,b', "2,a,b", '3,a",b'], "row 2: a quote opens a cell that ends in row 4"),
        (['1,"a', 'b",c', "", "2,a"], "row 5: 2 cells where 3"),
    ],
)
def test_a_refusal_counts_the_files_own_lines(put, lines, problem):
    with pytest.raises(UserError, match=problem):
        read(put("\n".join(["n,left,right", *lines]).encode()))


def test_a_header_may_break_a_name_across_lines(put):
    assert read(put(b'n,"unit\nprice"\n1,2\n'), ["n", "unit price"]) == [["1", "2"]]


@pytest.mark.parametrize("depth", [900, 100_000])
@pytest.mark.parametrize("brackets", ["[]", ('{"a":', "}")])
def test_deeply_nested_json_is_read_or_refused_by_its_row(put, depth, brackets):
    path = put(f'{{"n":1}}\n{{"n":2,"a":{brackets[0] * depth}1{brackets[1] * depth}}}'.encode(), "a.jsonl")
    found = attempt(path, ["n"])
    assert found == [["1"], ["2"]] or "row 2" in found


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
def test_any_line_ending_will_do_and_the_last_may_be_missing(put, ending):
    rows = draw(2, PLAIN) + draw(2, AWKWARD[:-3], 10)
    assert read(put(delimited(rows, lineterminator=ending))) == rows
    assert read(put(delimited(rows, lineterminator=ending).rstrip()), NAMES[::-2]) == [r[::-2] for r in rows]


def test_the_kernels_number_texts_as_arrow_does():
    draws = np.random.default_rng(0).integers(3, size=(12_000, 12)).tolist()
    texts = pa.array(
        ["".join(("a", "\0", "b" * 7)[n] for n in row[2 : 2 + 4 * row[0] + row[1]]) for row in draws]
    )
    for part in (texts, texts[5:900], pa.array(["", ""])):
        assert kernels.dictionary_encode(part).equals(pc.dictionary_encode(part))
