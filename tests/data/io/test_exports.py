"""Only the rows that count are read from a lake table, a Spark job's folder, an export or a report."""

import json
import struct
import sys
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import text
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.io.reader import read_files
from autoctr_cli.store.snapshot import Snapshot


def read(pattern, column="n", **dialect):
    chunks = read_files(find_files(str(pattern), "dataset.path"), Dialect("n", **dialect), ["n", column])
    return [cell for chunk in chunks for cell in chunk.columns[column].to_pylist()]


def part(path, *numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.table({"n": numbers}), path)


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "my table"


def commit(table, *actions):
    version = len(list(table.glob("_delta_log/*.json")))
    (table / f"_delta_log/{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def first_add(table):
    lines = (table / f"_delta_log/{0:020d}.json").read_text().splitlines()
    return next(action["add"] for action in map(json.loads, lines) if "add" in action)


@pytest.mark.parametrize("suffix", ["", "**/*.parquet"])
def test_a_delta_table_gives_its_latest_version(deltalake, lake, suffix):
    deltalake.write_deltalake(lake, pa.table({"n": [1, 2]}))
    deltalake.write_deltalake(lake, pa.table({"n": [3, 4, 5]}), mode="overwrite")
    deltalake.DeltaTable(lake).create_checkpoint()
    (lake / f"_delta_log/{0:020d}.json").unlink()
    part(lake / "part-uncommitted.parquet", 9)
    assert read(lake / suffix) == [3, 4, 5]
    deltalake.DeltaTable(lake).delete("n = 4")
    assert read(lake / suffix) == [3, 5]


def test_partition_values_come_from_the_log(deltalake, lake):
    rows = pa.table({"n": [1, 2, 3], "_site": ["a/b %", "c", None]})
    deltalake.write_deltalake(lake, rows, partition_by=["_site"])
    assert dict(zip(read(lake), read(lake, "_site"), strict=True)) == {1: "a/b %", 2: "c", 3: ""}
    assert read(lake / "_site=c") == [2]
    part(lake / "Xy/moved.parquet", 4)  # as with delta.randomizeFilePrefixes
    add = first_add(lake) | {"path": "Xy/moved.parquet", "partitionValues": {"_site": "d"}}
    commit(lake, {"add": add})
    assert dict(zip(read(lake), read(lake, "_site"), strict=True))[4] == "d"


def delete_by_vector(table, positions):
    """Commit a deletion vector, written as the protocol and the format of roaring bitmaps describe."""
    bitmap = struct.pack(f"<IIHHI{len(positions)}H", 12346, 1, 0, len(positions) - 1, 16, *positions)
    content = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    path = table / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    path.write_bytes(struct.pack(">BI", 1, len(content)) + content + struct.pack(">I", zlib.crc32(content)))
    vector = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": len(content),
        "cardinality": len(positions),
    }
    add = first_add(table)
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(table, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def test_rows_in_a_deletion_vector_are_left_out_and_change_the_fingerprint(deltalake, lake):
    rows = pa.table({"n": range(70_000)})
    deltalake.write_deltalake(lake, rows, configuration={"delta.enableDeletionVectors": "true"})
    spec = DatasetSpec(path=str(lake), label="n")
    deltalake.DeltaTable(lake).alter.set_table_properties({"delta.enableDeletionVectors": "false"})
    before = Snapshot(spec).digests
    delete_by_vector(lake, [0, 2, 65_535])
    assert read(lake) == [n for n in range(70_000) if n not in (0, 2, 65_535)]
    assert Snapshot(spec).digests != before


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_have_the_tables_names(deltalake, lake, mode):
    rows = pa.table({"n": [1], "site": ["a"], "user": [{"age": 30}]})
    deltalake.write_deltalake(
        lake, rows, partition_by=["site"], configuration={"delta.columnMapping.mode": mode}
    )
    assert [read(lake, column) for column in ("n", "site", "user.age")] == [[1], ["a"], [30]]


@pytest.mark.parametrize("fault", ["missing file", "damaged log", "unknown feature", "outside"])
def test_a_delta_table_that_cannot_be_read_whole_is_refused(deltalake, lake, fault):
    deltalake.write_deltalake(lake, pa.table({"n": [1]}))
    if fault == "missing file":
        commit(lake, {"add": first_add(lake) | {"path": "gone.parquet"}})
    elif fault == "outside":
        part(lake.parent / "other.parquet", 2)
        commit(lake, {"add": first_add(lake) | {"path": "../other.parquet"}})
    elif fault == "damaged log":
        (lake / f"_delta_log/{1:020d}.json").write_text('{"add": {"pa')
    else:
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        commit(lake, {"protocol": versions | {"readerFeatures": ["new"], "writerFeatures": ["new"]}})
    with pytest.raises(UserError, match="is a Delta table that cannot be read"):
        read(lake)


def test_delta_without_its_extra_names_the_package(lake, monkeypatch):
    part(lake / "0.parquet", 1)
    (lake / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UserError, match='pip install "deltalake'):
        read(lake)


@pytest.mark.parametrize("pattern", ["", "data", "data/0101", "data/**/*.parquet"])
def test_no_part_of_an_iceberg_table_is_read(lake, pattern):
    part(lake / "data/0101/1100/day=1/0.parquet", 1)
    (lake / "metadata").mkdir()
    (lake / f"metadata/00001-{uuid.UUID(int=0)}.metadata.json").write_text("{}")
    with pytest.raises(UserError, match="an Iceberg table"):
        read(lake / pattern)


@pytest.mark.parametrize("pattern", ["", "**/*", "**/*.parquet"])
def test_sparks_temporary_files_are_no_rows(lake, pattern):
    part(lake / "part-0.parquet", 1)
    part(lake / "_temporary/0/task_1/part-1.parquet", 2)
    part(lake / ".spark-staging-1/part-2.parquet", 3)
    part(lake / "part-3.parquet._COPYING_", 4)
    (lake / "_SUCCESS").write_text("{}")
    assert read(lake / pattern) == [1]


def test_databricks_markers_say_which_parts_count(lake):
    names = [f"part-{n}-tid-{transaction}-a.parquet" for n, transaction in enumerate([1, 2, 2, 3, 4])]
    for n, name in enumerate(names):
        part(lake / name, n)
    for transaction in (1, 2, 3):  # 2 replaces 1 and has a failed attempt, 3 is unfinished, 4 is vacuumed
        (lake / f"_started_{transaction}").touch()
    (lake / "_committed_1").write_text(json.dumps({"added": names[:1], "removed": []}))
    (lake / "_committed_2").write_text(json.dumps({"added": names[1:2], "removed": names[:1]}))
    assert read(lake) == read(lake / "*.parquet") == [1, 4]
    (lake / "_committed_3").write_text("[")
    with pytest.raises(UserError, match="_committed_3 is damaged"):
        read(lake)


def test_a_streams_log_says_which_parts_count(lake):
    for n in range(4):
        part(lake / f"day=1/part-{n}.parquet", n)
    (lake / "_spark_metadata").mkdir()
    with pytest.raises(UserError, match="finished commit"):
        read(lake)
    for batch, numbers in {"9.compact": [0, 1], "10": [3]}.items():
        entries = ({"path": f"file:///old/day=1/part-{n}.parquet", "action": "add"} for n in numbers)
        (lake / "_spark_metadata" / batch).write_text("\n".join(["v1", *map(json.dumps, entries)]))
    assert read(lake) == read(lake / "day=1") == [0, 1, 3]


@pytest.mark.parametrize("name", ["manifest", "clicks_manifest", "schema.json", "load.sql", "README.md"])
def test_a_sidecar_is_named_and_not_read(lake, name, caplog):
    part(lake / "0000_part_00.parquet", 1)
    (lake / name).write_text('{"entries": []}')
    with caplog.at_level("INFO", "autoctr_cli"):
        assert read(lake) == [1]
    assert name in caplog.text


def report(tmp_path, *last_rows, encoding="utf-8"):
    lines = ["Campaign report", "campaign\tn\tcost", "Total - France\t1\t", "b\t2\t1.50", "c\t0\t2.00"]
    (tmp_path / "report.csv").write_text("\r\n".join([*lines, *last_rows, ""]), encoding)
    return tmp_path / "report.csv"


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
@pytest.mark.parametrize(
    "totals",
    [
        ["Total: Account\t3\t --"],
        ["Total\t3\t3.50", "\t\t"],
        ["", "Total: Search\t2", "Grand total\t3\t3.50"],
    ],
)
def test_a_reports_totals_are_no_rows(tmp_path, totals, block_bytes, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    assert read(report(tmp_path, *totals)) == ["1", "2", "0"]


@pytest.mark.parametrize("row", ["Total\t1\t0.70", "Total - France\t1\t"])
def test_an_advertiser_named_total_keeps_its_last_row(tmp_path, row):
    assert read(report(tmp_path, row)) == ["1", "2", "0", "1"]


def test_an_unknown_encoding_is_asked_for_and_not_guessed(tmp_path):
    path = report(tmp_path, "Total: Account\t3\t --", encoding="utf-16")
    with pytest.raises(UserError, match=r"with dataset\.encoding=NAME\.$"):
        read(path)
    assert read(path, encoding="utf-16") == ["1", "2", "0"]
