"""Row weights reach the networks, the baselines and every score."""

import json

import numpy as np
import pandas as pd
import pytest

import autoctr_cli
from autoctr_cli.core.metrics import score
from autoctr_cli.evaluation.intervals import paired_interval
from autoctr_cli.features.encoding.rows import Rows

DATA = ["dataset=file", "dataset.path=log.csv", "dataset.weight=weight"]


@pytest.fixture
def log(tmp_path):
    """Both sites have half clicks by rows. By weight they have 90% and 10%."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"label": rng.integers(2, size=3000), "site": rng.choice(["a", "b"], 3000)})
    frame["weight"] = np.where((frame.site == "a") == frame.label, 900, 100) * (rng.random(3000) < 0.9)
    frame.to_csv(tmp_path / "log.csv", index=False)
    return frame


def test_a_network_learns_the_weighted_rates(autoctr, log, quick, tmp_path):
    keys = ["architecture=deepfm_small", "trainer=paper", "trainer.batch_size=64", "calibrate=false"]
    autoctr("final-fit", *DATA, *quick, *keys, "ensemble=1", "baselines=none", "out=model")
    model = autoctr_cli.load(tmp_path / "model")
    assert model.columns == ["site"]
    assert model.predict(pd.DataFrame({"site": ["a", "b"]})) == pytest.approx([0.9, 0.1], abs=0.05)


def test_the_baselines_learn_them_too(autoctr, log, quick, tmp_path):
    autoctr("baselines", *DATA, *quick, "models=[logistic,lightgbm]", "out=run")
    found = json.loads((tmp_path / "run/baselines.json").read_text())["baselines"]
    entropy = -(0.9 * np.log(0.9) + 0.1 * np.log(0.1))
    assert [found[name]["test"]["logloss"] for name in ("logistic", "lightgbm")] == pytest.approx(
        [entropy] * 2, abs=0.05
    )


def test_a_whole_weight_counts_as_that_many_rows():
    rng = np.random.default_rng(0)
    labels, logits, weights = (
        rng.integers(2, size=500),
        rng.normal(size=500).round(1),
        rng.integers(4, size=500),
    )
    repeated = labels.repeat(weights), logits.repeat(weights)
    assert vars(score(labels, logits, weights)) == pytest.approx(vars(score(*repeated)))
    gap = paired_interval(Rows(None, labels[:, None], None, weights), logits, 0 * logits).difference
    assert gap.low < gap.mean == pytest.approx(score(*repeated).logloss - np.log(2))
    assert gap.mean < gap.high


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        (lambda f: f.weight.mask(f.index == 5), "row 7, column 'weight'"),
        (lambda f: f.label, "no weight to one class"),
    ],
)
def test_unusable_weights_are_refused(autoctr, log, tmp_path, weights, problem):
    log.assign(weight=weights).to_csv(tmp_path / "log.csv", index=False)
    assert problem in autoctr.refusal("preprocess", *DATA)
