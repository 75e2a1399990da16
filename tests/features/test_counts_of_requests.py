"""Stores, members' counts and the selector keep a request whole, and allow for positions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.config.labels import Label
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.features import sample as sampling
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.position import PositionEffect
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection import select_features, select_first_features
from autoctr_cli.features.visibility import Visibility, period_horizons
from autoctr_cli.learners.fitting.id_rates import IdRates
from autoctr_cli.nn.view import FeatureView
from autoctr_cli.store.memory_design import frozen_periods
from autoctr_cli.store.variants import Variants

VALUES = 40  # of each column
EFFECT = PositionEffect("slot", slots=(1.0, 2.0), log_odds=((1.0,), (-1.5,)))
FIELDS = tuple(Vocabulary(name, pa.array(map(str, range(VALUES))), np.full(VALUES, 99)) for name in "ab")
ENCODER = Encoder(Dialect("label"), (Label("label"),), (), FIELDS, position=EFFECT)


def rows_of(ids, labels, requests=None, positions=None, times=None):
    """Return rows of `ENCODER`, whose `ids` [rows, 2] and `requests` count from 0."""
    nothing = np.empty((len(ids), 0), np.uint8)
    requests = None if requests is None else requests.astype(np.uint64) + 1
    features = Encoded(nothing.astype(np.float32), nothing, (ids + 2).astype(np.int32), requests, positions)
    return Rows(features, labels.astype(np.uint8)[:, None], all_times=times, position_table=EFFECT.table)


def members_counts(rows):
    """Return each training row's `KeyCounts` before they are standardised, and what trees get of its id."""
    table, columns = KeyCounts((("a",),)).fit(ENCODER, rows)
    mean, spread = table.standard.numpy()
    rates = IdRates(FeatureView(ENCODER, Recipe()), rows, time_ordered=True)
    counts = rates.table(0)[rows.ids(0), 1]
    return np.column_stack([columns * spread + mean, rates.of_training_rows(0), counts])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_time", [False, True])
def test_a_member_counts_nothing_of_a_rows_own_request_in_any_order(seed, has_time):
    rng = np.random.default_rng(seed)
    requests = rng.integers(30, size=400)
    ids = rng.integers(8, size=(400, 2))
    labels = rng.random(400) < 0.4
    positions = rng.integers(3, size=400).astype(np.uint8)

    def counts(labels, order=slice(None)):
        times = requests[order].astype(float) if has_time else None
        return members_counts(rows_of(ids[order], labels[order], requests[order], positions[order], times))

    before = counts(labels)
    order = rng.permutation(400)
    assert counts(labels, order) == pytest.approx(before[order], abs=0.01)
    inside = requests == 15
    changed = labels.copy()
    changed[inside] = np.roll(labels[inside], 1)  # which keeps the overall rate, and with it the prior
    after = counts(changed)
    assert after[inside] == pytest.approx(before[inside], abs=0.01)
    assert after != pytest.approx(before, abs=0.01)


def test_a_members_rates_are_those_of_the_reference_slot():
    rng = np.random.default_rng(0)
    rates = np.array([0.05, 0.2, 0.5, 0.5])
    ids = rng.integers(4, size=(80_000, 2))
    positions = (1 + ids[:, 0] % 2).astype(np.uint8)
    labels = rng.random(80_000) < expit(logit(rates)[ids[:, 0]] + EFFECT.table[positions, 0])
    counts = members_counts(rows_of(ids, labels, positions=positions))
    assert counts[:, 2] == pytest.approx(logit(rates)[ids[:, 0]], abs=0.12)
    assert np.log(counts[:, 3]) == pytest.approx(logit(rates)[ids[:, 0]], abs=0.12)


def test_a_key_that_only_tells_the_slot_is_not_selected():
    rng = np.random.default_rng(0)
    ids = rng.integers(4, size=(20_000, 2))
    is_favoured = ids.sum(1) % 2 == 0
    positions = np.where(rng.random(20_000) < np.where(is_favoured, 0.9, 0.1), 1, 2).astype(np.uint8)
    rows = rows_of(ids, rng.random(20_000) < expit(EFFECT.table[positions, 0] - 1.4), positions=positions)
    design = MemoryDesign((), (0.2,), 100)

    def selected(encoder, rows):
        sample = Sample.of_training(encoder, rows, np.zeros(len(rows), np.int64), design, periods=4)
        return select_first_features(sample, [KeyCounts], []).features

    assert selected(ENCODER, rows) == []
    assert selected(replace(ENCODER, position=None), replace(rows, position_table=None))


