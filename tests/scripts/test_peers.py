"""The benchmark, on a small generated log in the layout of MovieLens."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from peers.__main__ import main
from peers.description import SPLITS
from peers.frames import read_features
from peers.results import Cell, Folder, Result
from peers.table import markdown
from peers.tools import Runner

FIRST = Cell("movielens", "lightgbm", 1)


def benchmark(root: Path, *changes: str) -> None:
    places = [f"movielens={root / 'log'}", "--out", str(root / "out"), "--peers", str(root / "absent")]
    main([*places, "--seeds", "1", "--minutes", "5", "--cores", "1", "--tools", "lightgbm", *changes])


@pytest.fixture(scope="module")
def first_run(tmp_path_factory: pytest.TempPathFactory) -> Path:
    root, rng = tmp_path_factory.mktemp("benchmark"), np.random.default_rng(0)
    movie, ids = rng.integers(10, size=1000), range(10)
    rating = np.where(rng.random(1000) < np.where(movie % 2, 0.8, 0.2), 4, 3)
    times = 10**9 + 3600 * rng.integers(70, size=1000)
    tables = {
        "ratings": {
            "user_id": rng.integers(10, size=1000),
            "movie_id": movie,
            "rating": rating,
            "timestamp": times,
        },
        "users": {"user_id": ids, "gender": "F", "age": ids, "occupation": 1, "zip": "01234"},
        "movies": {"movie_id": ids, "title": "Title", "genres": ["Drama", "Drama|War"] * 5},
    }
    (root / "log").mkdir()
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(root / "log" / f"{name}.csv", index=False)
    benchmark(root, "--tools", "catboost", "lightgbm")
    return root


@pytest.fixture
def out(first_run: Path, tmp_path: Path) -> Folder:
    """A copy of the first run's folder."""
    (tmp_path / "log").symlink_to(first_run / "log")
    return Folder(shutil.copytree(first_run / "out", tmp_path / "out"))


def test_the_split_is_by_time_and_keeps_a_time_together(out: Folder) -> None:
    train, valid, test = (pd.read_parquet(out.data("movielens") / f"{split}.parquet") for split in SPLITS)
    assert train["timestamp"].max() < valid["timestamp"].min()
    assert valid["timestamp"].max() < test["timestamp"].min()
    assert [len(train), len(valid), len(test)] == pytest.approx([800, 100, 100], abs=25)
    assert not {"rating", "title"} & set(train)


def test_peers_get_the_hour_and_list_items_but_no_time_or_label(out: Folder) -> None:
    train = read_features(out.data("movielens"))[0]
    assert {"timestamp_hour", "timestamp_weekday"} <= set(train)
    assert not {"timestamp", "liked"} & set(train)
    assert set(train["genres_0"] + train["genres_1"]) == {1, 2}


def test_a_missing_peer_shows_and_the_next_one_runs(out: Folder) -> None:
    table, result = (out.path / "table.md").read_text(encoding="utf-8"), out.results()[FIRST]
    assert result.logloss < 0.65
    assert f"| LightGBM | {result.logloss:.4f} |" in table
    assert "| CatBoost | missing |" in table


def test_only_unfinished_cells_that_no_other_invocation_has_are_run(
    out: Folder, monkeypatch: pytest.MonkeyPatch
) -> None:
    seeds = []
    monkeypatch.setattr(Runner, "run", lambda _, cell: seeds.append(cell.seed) or Result("failed"))
    failed, interrupted, taken = (Cell("movielens", "lightgbm", seed) for seed in (2, 3, 4))
    out.save(failed, Result("failed"))
    out.work(interrupted).mkdir()
    with out.lock(taken.name):
        benchmark(out.path.parent, "--seeds", "1", "2", "3", "4")
    assert seeds == [2, 3]


@pytest.mark.parametrize("term", ["MINUTES", "CORES", "movielens"])
def test_changed_terms_are_refused(out: Folder, term: str) -> None:
    (out.path / "terms.json").write_text(json.dumps(out.terms() | {term: 7}), encoding="utf-8")
    with pytest.raises(SystemExit, match=f"has {term}=7"):
        benchmark(out.path.parent)


def test_the_table_averages_finished_seeds_and_counts_the_rest(out: Folder) -> None:
    for seed, (loss, verdict) in enumerate([(0.5, "won"), (0.6, "tied")]):
        out.save(Cell("movielens", "autoctr", seed), Result("finished", "", loss, 0.7, verdict, 0.55, 4.0))
    out.save(Cell("movielens", "autoctr", 2), Result("failed"))
    table = markdown(out)
    assert "| `autoctr` | 0.5500 ± 0.0707, 1 failed |" in table
    assert "| `autoctr`'s verdict | won 1, tied 1, 1 failed |" in table
    assert "| `autoctr` | 4.0 (2), 1 failed |" in table
