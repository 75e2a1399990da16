"""What a training row may see, against a loop over the other rows."""

import numpy as np
import pytest

from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.visibility import FOLDS, Visibility, period_horizons

RNG = np.random.default_rng(0)
CODES = RNG.integers(9, size=300)
TIMES = RNG.integers(40, size=300)
AMOUNTS = RNG.random((300, 2))


def rows_of(ids):
    features = Encoded(None, np.empty((len(ids), 0), np.uint8), ids[:, None])
    return Rows(features, np.zeros((len(ids), 1), np.uint8))


@pytest.mark.parametrize("rule", ["rows", "periods", "folds"])
def test_sums_equal_a_loop(rule):
    if rule == "rows":
        visibility = Visibility.earlier_rows(TIMES)
        sees = TIMES[:, None] > TIMES
    elif rule == "periods":
        visibility = Visibility.earlier_periods(TIMES, 5)
        sees = period_horizons(TIMES, 5)(TIMES)[:, None] >= TIMES
    else:
        visibility = Visibility.other_folds(rows_of(CODES))
        sees = visibility.groups[:, None] != visibility.groups
    assert not sees.diagonal().any()
    expected = (sees & (CODES[:, None] == CODES)) @ AMOUNTS
    assert visibility.sums(CODES, AMOUNTS) == pytest.approx(expected)


def test_equal_rows_are_spread_over_the_folds():
    folds = Visibility.other_folds(rows_of(np.zeros(3 * FOLDS, np.int32))).groups
    assert np.bincount(folds).tolist() == [3] * FOLDS


def test_the_order_of_distinct_rows_does_not_decide_their_folds():
    ids = np.arange(200)
    order = RNG.permutation(200)
    folds = Visibility.other_folds(rows_of(ids)).groups
    assert (Visibility.other_folds(rows_of(ids[order])).groups == folds[order]).all()
