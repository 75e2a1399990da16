"""A memory against a naive loop over the earlier rows, on seeded logs with many rows of one time."""

import math
import tempfile
from dataclasses import replace

import numpy as np
import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT, SECOND
from autoctr_cli.features.families.history import History
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.features.memory import replay as replaying
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import LATE_CLICK, Events
from autoctr_cli.features.memory.kernels import distinct
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.replay import out_of_fold, replay, with_held_out
from autoctr_cli.features.memory.staleness import simulated_outages
from autoctr_cli.features.memory.storage import load_memory, save_memory
from autoctr_cli.features.visibility import FOLDS, period_horizons

LENGTH = 3
KEYS = (("user",), ("item",), ("user", "item"), ())
HALF_LIVES = (4.0 * SECOND, 50.0 * SECOND)
RATES = tuple(KeyRates(key, 0.3, 0, HALF_LIVES, (3.0,), 100 * SECOND) for key in KEYS)
LIVE = MemoryDesign(
    features=(*RATES, History("user", ("item",), LENGTH)),
    click_rates=(0.3,),
    max_values=1000,
    user="user",
    time="time",
    lag=5 * SECOND,
    span=100 * SECOND,
)
FROZEN = replace(LIVE, lag=None, span=2000 * SECOND)  # whose clock follows steps of one second
UNTIMED = MemoryDesign(tuple(KeyRates(key, 0.3) for key in KEYS[:3]), (0.3,), 1000)
seeds = pytest.mark.parametrize("seed", range(4))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these logs go through several blocks, and settle while they are observed."""
    monkeypatch.setattr(replaying, "_BLOCK_ROWS", 37)
    monkeypatch.setattr("autoctr_cli.features.memory.memory._WAITING_ROWS", 10)


@pytest.fixture
def pieces():
    with tempfile.TemporaryFile() as file:
        spill = Spill(file)
        yield lambda rows: [spill.put(rows.take(at)) for at in np.array_split(np.arange(len(rows.times)), 4)]


def draw(seed, rows=200):
    """A value of 0 is an empty cell."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.integers(6, size=rows), rng.integers(8, size=rows)]).astype(np.uint64)
    items, weights = (values[:, 1:] + 2).astype(np.int32), rng.choice(np.float32([0, 1, 1, 2.5]), rows)
    labels = (rng.random((rows, 1)) < 0.4).astype(np.uint8)
    return Events(rng.integers(100, size=rows) * SECOND, values, items, labels, weights)


def replayed(design, parts, horizons=None, training_pieces=0):
    answers = replay(Memory.empty(design), parts, horizons, training_pieces)[1]
    return [np.concatenate(each) for each in zip(*map(answers, range(len(parts))), strict=True)]


def peers(design, rows, row, key):
    columns = [design.inputs.hashed.index(name) for name in key]
    own = rows.values[row, columns]
    return (rows.values[:, columns] == own).all(1) & (own != NO_KEY).all() & (rows.weights > 0)


def look_up(memory, rows):
    return memory.look_up(rows.values, rows.times)


def log_odds(rows, clicks):
    """Smoothed by one click and 7/3 non-clicks, which have the rate of 0.3."""
    return math.log((clicks + 1) / (rows - clicks + 7 / 3))


def naive_numbers(design, rows, row, horizon):
    numbers = []
    for key in KEYS:
        seen = rows.take(peers(design, rows, row, key) & (rows.times <= horizon))
        clicks = seen.labels[:, 0]
        shares = [1, *(0.5 ** ((horizon - seen.times) / half_life) for half_life in HALF_LIVES)]
        later = seen.weights @ (seen.times[:, None] > seen.times)
        same = seen.weights @ (seen.times[:, None] == seen.times)
        shares.append(np.exp(-later / 3) * (1 - np.exp(-same / 3)) * 3 / same)
        sums = [(np.sum(share * seen.weights), np.sum(share * seen.weights * clicks)) for share in shares]
        ages = [
            (horizon - t.max()) / SECOND if len(t) else 1000 for t in (seen.times, seen.times[clicks > 0])
        ]
        numbers += [*np.log1p(sums[:3]).ravel(), *(log_odds(*pair) for pair in sums), *np.log1p(ages)]
    return numbers


