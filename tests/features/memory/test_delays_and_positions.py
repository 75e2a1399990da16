"""A memory of a log with delayed clicks, positions and requests, against naive loops over what was known."""

import math
import tempfile
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import expit, logit

from autoctr_cli.core.spill import Spill
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.base import Reads
from autoctr_cli.features.families.history import History
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import LATE_CLICK, Events, MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.replay import replay, with_held_out
from autoctr_cli.features.memory.staleness import simulated_outages
from autoctr_cli.features.memory.storage import load_memory, save_memory
from autoctr_cli.features.miss_weights import miss_weights
from autoctr_cli.features.visibility import period_horizons

REQUESTS = 40
SIZE = 4  # of a request
ROWS = REQUESTS * SIZE
LENGTH = 3
HALF_LIFE = 10.0 * SECOND
LATEST = 3.0
USER, ITEM = 0, 1  # the columns of `Events.values`


@dataclass(frozen=True)
class Tally(Feature):
    """A user's own feature: the rows and clicks of a user."""

    outputs = ("rows", "clicks")
    state_size = 2

    def reads(self):
        return Reads(key="user")

    def observe(self, state, row):
        state[0] += row.weight
        state[1] += row.weight * row.label

    def transform(self, state, row):
        return state


@dataclass(frozen=True)
class LastRow(Tally):
    """A user's own feature that depends on the order of the rows."""

    def reads(self):
        return Reads(key="user", categories="item")

    def observe(self, state, row):
        state[:] = row["item"] % 1000, row.label


RATES = {
    (column, label): KeyRates((name,), 0.5, label, (HALF_LIFE,), (LATEST,), 100 * SECOND)
    for column, name in enumerate(["user", "item"])
    for label in range(2)
}
LIVE = MemoryDesign(
    features=(*RATES.values(), History("user", ("item",), LENGTH, spare=20)),
    added=(Tally(),),
    click_rates=(0.5, 0.5),
    max_values=1000,
    user="user",
    time="time",
    lag=5 * SECOND,
    span=20_000 * SECOND,  # so that the clock follows every step
)
FROZEN = replace(LIVE, lag=None)
seeds = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that clicks wait across several blocks, and rows settle while they are observed."""
    monkeypatch.setattr("autoctr_cli.features.memory.replay._BLOCK_ROWS", 37)
    monkeypatch.setattr("autoctr_cli.features.memory.memory._WAITING_ROWS", 10)


@pytest.fixture
def pieces():
    with tempfile.TemporaryFile() as file:
        spill = Spill(file)
        yield lambda rows: [spill.put(rows.take(at)) for at in np.array_split(np.arange(len(rows.times)), 3)]


def draw(seed):
    """Return requests with two labels, whose delays are none, shorter than the lag, and longer."""
    rng = np.random.default_rng(seed)
    users = rng.integers(1, 5, REQUESTS).repeat(SIZE)
    items = np.concatenate([2 + rng.permutation(7)[:SIZE] for _ in range(REQUESTS)])
    return Events(
        times=rng.integers(100, size=REQUESTS).repeat(SIZE) * SECOND,
        values=np.column_stack([users, items]).astype(np.uint64),
        items=items[:, None].astype(np.int32),
        labels=rng.choice(np.uint8([0, 0, 0, 1, 1, NOT_KNOWN]), (ROWS, 2)),
        weights=np.float32([0, 1, 1, 2.5])[(users + items) % 4],
        delays=rng.choice([0, 2, 9, 40], (ROWS, 2)) * SECOND,
        miss_weights=rng.choice(np.float32([0.3, 1, 3]), (ROWS, 2)),
        requests=rng.integers(1, 2**63, REQUESTS).astype(np.uint64).repeat(SIZE),
    )


def replayed(design, parts, horizons=None, training_pieces=0):
    answers = replay(Memory.empty(design), parts, horizons, training_pieces)[1]
    return MemoryValues(*map(np.concatenate, zip(*map(answers, range(len(parts))), strict=True)))


def known_at(rows, horizon, column, value, label):
    """Return one value's rows up to a time, and a mask of those whose click had come by then."""
    counts = (rows.weights > 0) & (rows.labels[:, label] != NOT_KNOWN)
    seen = rows.take(counts & (rows.values[:, column] == value) & (rows.times <= horizon))
    return seen, (seen.labels[:, label] == 1) & (seen.times + seen.delays[:, label] <= horizon)


def naive_latest(seen, clicked, label):
    """Return the latest rows and clicks. A delayed click joins the rows of the last time before it."""
    sums = np.zeros(2)
    arrivals = seen.times + seen.delays[:, label]
    joined = np.array([seen.times[seen.times < arrival].max(initial=-1) for arrival in arrivals])
    joined = np.maximum(joined, seen.times)
    for time in np.unique(seen.times):
        clicks = clicked & (joined == time)
        rows = np.where(clicks, 1, seen.miss_weights[:, label]) * seen.weights @ (seen.times == time)
        kept = math.exp(-rows / LATEST)
        sums = kept * sums + (1 - kept) * LATEST / rows * np.array([rows, seen.weights @ clicks])
    return sums


