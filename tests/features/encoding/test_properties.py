"""Seeded properties of the reader and the encoder, against the csv module and plain Python."""

import collections
import contextlib
import csv
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, read_chunks
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.features.encoding.columns import FINE_BINS, NumericColumn
from autoctr_cli.features.encoding.encoder_storage import load_encoder
from autoctr_cli.store.cache import prepare

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
NAMES = ["label", "user id", "préis"]
TEXT = st.text(st.sampled_from("ab1 .,;|\t\"'\né日=-"), max_size=6)
FLOATS = st.floats(-1e25, 1e25)


@contextlib.contextmanager
def saved(rows, encoding="utf-8", **style):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        with path.open("w", newline="", encoding=encoding) as file:
            csv.writer(file, **style).writerows(rows)
        yield path


def chunk_of(texts, **dialect):
    return Chunk("log", np.arange(len(texts)), {"x": pa.array(texts, pa.string())}, Dialect("y", **dialect))


@seeded
@given(
    rows=st.lists(st.tuples(st.sampled_from("01"), TEXT, TEXT), min_size=1, max_size=20),
    delimiter=st.sampled_from(",;|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    lineterminator=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    title=st.sampled_from([[], [["Clicks"]], [["Clicks", "", ""], []]]),
)
def test_what_the_csv_module_writes_is_read_cell_for_cell(rows, title, encoding, **style):
    with saved([*title, NAMES, *rows], encoding, **style) as path:
        (chunk,) = read_chunks(path, Dialect("label", multiline=True), NAMES)
    assert list(zip(*(chunk.columns[name].to_pylist() for name in NAMES), strict=True)) == rows


@seeded
@given(st.lists(st.tuples(st.integers(0, 900), st.binary(max_size=4), st.integers(0, 9)), max_size=4))
def test_a_mangled_file_is_encoded_or_refused_by_name(damage):
    rows = [(n % 2, f"t{n % 3}|t{n % 5}", n / 4, f"2024-03-{1 + n % 20:02d} 1{n % 7}:00") for n in range(90)]
    with saved([["label", "tags", "price", "at"], *rows]) as path:
        content = path.read_bytes()
        for start, inserted, removed in damage:
            content = content[:start] + inserted + content[start + removed :]
        path.write_bytes(content)
        try:
            store = prepare(DatasetSpec(path=str(path)), path.parent / "cache")
        except UserError as error:
            outcome = "log.csv" in str(error)
        else:
            outcome = np.isfinite(store.rows("train").features.dense).all()
    assert outcome


@seeded
@given(st.lists(FLOATS | st.none(), min_size=1, max_size=20), st.sampled_from(".,"))
def test_a_number_reads_back_with_either_decimal_mark(values, mark):
    texts = ["" if value is None else f"{value:.17e}".replace(".", mark) for value in values]
    np.testing.assert_equal(cells.numbers(chunk_of(texts), "x"), np.array(values, float))


@seeded
@given(
    st.lists(st.datetimes(datetime(1975, 1, 1), datetime(2065, 1, 1)), min_size=1, max_size=10),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d/%m/%y %I:%M:%S %p", "%d %B %Y, %H:%M:%S", "%b %d %Y %H:%M:%S"]),
)
def test_a_time_reads_back_from_its_spelling(moments, spelling):
    found = times.seconds(chunk_of([each.strftime(spelling) for each in moments], day_first=True), "x")
    assert found.tolist() == [each.replace(microsecond=0, tzinfo=UTC).timestamp() for each in moments]


@seeded
@given(
    st.lists(
        st.tuples(
            st.text("abcd", max_size=3), st.lists(st.text("xyz", min_size=1, max_size=3), max_size=4), FLOATS
        ),
        min_size=50,
        max_size=70,
    ),
    st.sampled_from(["quantile", "log_square"]),
)
def test_the_encoder_numbers_by_frequency_keeps_order_and_survives_saving(rows, transform):
    lines = [(n % 2, key, "|".join(items), number) for n, (key, items, number) in enumerate(rows)]
    with saved([["label", "key", "items", "number"], *lines]) as path:
        roles = {"categorical": ("key",), "multi_valued": ("items",), "numeric": ("number",)}
        paths = dict.fromkeys(("path", "valid_path", "test_path"), str(path))
        store = prepare(DatasetSpec(**paths, **roles, transform=transform), path.parent / "cache")
        encoder = load_encoder(store.folder)
        (chunk,) = read_chunks(path, encoder.dialect, encoder.columns)
        encoded = encoder.encode(chunk)
        np.testing.assert_equal(tuple(encoded), tuple(store.rows("train").features))

    def numbering(values):
        counts = collections.Counter(filter(None, values))
        known = sorted((v for v in counts if counts[v] > 1), key=lambda v: (-counts[v], v))
        return collections.defaultdict(
            lambda: UNKNOWN, {"": MISSING} | {v: RESERVED + n for n, v in enumerate(known)}
        )

    keys, items = numbering(r[0] for r in rows), numbering(item for r in rows for item in r[1])
    for (key, listed, _), ids in zip(rows, encoded.ids.tolist(), strict=True):
        expected = [keys[key], *sorted(items[item] for item in listed)]
        assert ids == expected + [MISSING] * (len(ids) - len(expected))
    order = np.argsort([r[2] for r in rows], kind="stable")
    assert np.isfinite(encoded.dense).all()
    assert encoded.bins[order, 0].tolist() == sorted(encoded.bins[:, 0].clip(1, FINE_BINS))
    if transform == "quantile":
        assert encoded.dense[order, 0] == pytest.approx(np.sort(encoded.dense[:, 0]))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.floats(-1e30, 1e30) | st.integers(-5, 80).map(float), st.sampled_from(["quantile", "log_square"]))
def test_the_short_way_to_a_number_gives_what_the_long_one_does(value, transform):
    edges = tuple(np.arange(63.0) // 3 * 3)
    column, values = NumericColumn("x", transform, edges, -2.0, 70.0, 0.3, 1.7), np.array([value])
    assert column.encode_value(value) == pytest.approx(
        (column.dense(values)[0], column.bins(values)[0]), abs=1e-12
    )
