"""A log with one row a request reads as the rows that pandas' `explode` makes of it."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import candidates, cells
from autoctr_cli.data.io.reader import column_names, read_chunks
from autoctr_cli.data.schema.candidates import check_list_columns, survey_lists
from autoctr_cli.data.schema.event_time import with_split_decided

CLICKED = {"column": "shown", "clicked": "clicked"}
MARKED = {"column": "shown", "label_after": "-"}
REQUESTS = pd.DataFrame(
    {"user": ["a", "b", "c"], "shown": [[11, 12, 13], [14], [12, 11]], "clicked": [[12, 13], [], [12]]}
)
EXPLODED = {
    "user": list("aaabcc"),
    "item_id": ["11", "12", "13", "14", "12", "11"],
    "click": list("011010"),
    "slot": list("123112"),
}


def dialect_of(form, **keys):
    return parse(DatasetSpec, {"label": "click", "candidates": form, **keys}, "dataset").dialect


def read(path, dialect, columns):
    chunks = list(read_chunks(path, dialect, list(columns)))
    return {
        name: [key for chunk in chunks for key in cells.keys(chunk, name).to_pylist()] for name in columns
    }


def written(tmp_path, text, name="log.tsv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def as_text(spell):
    return lambda path: REQUESTS.assign(
        shown=REQUESTS.shown.map(spell), clicked=REQUESTS.clicked.map(spell)
    ).to_csv(path, index=False)


WRITERS = {
    "spaces": as_text(lambda ids: " ".join(map(str, ids))),
    "bars": as_text(lambda ids: "|".join(map(str, ids))),
    "commas": as_text(lambda ids: ", ".join(map(str, ids))),
    "python": as_text(str),
    "postgres": as_text(lambda ids: "{" + ",".join(map(str, ids)) + "}"),
    "json": lambda path: REQUESTS.to_json(path, orient="records", lines=True),
    "parquet": REQUESTS.to_parquet,
    "float clicks": REQUESTS.assign(clicked=[[12.0, 13.0], None, [12.0]]).to_parquet,
    "two separators": lambda path: REQUESTS.assign(
        shown=["11 12 13", "14", "12 11"], clicked=["12,13", "", "12"]
    ).to_csv(path, index=False),
    "flags": REQUESTS.assign(clicked=[[0, 1, 1], [0], [1, 0]]).to_parquet,
    "truth values": REQUESTS.assign(clicked=[[False, True, True], [False], [True, False]]).to_parquet,
    "capitals": REQUESTS.rename(columns=str.upper).to_parquet,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_spelling_of_the_lists_gives_the_same_rows(tmp_path, writer):
    WRITERS[writer](tmp_path / "log")
    assert read(tmp_path / "log", dialect_of(CLICKED, position="slot"), EXPLODED) == EXPLODED


def test_clicked_ids_of_0_and_1_are_no_flags(tmp_path):
    path = written(tmp_path, "shown\tclicked\n0 1\t0 1\n")
    assert read(path, dialect_of(CLICKED), ["click"]) == {"click": ["1", "1"]}


def test_a_missing_header_is_named_before_the_time_is_looked_for(tmp_path):
    path = written(tmp_path, "".join(f"{day * 7 % 9 + 13}/11/2019\tx-1 y-0\n" for day in range(9)))
    spec = parse(DatasetSpec, {"path": str(path), "candidates": MARKED}, "dataset")
    with pytest.raises(UserError, match=r"dataset.columns if it has no header"):
        with_split_decided(spec)


def test_two_names_for_the_request_are_refused():
    with pytest.raises(UserError, match="Leave out one of them"):
        dialect_of(MARKED | {"request": "page"}, request="slate")


def test_labels_follow_the_last_mark_in_a_file_without_a_header(tmp_path):
    path = written(tmp_path, "7\ta\tx-1-0 y-1\n8\tb\tz--1\n")
    dialect = dialect_of(MARKED, columns=["id", "user", "shown"], request="id", item="news")
    assert column_names(path, dialect, []) == ["id", "user", "news", "click"]
    assert read(path, dialect, ["id", "news", "click"]) == {
        "id": ["7", "7", "8"],
        "news": ["x-1", "y", "z"],
        "click": ["0", "1", "-1"],
    }


def test_lists_to_be_scored_need_no_labels(tmp_path):
    path = written(tmp_path, "user\tshown\na\tx-1 x-b\nb\tx-1-0 y-1\n")
    assert read(path, dialect_of(MARKED), ["item_id"]) == {"item_id": ["x-1", "x-b", "x-1", "y"]}
    with pytest.raises(UserError, match=r"log.tsv, row 2, column 'shown'.* lists 'x-b', which does not end"):
        read(path, dialect_of(MARKED), ["item_id", "click"])


def test_an_error_in_a_repeated_cell_names_the_row_of_the_file(tmp_path):
    path = written(tmp_path, "price\tshown\n1\tx-1 y-0 z-0\ncheap\tx-0 y-1\n")
    [chunk] = read_chunks(path, dialect_of(MARKED), ["price"])
    with pytest.raises(UserError, match=r"log.tsv, row 3, candidate 1, column 'price'"):
        cells.numbers(chunk, "price")


def test_an_empty_list_a_repeat_and_an_unshown_click_have_stated_results(tmp_path):
    path = written(tmp_path, "user\tshown\tclicked\na\t\t\nb\tx y x\tx\nc\tx y\tz\n")
    dialect, notices = survey_lists([path], dialect_of(CLICKED))
    assert read(path, dialect, ["user", "click"]) == {"user": list("bbbcc"), "click": list("10000")}
    assert [notice.split(" of ")[0] for notice in notices] == ["1 rows", "1 candidates", "1 clicked ids"]


def test_a_model_keeps_the_separator_for_lists_of_one(tmp_path):
    dialect, _ = survey_lists(
        [written(tmp_path, "u\tshown\tclicked\na\tred hat|cap\tred hat\n")], dialect_of(CLICKED)
    )
    assert read(written(tmp_path, "u\tshown\na\tred hat\n"), dialect, ["item_id"]) == {"item_id": ["red hat"]}


def test_a_request_without_an_id_gets_one_that_depends_on_neither_its_labels_nor_its_file(tmp_path):
    def ids(text):
        return read(written(tmp_path, text), dialect_of(MARKED), ["request_id"])["request_id"]

    first, equal, other = ids("user\tshown\na\tx-0\na\tx-0\nb\tx-0\n")
    assert len({first, equal, other}) == 3
    assert ids("shown\tuser\nx-1\tb\nx\ta\n") == [other, first]


def test_chunks_stay_small_and_keep_requests_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "_CHUNK_BYTES", 10_000)
    lines = (json.dumps({"id": row, "past": "h" * 990, "shown": ["x-0"] * 4}) for row in range(30))
    path = written(tmp_path, "\n".join(lines), "log.jsonl")
    chunks = list(read_chunks(path, dialect_of(MARKED), ["id", "past"]))
    assert {len(chunk) for chunk in chunks} == {12}
    assert pa.concat_arrays([chunk.columns["id"] for chunk in chunks]).to_pylist() == [
        str(row) for row in range(30) for _ in range(4)
    ]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("shown\tclicks", "no column 'clicked'.*dataset.candidates"),
        ("shown\tclicked\titem_id", "dataset.item=NAME"),
    ],
)
def test_a_training_file_with_other_columns_is_refused(tmp_path, header, message):
    with pytest.raises(UserError, match=message):
        check_list_columns(written(tmp_path, f"{header}\n"), dialect_of(CLICKED))


def test_lists_that_say_nothing_of_clicks_are_refused():
    with pytest.raises(UserError, match="does not say which candidates were clicked"):
        dialect_of({"column": "shown"})
