"""Permutation importance under a time allowance."""

import numpy as np
import pytest

from autoctr_cli.ensemble.importance import permutation_importance
from autoctr_cli.ensemble.model import Model
from autoctr_cli.members.network import NetworkMember
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.training.data import TrainingData


@pytest.fixture
def measure(model, searched, monkeypatch):
    """The result for a model of four networks, and how many rows they scored for it."""
    loaded, scored, logits = Model.load(model), [], NetworkMember.logits
    four = Model(loaded.encoder, [loaded.members[0].dump()] * 4, {}, loaded.calibration)
    data = TrainingData(StoredSearch.read(searched).store(), four.types)
    monkeypatch.setattr(
        NetworkMember, "logits", lambda *args: scored.append(len(args[1].ids)) or logits(*args)
    )

    def measure(seconds):
        scored.clear()
        return permutation_importance(four, data, Hardware(), seconds, 0), sum(scored)

    return measure


def test_less_time_gives_up_networks_then_rows_then_the_measure(measure):
    found, work = zip(*map(measure, np.geomspace(10, 1e-3, 80)), strict=True)
    sizes = [(each.networks, each.rows) for each in found if each]
    assert (sizes[0], found[-1], work[-1]) == ((4, 400), None, 0)
    assert {networks for networks, _ in sizes} == {1, 2, 3, 4}
    assert {networks for networks, rows in sizes if rows < 400} == {1}
    assert min(rows for _, rows in sizes) >= 200
    assert list(work) == sorted(work, reverse=True)
    # One pass as the rows are, and one for each of the three columns.
    assert list(work[: len(sizes)]) == [4 * networks * rows for networks, rows in sizes]
