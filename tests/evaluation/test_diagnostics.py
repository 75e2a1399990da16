"""The calibration curve and the permutation importance, against formulas and naive loops."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import log_loss

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.store.cache import prepare
from autoctr_cli.ensemble.importance import shuffled_rises
from autoctr_cli.evaluation.diagnostics import calibration_curve


def test_a_bin_has_its_weighted_rate_and_a_wilson_interval():
    rng = np.random.default_rng(0)
    logits, weights = np.repeat([-1.0, 1.0], 300), rng.uniform(0, 3, 600)
    labels = (rng.random(600) < expit(logits)).astype(np.uint8)
    low, high = calibration_curve(Rows(None, labels), logits)
    interval = binomtest(int(labels[:300].sum()), 300).proportion_ci(method="wilson")
    assert (low.low, low.high, high.predicted) == pytest.approx((*interval, expit(1)), abs=1e-4)
    weighted, _ = calibration_curve(Rows(None, labels, None, weights), logits)
    assert weighted.observed == pytest.approx(np.average(labels[:300], weights=weights[:300]))
    assert weighted.high - weighted.low > low.high - low.low


def test_shuffling_a_column_equals_shuffling_it_in_the_log(tmp_path):
    rng, size = np.random.default_rng(0), 200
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
        return prepare(
            DatasetSpec(path=str(train), valid_path=str(valid), weight="w", **roles), tmp_path / "cache"
        )

    def predict(rows: Encoded):
        return np.sin(np.hstack(rows) @ np.arange(1, np.hstack(rows).shape[1] + 1))

    def loss(store):
        return log_loss(
            table["label"], expit(predict(store.rows("valid").features)), sample_weight=table["w"]
        )

    store, order = encoded(table), np.random.default_rng(1).permutation(size)
    names = ["both", "tags", "at"]
    rises = shuffled_rises(predict, store.rows("valid"), store.encoder, names, np.random.default_rng(1))
    for name in names:
        expected = loss(encoded(table.assign(**{name: table[name].to_numpy()[order]}))) - loss(store)
        assert rises[name].mean == pytest.approx(expected, abs=1e-5)
        assert rises[name].low < expected < rises[name].high