def naive_history(design, rows, row, horizon):
    found, mine = [], peers(design, rows, row, ("user",)) & (rows.times <= horizon)
    for label in (1, 0):
        seen = rows.take(mine & (rows.labels[:, 0] == label))
        entries = sorted(zip(seen.times.tolist(), seen.items[:, 0].tolist(), strict=True))[::-1][:LENGTH]
        found += [item for _, item in entries] + [MISSING] * (LENGTH - len(entries))
        found += [(int(horizon - t) // SECOND).bit_length() for t, _ in entries] + [0] * (
            LENGTH - len(entries)
        )
    return found


@seeds
@pytest.mark.parametrize("frozen", [False, True])
def test_every_feature_equals_a_naive_loop(pieces, seed, frozen):
    rows, design = draw(seed), replace(LIVE, lag=None) if frozen else LIVE
    rule = period_horizons(rows.times, 5) if frozen else None
    numbers, ids = replayed(design, pieces(rows), rule)
    horizons = rule(rows.times) if frozen else rows.times - 5 * SECOND
    assert (horizons < rows.times).all()
    for row, horizon in enumerate(horizons):
        assert numbers[row] == pytest.approx(naive_numbers(design, rows, row, horizon), abs=1e-4)
        assert ids[row].tolist() == naive_history(design, rows, row, horizon)


@seeds
def test_a_simulated_outage_is_what_an_unfed_memory_answers(pieces, seed):
    design = replace(LIVE, stale_share=0.5, stale_after=10 * SECOND)
    rows = draw(seed)
    numbers, ids = replayed(design, pieces(rows), training_pieces=3)
    outages = simulated_outages(design, rows)
    outages[150:] = 0  # the last piece is held out
    assert 50 < np.count_nonzero(outages) < 100
    for row, outage in enumerate(outages):
        unfed = Memory.empty(design).observe(rows.take(rows.times <= rows.times[row] - design.lag - outage))
        expected = look_up(unfed, rows.take(slice(row, row + 1)))
        assert numbers[row] == pytest.approx(expected.numbers[0], abs=1e-4)
        assert ids[row].tolist() == expected.ids[0].tolist()


@pytest.mark.parametrize(("stale_share", "aged"), [(0.25, 50), (0.0, 895)])
def test_counts_age_no_further_than_the_longest_outage_of_training(stale_share, aged):
    design = replace(LIVE, stale_share=stale_share)
    rows = draw(0)
    last = rows.times.max()
    late = rows._replace(times=np.full(200, last + 900 * SECOND))
    numbers, ids = look_up(Memory.empty(design).observe(rows), late)
    for row in range(20):
        assert numbers[row] == pytest.approx(naive_numbers(design, rows, row, last + aged * SECOND), abs=1e-4)
        assert ids[row].tolist() == naive_history(design, rows, row, last + aged * SECOND)


def test_tallies_become_logarithms_and_smoothed_log_odds():
    design = MemoryDesign((KeyRates(("user",), 0.2, span=SECOND),), (0.2,), 10, time="time", lag=SECOND)
    values = np.ones((2, 1), np.uint64)
    rows = Events(
        np.array([0, 20]) * SECOND,
        values,
        np.empty((2, 0), np.int32),
        np.uint8([[1], [0]]),
        np.float32([3, 4]),
    )
    numbers = Memory.empty(design).observe(rows).look_up(values[:1], np.array([25 * SECOND])).numbers[0]
    assert np.exp(numbers) == pytest.approx([8, 4, (3 + 1) / (4 + 4), 5, 11])  # no age is above ten spans


@seeds
def test_neither_a_label_nor_a_later_row_changes_what_a_row_sees(pieces, seed):
    rows, other, moment = draw(seed), draw(seed + 100), 50 * SECOND
    later, unseen = rows.times > moment, rows.times > moment - LIVE.lag
    changed = rows._replace(
        values=np.where(later[:, None], other.values, rows.values),
        items=np.where(unseen[:, None], other.items, rows.items),
        labels=np.where(unseen[:, None], 1 - rows.labels, rows.labels).astype(np.uint8),
    )
    for before, after in zip(replayed(LIVE, pieces(rows)), replayed(LIVE, pieces(changed)), strict=True):
        np.testing.assert_array_equal(before[~later], after[~later])
        assert (before[later] != after[later]).any()


@seeds
def test_the_order_of_the_rows_changes_nothing(pieces, seed):
    rows, order = draw(seed), np.random.default_rng(seed).permutation(200)
    for before, after in zip(
        replayed(LIVE, pieces(rows)), replayed(LIVE, pieces(rows.take(order))), strict=True
    ):
        np.testing.assert_allclose(before[order], after, atol=1e-5)


@seeds
def test_without_time_a_row_sees_the_other_folds(pieces, seed):
    rows = draw(seed)._replace(times=np.zeros(200, np.int64), items=np.empty((200, 0), np.int32))
    folds = np.random.default_rng(seed).integers(FOLDS, size=200).astype(np.uint8)
    memory, answers = out_of_fold(Memory.empty(UNTIMED), pieces(rows), folds)

    def naive(row, visible):
        numbers = []
        for key in KEYS[:3]:
            seen = rows.take(peers(UNTIMED, rows, row, key) & visible)
            sums = seen.weights.sum(), seen.weights @ seen.labels[:, 0]
            numbers += [*np.log1p(sums), log_odds(*sums)]
        return numbers

    found = np.concatenate([answers(number).numbers for number in range(4)])
    np.testing.assert_allclose(found, [naive(row, folds != folds[row]) for row in range(200)], atol=1e-5)
    np.testing.assert_allclose(
        look_up(memory, rows).numbers, [naive(row, True) for row in range(200)], atol=1e-5
    )


@seeds
def test_asking_and_observing_row_by_row_gives_the_replay(pieces, seed, tmp_path):
    rows = draw(seed)
    rows, memory = rows.take(np.argsort(rows.times)), Memory.empty(LIVE)
    numbers, ids = replayed(LIVE, pieces(rows))
    for row in range(200):
        found = look_up(memory, one := rows.take([row]))
        np.testing.assert_allclose(found.numbers[0], numbers[row], atol=1e-5)
        assert found.ids[0].tolist() == ids[row].tolist()
        memory = memory.observe(one)
        if row % 50 == 0:
            save_memory(tmp_path / "memory", memory)
            memory = load_memory(tmp_path / "memory", LIVE)


@seeds
def test_late_rows_count_as_if_they_had_come_in_order(seed):
    rows, design = draw(seed), LIVE
    late, asked = Memory.empty(design), rows._replace(times=rows.times * 0 + 120 * SECOND)
    for part in np.array_split(np.arange(200), 8):
        late = late.observe(rows.take(part)).settle()
    for ours, theirs in zip(
        look_up(late, asked), look_up(Memory.empty(design).observe(rows), asked), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_full_memory_forgets_its_stalest_values():
    design = replace(FROZEN, max_values=3)
    values = np.uint64([1, 2, 3, 4, 1, 5]).repeat(2).reshape(-1, 2)
    rows = Events(
        np.arange(6) * SECOND, values, np.full((6, 1), 2, np.int32), np.ones((6, 1), "u1"), np.ones(6, "f4")
    )
    memory = Memory.empty(design).observe(rows).settle()
    found = look_up(memory, rows)
    assert np.expm1(found.numbers[:, 0]).round().tolist() == [2, 0, 0, 1, 2, 1]
    assert (found.ids[:, 0] != MISSING).tolist() == [True, False, False, True, True, True]
    assert max(len(table.hashes) for table in memory.tables) == 3


def test_a_sampled_non_click_stands_for_those_left_out():
    found = draw(0, 2).labelled(np.array([[1], [0]]), np.float32([2, 3]), negative_rate=0.1)
    assert found.weights.tolist() == pytest.approx([2, 30])


def test_a_damaged_or_foreign_memory_is_refused(tmp_path):
    save_memory(path := tmp_path / "memory", Memory.empty(LIVE).observe(draw(0)).settle())
    with pytest.raises(UserError, match="another model's"):
        load_memory(path, LIVE.holding(LIVE.features[::-1]))
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(UserError, match="damaged"):
        load_memory(path, LIVE)


@pytest.mark.parametrize("rows", [0, 1, 2, 5000])
def test_distinct_hashes_are_numbered_as_numpy_does(rows):
    rng = np.random.default_rng(rows)
    crowded = np.arange(40, dtype=np.uint64)  # at both ends of the slots
    hashes = rng.choice(np.r_[rng.integers(2**64, size=3000, dtype=np.uint64), crowded, ~crowded], rows)
    for found, expected in zip(distinct(hashes), np.unique(hashes, return_inverse=True), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_memory_without_time_keeps_to_its_cap_as_it_observes():
    design, rows = MemoryDesign((KeyRates(("user",), 0.3),), (0.3,), 100), 5000
    values = np.arange(1, rows + 1, dtype=np.uint64)[:, None]
    outcomes = np.ones((rows, 1), np.uint8), np.ones(rows, np.float32)
    events = Events(np.zeros(rows, np.int64), values, np.empty((rows, 0), np.int32), *outcomes)
    memory = Memory.empty(design).observe(events)
    assert (len(memory.pending.times), len(memory.tables[0].hashes)) == (0, 100)


def assert_same_answers(ours, theirs, asked):
    for found, expected in zip(look_up(ours, asked), look_up(theirs, asked), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def at_time(rows, moment):
    return rows._replace(times=np.full(len(rows.times), moment))


@seeds
@pytest.mark.parametrize("settled", [False, True])
def test_a_late_click_gives_the_memory_of_a_row_that_came_with_it(seed, settled):
    rows = draw(seed)
    memory = Memory.empty(LIVE).with_pending(rows._replace(labels=rows.labels * 0))
    memory = memory.settle() if settled else memory
    clicks = rows.take(rows.labels[:, 0] == 1)
    clicks = clicks._replace(labels=clicks.labels * LATE_CLICK)
    memory = memory.observe(clicks) if settled else memory.with_pending(clicks)
    assert_same_answers(memory, Memory.empty(LIVE).observe(rows), at_time(rows, 120 * SECOND))


@seeds
def test_rows_that_are_a_little_late_take_their_place_after_the_oldest_have_left(seed, monkeypatch, tmp_path):
    monkeypatch.setattr("autoctr_cli.features.memory.recent.KEPT_ROWS", 50)
    rows, memory = draw(seed), Memory.empty(LIVE)
    arrival = rows.times + np.random.default_rng(seed).integers(15, size=200) * SECOND
    for part in np.array_split(np.argsort(arrival), 20):
        save_memory(tmp_path / "memory", memory.observe(rows.take(part)).settle())
        memory = load_memory(tmp_path / "memory", LIVE)
    assert len(memory.recent.rows.times) < 70
    assert_same_answers(memory, Memory.empty(LIVE).observe(rows), at_time(rows, 120 * SECOND))


@pytest.mark.parametrize("lag", [None, LIVE.lag])
@pytest.mark.parametrize("ahead", [60, 3 * 3600, 365 * 86400])
def test_a_row_far_ahead_changes_nothing_until_its_time_comes(lag, ahead):
    design, rows = replace(LIVE, lag=lag), draw(0)
    stray = at_time(rows.take(rows.weights > 0).take([0]), (100 + ahead) * SECOND)
    clean = Memory.empty(design).observe(rows).settle()
    memory = clean.observe(stray).settle()
    assert memory.newest == clean.newest == rows.times.max()
    for moment in (NO_MOMENT, 110 * SECOND):
        assert_same_answers(memory, clean, at_time(rows, moment))
    after = at_time(stray, stray.times[0] + 10 * SECOND)
    all_rows = 3 * len(RATES[0].columns())
    counts = [np.expm1(look_up(each, after).numbers[0, all_rows]) for each in (memory, clean)]
    assert counts[0] - counts[1] == pytest.approx(stray.weights[0], abs=1e-2)


@pytest.mark.parametrize("lag", [5 * SECOND, None])
def test_one_request_far_ahead_moves_no_clock_and_counts_as_of_now_without_a_time(lag):
    rows = draw(0)
    clean = Memory.empty(replace(LIVE, lag=lag)).observe(rows).settle()
    request = rows.take((rows.weights > 0) & (rows.values[:, 0] > 0)).take([0] * 25)
    memory = clean.observe(at_time(request, 5 * 3600 * SECOND))
    assert memory.newest == clean.newest
    assert_same_answers(memory, clean.with_pending(at_time(request, clean.newest)), at_time(rows, NO_MOMENT))
    assert_same_answers(memory, clean, at_time(rows, 110 * SECOND))


def test_the_clock_follows_sparse_traffic_to_its_last_row():
    memory, rows = Memory.empty(LIVE).observe(draw(0)), draw(1).take(slice(30))
    times = memory.newest + 3600 * SECOND * np.arange(1, 31)
    assert memory.observe(rows._replace(times=times)).newest == times[-1]


def test_the_clock_crosses_a_pause_once_traffic_goes_on():
    memory = Memory.empty(LIVE).observe(draw(0))
    for pause, users in ((50, 3), (10_000, 20)):
        moment = memory.newest + pause * SECOND
        rows = at_time(draw(1, users), moment)
        rows.values[:, 0] = 1 + np.arange(users)
        memory = memory.observe(rows.take(slice(1, None)))
        assert memory.newest < moment
        memory = memory.observe(rows.take([0]))
        assert memory.newest == moment


def test_the_late_outcomes_of_one_row_move_no_clock():
    memory = Memory.empty(replace(LIVE.holding(RATES), user=None)).observe(
        draw(0)._replace(items=np.empty((200, 0), np.int32))
    )
    row = at_time(memory.pending.take([0] * 3), memory.newest + 50 * SECOND)
    row = row._replace(labels=np.uint8([[0], [LATE_CLICK], [LATE_CLICK]]), weights=np.ones(3, np.float32))
    assert memory.observe(row).newest == memory.newest


def test_a_frozen_memory_shows_held_out_rows_to_later_rows_alone(pieces, tmp_path):
    design, rows = FROZEN, draw(0)
    held_out = rows.take(rows.times >= 80 * SECOND)
    training = Memory.empty(design).observe(rows.take(rows.times < 80 * SECOND)).settle()
    save_memory(tmp_path / "memory", with_held_out(training, pieces(held_out)))
    memory = load_memory(tmp_path / "memory", design)
    assert_same_answers(memory, training, held_out)
    for moment in (NO_MOMENT, 120 * SECOND):
        assert_same_answers(memory, Memory.empty(design).observe(rows), at_time(rows, moment))