def naive_features(rows, row, horizon):
    numbers = []
    for column, label in RATES:
        seen, clicked = known_at(rows, horizon, column, rows.values[row, column], label)
        shown = seen.weights * np.where(clicked, 1, seen.miss_weights[:, label])
        decays = [np.ones(len(shown)), 0.5 ** ((horizon - seen.times) / HALF_LIFE)]
        counts = [(decay @ shown, decay @ (seen.weights * clicked)) for decay in decays]
        windows = [*counts, naive_latest(seen, clicked, label)]
        numbers += list(np.log1p(counts).ravel())
        numbers += [math.log((clicks + 1) / (max(total - clicks, 0) + 1)) for total, clicks in windows]
        for times in (seen.times, seen.times[clicked]):
            numbers.append(math.log1p((horizon - times.max()) / SECOND if len(times) else 1000))
    seen, clicked = known_at(rows, horizon, USER, rows.values[row, USER], 0)
    numbers += [seen.weights.sum(), seen.weights @ clicked]
    ids = []
    for side in (seen.take(clicked), seen.take(~clicked)):
        entries = sorted(zip(side.times.tolist(), side.items[:, 0].tolist(), strict=True))[::-1][:LENGTH]
        empty = LENGTH - len(entries)
        ids += [item for _, item in entries] + [MISSING] * empty
        ids += [(int(horizon - time) // SECOND).bit_length() for time, _ in entries] + [0] * empty
    return numbers, ids


def assert_as_known(values, rows, asked, horizons):
    for place, (row, horizon) in enumerate(zip(asked, horizons, strict=True)):
        numbers, ids = naive_features(rows, row, horizon)
        assert values.numbers[place] == pytest.approx(numbers, abs=1e-4)
        assert values.ids[place].tolist() == ids


@seeds
@pytest.mark.parametrize("design", [LIVE, FROZEN], ids=["live", "frozen"])
def test_a_row_sees_the_clicks_that_had_come_by_its_horizon(pieces, seed, design):
    rows = draw(seed)
    rule = Memory.empty(design).horizons if design.lag else period_horizons(rows.times, 5)
    assert_as_known(replayed(design, pieces(rows), rule), rows, range(ROWS), rule(rows.times))


@seeds
@pytest.mark.parametrize("in_two_streams", [False, True])
def test_observing_gives_what_the_replay_does(pieces, seed, in_two_streams, tmp_path):
    rows = draw(seed)
    expected = replayed(LIVE, pieces(rows))
    memory = Memory.empty(LIVE)
    arrivals = rows.times[:, None] + rows.delays
    for time in range(0, 100 * SECOND, SECOND):
        shown = rows.take(rows.times == time)
        if len(shown.times):
            answers = memory.look_up(shown.values, shown.times)
            np.testing.assert_allclose(answers.numbers, expected.numbers[rows.times == time], atol=1e-4)
            assert (answers.ids == expected.ids[rows.times == time]).all()
        if in_two_streams:
            memory = memory.observe(shown._replace(labels=np.where(shown.labels == 1, 0, shown.labels)))
            comes_now = (rows.labels == 1) & (arrivals == time)
            late_labels = np.where(comes_now, LATE_CLICK, NOT_KNOWN).astype(np.uint8)
            memory = memory.observe(rows._replace(labels=late_labels).take(comes_now.any(1)))
        else:
            memory = memory.observe(shown)
        if time % (20 * SECOND) == 0:
            save_memory(tmp_path / "memory", memory)
            memory = load_memory(tmp_path / "memory", LIVE)


def test_a_frozen_memory_ends_with_training_and_keeps_later_clicks_for_later_rows(pieces):
    rows = draw(0)
    is_training = rows.times < 70 * SECOND
    training = rows.take(is_training)
    end = training.times.max()
    assert ((training.labels == 1) & (training.times[:, None] + training.delays > end)).any()
    memory, _ = replay(Memory.empty(FROZEN), pieces(training), period_horizons(training.times, 4))
    memory = with_held_out(memory, pieces(rows.take(~is_training)))
    held_out = np.flatnonzero(~is_training)
    values = memory.look_up(rows.values[held_out], rows.times[held_out])
    assert_as_known(values, rows, held_out, np.full(len(held_out), end))

    assert memory.newest == rows.times.max()
    last_click = memory.pending.times[-1]
    values = memory.look_up(rows.values[:8], np.full(8, 500 * SECOND))
    assert_as_known(values, rows, range(8), np.full(8, last_click))


@pytest.mark.parametrize("design", [LIVE, FROZEN], ids=["live", "frozen"])
def test_a_row_without_a_time_sees_a_click_that_is_newer_than_every_impression(design):
    row = draw(0).take([0])
    row = row._replace(labels=np.uint8([[1, 0]]), weights=np.float32([1]), delays=np.array([[SECOND, 0]]))
    values = Memory.empty(design).observe(row).look_up(row.values, np.array([NO_MOMENT]))
    assert np.expm1(values.numbers[0, :2]) == pytest.approx([1, 1])
    assert values.numbers[0, -2:].tolist() == [1, 1]
    assert (values.ids[0, 0], values.ids[0, 2 * LENGTH]) == (row.items[0, 0], MISSING)


def test_a_late_click_in_an_unknown_slot_leaves_no_fewer_rows_than_clicks():
    row = draw(0).take([0])._replace(weights=np.float32([1]), delays=None)
    shown = row._replace(labels=np.uint8([[0, 0]]), miss_weights=None)
    click = row._replace(labels=np.uint8([[LATE_CLICK, NOT_KNOWN]]), miss_weights=np.float32([[5, 5]]))
    values = Memory.empty(LIVE).observe(shown).observe(click).look_up(row.values, np.array([NO_MOMENT]))
    assert np.expm1(values.numbers[0, :4]) == pytest.approx([1, 1, 1, 1])


@pytest.mark.parametrize("offset", [-1.5, 1.0])
def test_a_rate_is_that_of_the_reference_slot_also_where_clicks_are_common(offset):
    rng = np.random.default_rng(0)
    rows = 100_000
    offsets = np.tile([offset, 0.0], (rows, 1))
    clicks = rng.random(rows) < expit(logit(0.5) + offset)  # on an item far better than the average, 0.2
    weights = miss_weights(offsets, ((0,), (1, 0)), (0.2, 0.02))
    assert clicks.sum() / np.where(clicks, 1, weights[:, 0]).sum() == pytest.approx(0.5, abs=0.01)
    buys = (rng.random(rows) < expit(logit(0.2) + offset)) & (rng.random(rows) < 0.1)  # of an average item
    assert buys.sum() / np.where(buys, 1, weights[:, 1]).sum() == pytest.approx(0.02, rel=0.12)


def answers_in_training(design, pieces, rows):
    design = replace(design, added=(LastRow(),))
    if design.lag:
        design = replace(design, stale_share=0.5, span=100 * SECOND)
    rule = None if design.lag else period_horizons(rows.times, 5)
    return replayed(design, pieces(rows), rule, training_pieces=3)


@seeds
@pytest.mark.parametrize("lag", [None, 1, 1000, 5 * SECOND])
def test_a_request_sees_neither_its_own_labels_nor_the_order_of_any_rows(pieces, monkeypatch, seed, lag):
    # The clock trails traffic this sparse, by an amount that depends on the rows with which a block ends.
    monkeypatch.setattr("autoctr_cli.features.memory.replay._BLOCK_ROWS", ROWS)
    design = replace(LIVE, lag=lag)
    rows = draw(seed)
    before = answers_in_training(design, pieces, rows)

    order = np.random.default_rng(seed).permutation(ROWS)
    shuffled = answers_in_training(design, pieces, rows.take(order))
    np.testing.assert_allclose(shuffled.numbers, before.numbers[order], atol=1e-4)
    assert (shuffled.ids == before.ids[order]).all()

    inside = rows.requests == rows.requests[np.argsort(rows.times)[ROWS // 2]]
    flipped = np.where(inside[:, None], rows.labels == 0, rows.labels).astype(np.uint8)
    after = answers_in_training(design, pieces, rows._replace(labels=flipped))
    assert (after.numbers[inside] == before.numbers[inside]).all()
    assert (after.ids[inside] == before.ids[inside]).all()
    assert (after.numbers != before.numbers).any()


def test_an_outage_hits_a_whole_request_whatever_the_first_key():
    rows = draw(0)
    rows = rows._replace(times=rows.times * 0, values=rows.values[:, ::-1])
    outages = simulated_outages(replace(LIVE, stale_share=0.5), rows).reshape(REQUESTS, SIZE)
    assert (outages == outages[:, :1]).all()
    assert 10 < np.count_nonzero(outages[:, 0]) < 30


def test_one_misdated_request_moves_no_clock_of_a_memory_without_users():
    rows = draw(0)._replace(delays=None, weights=np.ones(ROWS, np.float32))
    memory = Memory.empty(replace(LIVE, user=None)).observe(rows)
    stray = rows._replace(times=np.full(ROWS, 10**6 * SECOND))
    assert memory.observe(stray._replace(requests=np.full(ROWS, 7, np.uint64))).newest == memory.newest
    assert memory.observe(stray).newest == stray.times[0]
