"""The rates that trees get for many-valued ids never hold their own row's label."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.config.labels import Label
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.fitting.id_rates import IdRates
from autoctr_cli.learners.fitting.trees import STARTS, TreeLearner
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.view import FeatureView
from autoctr_cli.store.variants import Variants

RNG = np.random.default_rng(0)
IDS, LABELS, ORDER = RNG.integers(2, 42, 600), RNG.integers(2, size=600), RNG.permutation(600)
FIELD = Vocabulary("user", pa.array(map(str, range(40))), np.full(40, 15))


def rates(labels, times=None):
    view = FeatureView(Encoder(Dialect("label"), (Label("label"),), (), (FIELD,)), Recipe())
    return IdRates(
        view,
        Rows(
            Encoded(np.empty((600, 0)), np.empty((600, 0), np.uint8), IDS[:, None]),
            labels[:, None],
            all_times=times,
        ),
        time_ordered=True,
    )


def smoothed(labels):
    rate = LABELS.mean()
    prior = 1 / min(rate, 1 - rate)
    return (labels.sum() + prior * rate) / (len(labels) - labels.sum() + prior * (1 - rate)), len(labels)


def test_they_equal_a_loop():
    found = rates(LABELS)
    assert found.table(0)[7] == pytest.approx(smoothed(LABELS[IDS == 7]))
    ordered = rates(LABELS, times=np.argsort(ORDER)).of_training_rows(0)
    for place, row in enumerate(ORDER):
        earlier = ORDER[:place]
        assert ordered[row] == pytest.approx(smoothed(LABELS[earlier][IDS[earlier] == IDS[row]])[0])


def test_a_rows_label_does_not_move_its_own_rate():
    row = int(np.flatnonzero(LABELS)[0])
    other = int(np.flatnonzero((LABELS == 0) & (IDS[row] != IDS))[0])
    swapped = LABELS.copy()
    swapped[[row, other]] = 0, 1  # which keeps the overall rate
    before, after = rates(LABELS).of_training_rows(0), rates(swapped).of_training_rows(0)
    assert after[row] == pytest.approx(before[row])
    assert not np.allclose(after[IDS[row] == IDS], before[IDS[row] == IDS])


@pytest.mark.parametrize(("refresh", "rated"), [("never", True), ("60s", False)])
def test_a_live_memory_takes_the_place_of_time_ordered_rates(tmp_path, refresh, rated):
    times = pd.date_range("2024-01-01", periods=len(IDS), freq="min")
    pd.DataFrame({"label": LABELS, "user": [f"u{n}" for n in IDS], "at": times}).to_csv(
        tmp_path / "log.csv", index=False
    )
    spec = DatasetSpec(path=str(tmp_path / "log.csv"), time="at", user="user", refresh=refresh)
    data = TrainingData(Variants(spec, FeatureSettings(), tmp_path / "cache").open(refresh), {})
    columns = TreeLearner(STARTS[1]).fit(data, Hardware(), 0, 60).member.core.columns
    assert columns.hidden
    assert bool(columns.rates) == rated
