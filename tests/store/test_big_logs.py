"""Logs of many chunks, and columns of many values."""

import collections
import threading

import numpy as np
import pyarrow as pa
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.data.io import reader
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.features.encoding import counting, scan
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.store.cache import prepare


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("autoctr_cli.data.io.text._BLOCK_BYTES", 200)
    monkeypatch.setattr("autoctr_cli.data.io.text._CHUNK_BLOCKS", 2)
    monkeypatch.setattr(counting, "_BATCH", 50)


def test_threads_and_chunks_change_no_array(request, monkeypatch, tmp_path, table, save, arrays):
    monkeypatch.setattr(scan, "_SAMPLE_ROWS", 40)
    spec = DatasetSpec(path=str(save(table)))
    whole = prepare(spec, tmp_path / "whole")
    request.getfixturevalue("small_chunks")
    cut = prepare(spec, tmp_path / "cut", threads=3)
    np.testing.assert_equal(arrays(cut), arrays(whole))
    assert cut.encoder.numeric == whole.encoder.numeric


@pytest.mark.parametrize("limit", [10_000, 20], ids=["exact", "forgetting"])
def test_values_are_counted_across_chunks(small_chunks, save, load, limit):
    rng = np.random.default_rng(0)
    values = [
        f"v{rng.integers(5)}" if rng.random() < 0.5 else f"rare{rng.integers(3000)}" for _ in range(2000)
    ]
    path = save([["label", "key"], *([str(n % 2), value] for n, value in enumerate(values))])
    store = load(path, valid_path=path, test_path=path, max_values=limit)
    (vocabulary,) = store.encoder.categorical
    counted = dict(zip(vocabulary.values.to_pylist(), vocabulary.counts.tolist(), strict=True))
    exact = {value: count for value, count in collections.Counter(values).items() if count > 1}
    if limit < len(exact):
        assert len(counted) <= limit
        counted, exact = ({f"v{n}": each[f"v{n}"] for n in range(5)} for each in (counted, exact))
    assert counted == exact
    ids = {value: RESERVED + n for n, value in enumerate(vocabulary.values.to_pylist())}
    assert store.rows("train").features.ids[:, 0].tolist() == [ids.get(value, UNKNOWN) for value in values]


def test_a_few_keys_and_many_find_the_same_ids():
    vocabulary = Vocabulary("id", pa.array([f"é{n}" for n in range(5000)]), np.full(5000, 2))
    for copies in (1, 2000):
        found = vocabulary.ids(pa.array(["é4999", "", "new", "é0"] * copies))
        assert found.tolist() == [RESERVED + 4999, MISSING, UNKNOWN, RESERVED] * copies


def test_a_row_longer_than_a_block_is_read_and_no_row_twice(small_chunks, table, save):
    table[200][3] = "x" * 5000
    chunks = list(reader.read_chunks(save(table), Dialect("label"), ["label", "site"]))
    assert [cell for chunk in chunks for cell in chunk.columns["site"].to_pylist()] == [
        r[3] for r in table[1:]
    ]
    assert np.concatenate([chunk.rows for chunk in chunks]).tolist() == list(range(2, 302))


def test_a_threaded_map_keeps_the_order_and_reads_little_ahead():
    read, second_done = [], threading.Event()

    def square(n):
        assert n or second_done.wait(60)
        second_done.set()
        return n * n

    results = ordered_map(square, (read.append(n) or n for n in range(100)), 2)
    assert (next(results), len(read)) == (0, 3)
    assert list(results) == [n * n for n in range(1, 100)]
