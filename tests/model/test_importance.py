"""Permutation importance: against shuffling the log itself, and under an allowance of a made-up clock."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.layout import Layout, NumberColumn
from autoctr_cli.model import importance
from autoctr_cli.model.importance import measure_importance, permutation_importance
from autoctr_cli.store.cache import prepare


def model_of(predict, encoder, members=1):
    member = SimpleNamespace(reads=set(encoder.features), logits=lambda rows, _: predict(rows)[:, None])
    return SimpleNamespace(
        encoder=encoder,
        reads=set(encoder.features),
        members=[member] * members,
        logits=lambda rows, _, count: np.mean([predict(rows) for _ in range(count)], 0)[:, None],
    )


def test_shuffling_a_column_equals_shuffling_it_in_the_log(tmp_path):
    rng, size = np.random.default_rng(0), 500
    table = pd.DataFrame(
        {
            "label": rng.integers(2, size=size),
            "both": rng.integers(9, size=size),
            "tags": ["|".join(rng.choice(list("abcde"), 3)) for _ in range(size)],
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(999, size=size), "h"),
            "w": rng.uniform(0, 3, size),
        }
    )
    roles = {"numeric": ("both",), "categorical": ("both",), "multi_valued": ("tags",), "timestamps": ("at",)}
    table.to_csv(train := tmp_path / "train.csv", index=False)

    def encoded(frame):
        frame.to_csv(valid := tmp_path / "valid.csv", index=False)
        spec = DatasetSpec(path=str(train), valid_path=str(valid), weight="w", **roles)
        return prepare(spec, tmp_path / "cache")

    def predict(rows):
        return np.sin(np.hstack(rows.cells) @ np.arange(1, np.hstack(rows.cells).shape[1] + 1))

    def losses(store):
        p = expit(predict(store.rows("valid").features))
        return -np.log(np.where(table["label"], p, 1 - p)), log_loss(
            table["label"], p, sample_weight=table["w"]
        )

    store, order = encoded(table), stream(1, "importance").permutation(size)
    found = measure_importance(model_of(predict, store.encoder), store.rows("valid"), None, 1, 1)
    for name in ("both", "tags", "at"):
        shuffled = encoded(table.assign(**{name: table[name].to_numpy()[order]}))
        gaps, rise = (after - before for after, before in zip(losses(shuffled), losses(store), strict=True))
        half = 1.96 * np.linalg.norm(table["w"] * (gaps - rise)) / table["w"].sum()
        assert [*vars(found.rises[name]).values()] == pytest.approx(
            [rise, rise - half, rise + half], abs=1e-5
        )


@pytest.fixture
def measure(monkeypatch):
    """The result for four members, and the ticks that it took. A member scores a row in one tick."""
    rng, slopes, clock = np.random.default_rng(0), np.array([1.0] * 8 + [0.1, 0.0]), [0]
    dense = rng.normal(size=(40_000, len(slopes)))
    labels = (rng.random(len(dense)) < expit(dense @ slopes)).astype(np.uint8)
    rows, names = Rows(Encoded(dense, dense, dense[:, :0]), labels[:, None]), [*"abcdefgh", "weak", "idle"]
    layout = Layout.of(NumberColumn(name, name, name) for name in names)
    encoder = SimpleNamespace(features=names, numeric=layout.numbers, layout=layout)
    data = SimpleNamespace(store=SimpleNamespace(rows={"valid": rows}.get))
    monkeypatch.setattr(importance, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def predict(encoded):
        clock[0] += len(encoded.dense)
        return encoded.dense @ slopes

    def measure(ticks):
        clock[0] = 0
        return permutation_importance(model_of(predict, encoder, 4), data, None, ticks, 0), clock[0]

    return measure


def test_less_time_gives_up_members_then_rows_then_the_measure(measure):
    allowances = 2_000_000, 700_000, 400_000, 50_000, 10_000
    found, work = zip(*map(measure, allowances), strict=True)
    assert [each.networks for each in found] == [4, 2, 1, 1, 1]
    assert [each.rows for each in found[:3]] == [40_000] * 3
    assert found[2].rows > found[3].rows > found[4].rows >= 200
    assert all(ticks <= allowance for ticks, allowance in zip(work, allowances, strict=True))
    assert measure(2000)[0] is None


def test_scarce_rows_go_to_the_columns_that_are_in_doubt(measure):
    found, _ = measure(100_000)  # which is 9,000 rows for every column
    strong, weak, idle = (found.rises[name] for name in ("a", "weak", "idle"))
    assert found.rows > 15_000
    assert strong.low > weak.high > weak.low > idle.high == 0


def test_the_model_gets_whole_requests_whose_shared_columns_stay_shared():
    rng = np.random.default_rng(0)
    requests = rng.permutation(np.arange(1, 301).repeat(rng.integers(1, 9, 300)))
    sizes = np.bincount(requests)
    dense = np.column_stack([rng.normal(size=301)[requests], rng.normal(size=len(requests))])
    no_cells = np.zeros((len(dense), 0))
    labels = (rng.random((len(dense), 1)) < expit(dense[:, 1:])).astype(np.uint8)
    is_known = rng.random(len(dense)) < 0.7
    rows = Rows(Encoded(dense, no_cells, no_cells, np.uint64(requests)), labels).select(is_known)

    def predict(encoded):
        by_request = pd.Series(encoded.dense[:, 0]).groupby(encoded.requests)
        assert (by_request.size() == sizes[by_request.size().index]).all()
        assert (by_request.nunique() == 1).all()
        return encoded.dense[:, 1]

    layout = SimpleNamespace(number_groups=["user", "price"], slot_groups=[])
    encoder = SimpleNamespace(features=["user", "price"], numeric=[], layout=layout)
    rises = measure_importance(model_of(predict, encoder), rows, None, 0, 1).rises
    assert rises["user"].high == 0 < rises["price"].low
