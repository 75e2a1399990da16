"""The cache of encoded data sets, its stores, and the demo data."""

import logging
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import log_odds, logloss
from autoctr_cli.store.cache import prepare

FILL = """
import logging, pathlib, sys
from autoctr_cli.store.cache import prepare
from autoctr_cli.config.dataset import DatasetSpec
logging.basicConfig(level="INFO", stream=sys.stdout)
print(flush=True)
sys.stdin.read()
print(prepare(DatasetSpec(path=sys.argv[1]), pathlib.Path(sys.argv[2])).folder)
"""


def folders(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def test_the_same_content_under_another_name_is_not_encoded_again(table, save, load, caplog):
    first = load(save(table))
    caplog.clear()
    with caplog.at_level(logging.INFO):
        again = load(save(table, "copy.csv"), name="other", rare_below=5)
    assert again.folder == first.folder
    assert "Encoding" not in caplog.text
    assert "copy.csv" in caplog.text
    assert (
        f"{len(first.rows('train'))} rows, click rate {first.rows('train').clicks.mean():.4g}" in caplog.text
    )


def test_changed_content_is_noticed_at_the_same_size_and_time(table, save, load):
    path = save(table)
    first, stat = load(path), path.stat()
    table[-1][0] = "1" if table[-1][0] == "0" else "0"
    os.utime(save(table, path.name), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load(path).summary.splits != first.summary.splits


def test_each_setting_that_changes_the_arrays_has_its_own_entry(table, save, load):
    path = save(table)
    settings = [
        {},
        {"split_seed": 1},
        {"transform": "log_square"},
        {"drop": ("site",)},
        {"categorical": ("price",)},
        {"max_values": 2},
        {"valid_path": path},
        {"test_path": path},
    ]
    assert len({load(path, **setting).folder for setting in settings}) == len(settings)


def test_processes_that_start_together_encode_once(tmp_path, table, save, load):
    path = save(table + table[1:] * 100)
    command = [sys.executable, "-c", FILL, str(path), str(tmp_path / "cache")]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            for _ in range(3)
        ]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.close()
        outputs = [process.stdout.read().decode() for process in processes]
    (folder,) = folders(tmp_path / "cache")
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert [output.splitlines()[-1] for output in outputs] == [str(folder)] * 3
    assert sum("Encoding" in output for output in outputs) == 1
    assert sum(len(load(path).rows(split)) for split in ("train", "valid", "test")) == 300 * 101


def test_a_bad_row_in_the_last_file_leaves_nothing_in_the_cache(tmp_path, table, save, load):
    with pytest.raises(UserError, match=r"test\.csv, row 302"):
        load(save(table), test_path=save([*table, ["1", "cheap", "1", "a"]], "test.csv"))
    assert folders(tmp_path / "cache") == []


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_an_interrupted_write_leaves_nothing_in_the_cache(monkeypatch, tmp_path, table, save, load, failure):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr("autoctr_cli.store.arrays.save_encoder", fail)
    with pytest.raises(failure):
        load(save(table))
    assert folders(tmp_path / "cache") == []


def test_the_draft_of_a_killed_run_is_replaced(tmp_path, table, save, load):
    store = load(save(table))
    draft = shutil.move(store.folder, store.folder.with_suffix(".partial"))
    (draft / "train.ids").write_bytes(b"torn")
    assert len(load(save(table)).rows("train")) == store.summary.splits["train"].rows
    assert folders(tmp_path / "cache") == [store.folder]


def test_a_damaged_array_says_what_to_delete(table, save, load):
    store = load(save(table))
    (store.folder / "train.ids").write_bytes(b"torn")
    with pytest.raises(UserError, match=f"Delete .*{store.folder.name}"):
        store.rows("train")


def test_a_store_reaches_a_worker_without_its_arrays(table, save, load, arrays):
    store = load(save(table))
    sent = pickle.dumps(store)
    assert len(sent) < 200 + len(str(store.folder))
    np.testing.assert_equal(arrays(pickle.loads(sent)), arrays(store))


def test_a_sample_keeps_the_click_rate_both_classes_and_whole_rows(table, save, load):
    rows, rng = load(save(table)).rows("train"), np.random.default_rng(0)
    half = rows.sample(120, rng)
    quarter = half.sample(60, rng)
    assert len(set(quarter.subset) & set(half.subset)) == len(quarter) == 60
    assert quarter.clicks.mean() == pytest.approx(rows.clicks.mean(), abs=0.02)
    np.testing.assert_equal(quarter.take(np.arange(60)), rows.take(quarter.subset))
    assert set(rows.sample(1, rng).clicks) == {0, 1}


def test_the_demo_is_repeatable_and_has_something_to_learn(tmp_path, arrays):
    store, again = (prepare(DatasetSpec(generate=3000), tmp_path / name) for name in "ab")
    np.testing.assert_equal(arrays(store), arrays(again))
    assert [size.rows for size in store.summary.splits.values()] == [2400, 300, 300]
    train = store.rows("train")
    assert (train.features.bins == 0).any()
    base = logloss(train.clicks, np.full(2400, log_odds(train.clicks.mean())))
    assert 0.5 * base < store.summary.best_logloss["train"] < 0.9 * base