def moody_requests(rng, requests, size=100):
    """Return the ids, labels and requests of rows whose rate varies by request, whatever the columns."""
    ids = rng.integers(VALUES // 4, size=(requests, 2)).repeat(size, 0)
    labels = rng.random(requests * size) < expit(rng.normal(-1, 1.5, requests)).repeat(size)
    return ids, labels, np.arange(requests).repeat(size)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_request_is_one_piece_of_evidence(seed):
    rng = np.random.default_rng(seed)
    train = moody_requests(rng, 200)
    held_out = moody_requests(rng, 60)

    def selected(fields):
        sample = Sample.of_held_out(ENCODER, [(rows_of(*train[:fields]), rows_of(*held_out[:fields]))], None)
        return select_features(sample, np.full(6000, -0.7), [KeyCounts]).features

    assert selected(fields=2)  # taken for independent rows, they seem to show something
    assert not selected(fields=3)


@pytest.mark.parametrize("kind", ["training", "frozen", "live"])
def test_the_selector_samples_whole_requests(monkeypatch, kind):
    for limit in ("_TRAINING_ROWS", "_HELD_OUT_ROWS", "_LEARNT_ROWS", "_RECENT_ROWS"):
        monkeypatch.setattr(sampling, limit, 100)
    rng = np.random.default_rng(0)
    ids, labels, _ = moody_requests(rng, 60, size=7)
    requests = rng.permutation(np.arange(60).repeat(7))
    rows = rows_of(ids, labels, requests, times=(requests // 10).astype(float))
    design = MemoryDesign((), (0.3,), 100, time="time", lag=1 if kind == "live" else None)
    if kind == "training":
        sample = Sample.of_training(ENCODER, rows, np.zeros(len(rows), np.int64), design, periods=4)
    else:
        sample = Sample.of_held_out(ENCODER, [(rows, rows)], design)
    (part,) = sample.parts
    assert len(sample.positions) < 120
    for sampled in np.split(part.encoded.requests, [part.first_scored]):
        assert set(np.unique(sampled, return_counts=True)[1]) <= {7}


@pytest.mark.parametrize("refresh", ["0s", "5s", "never", None])
def test_a_store_counts_what_other_requests_had_shown_by_then(tmp_path, refresh):
    rng = np.random.default_rng(0)
    requests = np.arange(200).repeat(5)
    slots = np.tile(np.arange(5), 200)
    log = pd.DataFrame({"request": requests, "slot": slots, "item": rng.choice(list("abcdef"), 1000)})
    log["time"] = 10 * requests + 3 * slots  # the lower rows are logged as they are scrolled into view
    log["click"] = (rng.random(1000) < 0.5 - 0.08 * slots).astype(int)
    log.drop(columns=[] if refresh else ["time"]).to_csv(tmp_path / "log.csv", index=False)
    keys = {"time": "time", "refresh": refresh} if refresh else {}
    keys |= {"label": "click", "request": "request", "position": "slot", "keys": (("item",),)}
    variants = Variants(
        DatasetSpec(path=str(tmp_path / "log.csv"), **keys), FeatureSettings(stale_share=0), tmp_path
    )
    store = variants.open(variants.requested_refresh)
    train = store.rows("train")
    flat = variants.flat.rows("train")
    assert (train.features.requests == flat.features.requests).all()
    assert (train.offsets == flat.offsets).all()

    clicks = train.clicks == 1
    if refresh:
        times = 10 * requests[: len(train)]
        horizons = times - {"0s": 1e-6, "5s": 5}.get(refresh, 0)
        if refresh == "never":
            horizons = period_horizons(times, frozen_periods(store))(times)
        sees = horizons[:, None] >= times
        sees_click = clicks & (horizons[:, None] >= log.time.to_numpy()[: len(train)])
    else:
        folds = Visibility.other_folds(train).groups
        sees = folds[:, None] != folds
        sees_click = clicks & sees
    assert not (sees & (train.units[:, None] == train.units)).any()
    items = train.ids(store.encoder.slot("item"))
    sees &= items[:, None] == items
    shown = (sees * np.where(sees_click, 1, np.exp(train.offsets[:, 0]))).sum(1)
    expected = np.log1p(np.column_stack([shown, (sees & sees_click).sum(1)]))
    design = store.encoder.derived.memory
    columns = store.encoder.layout.number_positions(design.layout.numbers[:2])
    stored = train.features.dense[:, columns] * design.scales[:2] + design.means[:2]
    assert stored == pytest.approx(expected, abs=1e-4)


def test_a_store_counts_outcomes_from_their_files_times_and_no_purchase_before_its_click(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": range(900), "time": range(900), "item": rng.choice(list("abc"), 900)})
    is_clicked = rng.random(900) < 0.5
    log["buy"] = (is_clicked & (rng.random(900) < 0.5)).astype(int)  # which is in the log, without a time
    log.to_csv(tmp_path / "log.csv", index=False)
    click_times = log.time.to_numpy() + rng.choice([1, 3, 20], 900)
    log[["id"]].assign(at=click_times)[is_clicked].to_csv(tmp_path / "clicks.csv", index=False)
    spec = DatasetSpec(
        path=str(tmp_path / "log.csv"),
        label=("click", "buy"),
        follows={"buy": "click"},
        outcomes=(OutcomeFile(str(tmp_path / "clicks.csv"), ("id",), "at", window="30s", label="click"),),
        time="time",
        refresh="5s",
        keys=(("item",),),
    )
    store = Variants(spec, FeatureSettings(stale_share=0), tmp_path).open("5s")
    dense = np.concatenate([store.rows(split).features.dense for split in ("train", "valid", "test")])
    design = store.encoder.derived.memory
    numbers = dense[:, -len(design.means) :] * design.scales + design.means
    counts = dict(zip((column.name for column in design.columns), np.expm1(numbers).T, strict=True))

    items = log.item.to_numpy()
    horizons = np.arange(len(dense))[:, None] - 5
    sees = (items[: len(dense), None] == items) & (log.time.to_numpy() <= horizons)
    sees_click = sees & is_clicked & (click_times <= horizons)
    assert counts["item: rows, all time"] == pytest.approx(sees.sum(1), abs=0.01)
    assert counts["item: clicks, all time"] == pytest.approx(sees_click.sum(1), abs=0.01)
    assert counts["item, label 1: clicks, all time"] == pytest.approx(
        sees_click @ log.buy.to_numpy(), abs=0.01
    )
