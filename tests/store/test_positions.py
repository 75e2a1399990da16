"""The effect of `dataset.position` that a store learns, against the true one of a simulated log."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.position import MAX_GROUPS, NO_POSITION
from autoctr_cli.store.cache import prepare
from autoctr_cli.store.positions import group_slots

STEEPNESS = 0.7  # a slot's true term is minus this times the logarithm of its number


def biased_log(steepness=STEEPNESS, noise=1.0, sizes=(8,), requests=4000):
    """Requests that an old ranker sorted by their relevance plus noise. Longer ones are clicked less."""
    rng = np.random.default_rng(0)
    size = rng.choice(sizes, requests)
    request = np.arange(requests).repeat(size)
    user = rng.integers(300, size=requests)[request]
    item = rng.integers(200, size=len(request))
    price = rng.normal(size=len(request)).round(2)
    relevance = rng.normal(0, 0.6, 200)[item] + rng.normal(0, 0.6, (300, 6))[user, item % 6] - 0.5 * price
    relevance -= 0.5 * np.log(size[request])
    log = pd.DataFrame({"request": request, "user": user, "item": item, "kind": item % 6, "price": price})
    old_score = pd.Series(relevance + noise * rng.normal(size=len(log)))
    log["slot"] = old_score.groupby(request).rank(ascending=False).astype(int)
    return log.assign(click=(rng.random(len(log)) < expit(relevance - steepness * np.log(log.slot))) * 1)


@pytest.fixture
def store_of(tmp_path):
    def encode(log, held_out=None, **keys):
        log.to_csv(tmp_path / "log.csv", index=False)
        if held_out is not None:
            held_out.to_csv(tmp_path / "test.csv", index=False)
            keys["test_path"] = str(tmp_path / "test.csv")
        keys = {"label": "click", "request": "request", "categorical": ("user", "item", "kind")} | keys
        return prepare(
            DatasetSpec(path=str(tmp_path / "log.csv"), position="slot", **keys), tmp_path / "cache"
        )

    return encode


def steepness_of(store, label=0):
    effect = store.encoder.position
    return -np.polyfit(np.log(np.array(effect.slots) - effect.slots[0] + 1), effect.table[1:, label], 1)[0]


def doubts(store):
    return [warning for warning in store.summary.notices.warnings if "position" in warning]


@pytest.mark.parametrize(("steepness", "sizes"), [(STEEPNESS, (8,)), (0, (8,)), (STEEPNESS, (3, 3, 8, 16))])
def test_the_effect_is_told_from_the_relevance_that_the_old_ranker_put_first(store_of, steepness, sizes):
    log = biased_log(steepness, sizes=sizes)
    rates = log.groupby("slot").click.mean()
    assert -np.polyfit(np.log(rates.index), np.log(rates / (1 - rates)), 1)[0] > steepness + 0.5
    store = store_of(log)
    assert steepness_of(store) == pytest.approx(steepness, abs=0.12)
    assert not doubts(store)


def test_a_log_without_requests_may_count_from_zero_and_lack_some_slots(store_of):
    log = biased_log().drop(columns="request")
    log["slot"] = (log.slot - 1).mask(log.index % 10 == 0)
    store = store_of(log, request=None)
    assert store.encoder.position.slots == tuple(range(8))
    assert steepness_of(store) == pytest.approx(STEEPNESS, abs=0.12)
    train = store.rows("train")
    has_no_slot = train.take().positions == NO_POSITION
    assert has_no_slot.mean() == pytest.approx(0.1, abs=0.01)
    assert not train.offsets[has_no_slot].any()


def test_an_aggregated_log_gives_the_effect_and_relevance_alone_gives_its_click_rate(store_of):
    rng = np.random.default_rng(0)
    pair, slot = np.indices((600, 8)).reshape(2, -1)
    slot += 1
    relevance = rng.normal(size=600)[pair]
    shown = rng.poisson(100 * np.exp(-((slot - 4.5 + 1.5 * relevance) ** 2) / 8))
    clicks = rng.binomial(shown, expit(relevance - 2 - STEEPNESS * np.log(slot)))
    log = pd.DataFrame({"user": pair // 20, "item": pair % 20, "slot": slot, "shown": shown, "click": clicks})
    store = store_of(log[shown > 0], request=None, impressions="shown", categorical=("user", "item"))
    assert steepness_of(store) == pytest.approx(STEEPNESS, abs=0.12)
    typical_term = np.mean(-STEEPNESS * np.log(slot) - store.encoder.position.table[slot, 0])
    assert shown @ expit(relevance - 2 + typical_term) == pytest.approx(clicks.sum(), rel=0.1)


def test_weights_undo_a_sampling_that_favoured_the_clicks_of_the_top_slot(store_of):
    log = biased_log(requests=6000)
    is_thinned = (log.slot == 1) & (log.click == 0)
    log = log.assign(weight=np.where(is_thinned, 3, 1))[~is_thinned | (log.request % 3 == 0)]
    table = store_of(log.drop(columns="request"), request=None, weight="weight").encoder.position.table
    assert table[1, 0] - table[2, 0] == pytest.approx(STEEPNESS * np.log(2), abs=0.2)


def test_a_purchase_that_follows_a_click_has_an_effect_of_its_own(store_of):
    log = biased_log()
    log["buy"] = log.click * (np.random.default_rng(1).random(len(log)) < 0.4)
    store = store_of(log, label=("click", "buy"), follows={"buy": "click"})
    assert steepness_of(store, 0) == pytest.approx(STEEPNESS, abs=0.12)
    assert steepness_of(store, 1) == pytest.approx(0, abs=0.15)


def test_the_test_rows_change_nothing_and_need_no_slots(store_of):
    log = biased_log(requests=600)
    train = log[:4000]
    test = log[4000:]
    first = store_of(train, test)
    second = store_of(train, test.assign(click=1 - test.click).drop(columns="slot"))
    assert first.encoder.position == second.encoder.position
    assert first.rows("test").offsets.any()
    assert not second.rows("test").offsets.any()


def test_slots_that_the_other_columns_give_away_get_a_warning(store_of):
    (sorted_exactly,) = doubts(store_of(biased_log(noise=0, requests=2000)))
    assert "shuffled order" in sorted_exactly
    log = biased_log(requests=500)
    (copied,) = doubts(store_of(log.assign(pixels=100 * log.slot)))
    assert "dataset.drop" in copied
    (constant,) = doubts(store_of(log.assign(slot=1)))
    assert "no effect" in constant


@pytest.mark.parametrize(
    ("slot", "problem"), [("top", "row 2, column 'slot': 'top'.*dataset.position"), ("", "empty in every")]
)
def test_slots_that_are_no_numbers_are_refused(store_of, slot, problem):
    with pytest.raises(UserError, match=problem):
        store_of(biased_log(requests=100).assign(slot=slot))


def test_fractional_slots_are_pooled_into_groups_that_fit_a_byte(store_of):
    slots = np.random.default_rng(0).random(50_000)
    sizes = np.bincount(np.searchsorted(group_slots(slots), slots, "right"))[1:]
    assert MAX_GROUPS / 2 < len(sizes) <= MAX_GROUPS
    assert sizes.max() < 2 * sizes.min()
