"""The ledger, against a dict that keeps each impression's greatest counts."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.features.identity import ledger as ledger_module
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.identity.storage import load_ledger, save_ledger

HOUR = 3600


def empty(time="at", horizon=1000, indistinct=()):
    anchor = ("user",) if time else ("user", "price")
    scheme = IdentityScheme(
        anchor, (), time, False, ("click",), ("user", "price"), {"price": 1}, (), {}, horizon, indistinct
    )
    return Ledger.empty(scheme, labels=1)


def admit(ledger, **columns):
    """Return the ledger, and how many rows and clicks the columns add to it."""
    frame = pd.DataFrame(columns)
    chunk = read_frame(frame, Dialect("click"), list(frame))
    impressions = Impressions.of(ledger.scheme, chunk).as_one_input()
    ledger, gains = ledger.admit(Entries.of(impressions, frame[["click"]].to_numpy(), np.ones(len(frame))))
    return ledger, (gains.shown.sum(), gains.clicks.sum())


@pytest.mark.parametrize("seed", range(3))
def test_the_greatest_count_of_any_input_stands(seed, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_RECENT_ROWS", 10)
    rng, ledger = np.random.default_rng(seed), empty()
    shown, clicked, total = Counter(), Counter(), np.zeros(2)
    for _ in range(30):
        at, user, click = rng.integers([[5], [6], [2]], size=(3, rng.integers(1, 25)))
        ledger, added = admit(ledger, at=at, user=user, click=click)
        total += added
        shown |= Counter(zip(at, user, strict=True))
        clicked |= Counter(zip(at[click == 1], user[click == 1], strict=True))
        assert tuple(total) == (shown.total(), clicked.total())


def test_a_row_is_the_same_in_another_form_or_with_other_columns():
    ledger, _ = admit(empty(), at=[1, 2], user=[7, 8], price=[9.99, 3.0], click=[0, 0])
    assert admit(ledger, at=["1", "2"], user=["7", "8"], price=["9.99", "3"], click=[0, 1])[1] == (0, 1)
    assert admit(ledger, at=[1], user=[7], price=np.float32([9.99]), click=[0])[1] == (0, 0)
    assert admit(ledger, at=[1, 3], user=[7, 7], device=["tv", "tv"], click=[0, 0])[1] == (1, 0)
    assert admit(ledger, at=[1], user=[7], price=[5.0], click=[0])[1] == (1, 0)


def test_rows_that_say_too_little_are_recognised_only_as_a_whole_input():
    ledger = empty(time=None, indistinct=("price", "user"))
    ledger, _ = admit(ledger, user=["a", "b"], price=[1, 1], click=[0, 0])
    assert admit(ledger, user=["b", "a"], price=[1, 1], click=[0, 0])[1] == (0, 0)
    assert admit(ledger, user=["a", "c"], price=[1, 1], click=[0, 0])[1] == (2, 0)


def test_beyond_the_horizon_only_the_periods_remain_also_in_its_file(tmp_path):
    at = np.r_[np.arange(20), 10 * HOUR + np.arange(20)]
    ledger, _ = admit(empty(horizon=10), at=at, user=0, click=0)
    save_ledger(tmp_path / "ledger", ledger.trimmed())
    ledger = load_ledger(tmp_path / "ledger")
    asked = np.array([5, 5 * HOUR, 10 * HOUR + 9, 10 * HOUR + 10]) * 10**6
    assert ledger.has_forgotten(asked).tolist() == [True, False, True, False]
    assert admit(ledger, at=at[-10:], user=0, click=0)[1] == (0, 0)
