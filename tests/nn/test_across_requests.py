"""Networks that look across a request: their operations, their batches, and what they learn."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, logit, softmax

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.requests import ALONE, MAX_REQUEST_ROWS
from autoctr_cli.features.encoding.columns import NumericColumn
from autoctr_cli.features.encoding.encoder import Encoded, Encoder, RequestColumn
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.across import across_requests
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import ACROSS_REQUESTS, buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.training import batches, loop
from autoctr_cli.nn.view import FeatureView

ENCODER = Encoder(
    Dialect("click"),
    (Label("click"),),
    (NumericColumn("x", "quantile", (), 0, 1),),
    (),
    request=RequestColumn("request", size=8),
)
LAYER = Block("mlp", ("dense",), (), (("units", 16),))
CPU = Hardware()


def make_plan_with(block_type, recipe, encoder=ENCODER):
    blocks = (LAYER, Block(block_type, (), (0,), (("units", 16),))) if block_type else (LAYER,)
    return make_plan(Architecture(blocks), buildable_types({}), FeatureView(encoder, recipe).features, recipe)


def make_rows(sizes, seed=0):
    """Shuffled rows in which each request has one click, by a softmax of 2 x. The true logits come too."""
    rng = np.random.default_rng(seed)
    requests = np.arange(len(sizes)).repeat(sizes)
    x = rng.normal(size=len(requests)) + rng.normal(size=len(sizes))[requests]
    shares = [softmax(2 * part) for part in np.split(x, np.cumsum(sizes)[:-1])]
    clicks = np.concatenate([rng.multinomial(1, part) for part in shares]).astype(np.uint8)
    order = rng.permutation(len(x))
    features = Encoded(
        x[order, None].astype(np.float32),
        np.ones((len(x), 1), np.uint8),
        np.empty((len(x), 0), np.int32),
        (requests[order] + 1).astype(np.uint64),
    )
    return Rows(features, clicks[order, None]), logit(np.concatenate(shares)[order].clip(1e-9, 1 - 1e-9))


def test_the_operations_over_many_requests_are_those_of_each_request_by_itself():
    torch.manual_seed(0)
    numbers = torch.tensor([0, 1, 0, 2, 1, 0, 3, 3, 3, 3, 3, 0]) + 5
    x = torch.randn(len(numbers), 3, 2, 4)
    many = across_requests(numbers)
    one = across_requests(torch.tensor(0))
    for number in numbers.unique():
        rows = numbers == number
        attended = many.attend(*x.unbind(1))[rows]
        torch.testing.assert_close(attended, one.attend(*x[rows].unbind(1)))
        queries, keys, values = x[rows, :, 0].unbind(1)
        torch.testing.assert_close(attended[:, 0], (queries @ keys.T / 2).softmax(1) @ values)
        logits = x[:, 0, 0, :1]
        columns = many.softmax_columns(logits)[rows]
        torch.testing.assert_close(columns, one.softmax_columns(logits[rows]))
        if rows.sum() > 1:
            torch.testing.assert_close((logits[rows] + columns[:, 1:2]).sigmoid(), logits[rows].softmax(0))


@pytest.mark.parametrize("block_type", ACROSS_REQUESTS)
def test_a_score_depends_on_its_own_request_alone_and_not_on_the_order(block_type):
    torch.manual_seed(0)
    recipe = Recipe(batch_norm=True)
    network = Network(make_plan_with(block_type, recipe))
    view = FeatureView(ENCODER, recipe)
    encoded = make_rows([1, 3, 700, 5, 600, MAX_REQUEST_ROWS + 1])[0].take()

    def score(rows):
        return network.predict(view.batch(rows), CPU)

    together = score(encoded)
    row_wise = score(encoded.alone())
    for request in (2, 3, 4):
        positions = np.flatnonzero(encoded.requests == request)[::-1]
        as_exported = view.batch(encoded.take(positions)._replace(requests=torch.tensor(True)))
        np.testing.assert_allclose(network(as_exported).detach(), together[positions], atol=1e-5)
        assert np.abs(together[positions] - row_wise[positions]).max() > 1e-3
    is_alone = np.isin(encoded.requests, [1, 6])
    np.testing.assert_allclose(together[is_alone], row_wise[is_alone], atol=1e-6)
    without_ids = encoded._replace(requests=np.full(len(row_wise), ALONE, np.uint64))
    np.testing.assert_allclose(score(without_ids), row_wise, atol=1e-6)


@pytest.mark.parametrize("block_type", ACROSS_REQUESTS)
def test_the_planned_cost_is_the_measured_one(block_type):
    plan = make_plan_with(block_type, Recipe(batch_norm=True))
    measured = measure_cost(Network(plan))
    assert (measured.macs, measured.params) == (plan.cost.macs, plan.cost.params)


def test_data_without_requests_gets_the_row_wise_network():
    flat = replace(ENCODER, request=None)
    assert make_plan_with("context", Recipe(), flat) == make_plan_with(None, Recipe(), flat)


@pytest.mark.parametrize("is_resident", [True, False])
def test_an_epoch_has_each_request_once_and_whole(monkeypatch, is_resident):
    monkeypatch.setattr(batches, "_fits", lambda *_: is_resident)
    monkeypatch.setattr(batches, "_CPU_PART_ROWS", 64)
    rows, _ = make_rows([*range(1, 20), 70])
    request_of = dict(zip(rows.features.dense[:, 0].tolist(), rows.features.requests.tolist(), strict=True))
    stream = batches.shuffled_batches(
        rows, FeatureView(ENCODER, Recipe()), 32, np.random.default_rng(0), CPU.device
    )
    seen = []
    while sum(map(len, seen)) < len(rows):
        batch = next(stream)
        assert len(batch) in (32, 96)
        counted = batch.weights[:, 0] > 0
        for number in batch.requests[counted].unique():
            seen.append([request_of[x] for x in batch.numbers[batch.requests == number, 0].tolist()])
    sizes = [*range(1, 20), 70]
    assert sorted(seen) == [[request] * size for request, size in enumerate(sizes, 1)]


def test_splitting_a_batch_cuts_no_request():
    requests = torch.tensor([0, 1, 0, 2, 2, 2, 2, 2, 3, 4, 5])
    parts = Batch(torch.zeros(11, 0), torch.zeros(11, 0), requests=requests).split(2)
    assert [part.requests.tolist() for part in parts] == [[0, 1, 0], [2] * 5, [3, 4], [5]]


@pytest.mark.parametrize(
    ("block_type", "listwise"), [*itertools.product(ACROSS_REQUESTS, [0]), ("context", 2)]
)
def test_a_block_across_the_request_learns_the_competition_and_stays_calibrated(block_type, listwise):
    sizes = np.random.default_rng(0).integers(2, 9, 1500)
    recipe = Recipe(lr=0.02, schedule="one_cycle", epochs=3, batch_size=256, listwise=listwise)
    valid, true_logits = make_rows(sizes, seed=1)
    data = loop.TrainingSet(make_rows(sizes)[0], valid, FeatureView(ENCODER, recipe))
    trained = loop.train(loop.new_state(make_plan_with(block_type, recipe), recipe, data, CPU, 0), data)
    row_wise = trained.best_network().predict(data.view.batch(valid.take().alone()), CPU)
    best_possible = valid.logloss(true_logits[:, None])
    assert trained.best.loss < best_possible + 0.02 < valid.logloss(row_wise) - 0.08
    for logits in (trained.best.valid_logits, row_wise):
        assert expit(logits).mean() == pytest.approx(valid.click_rate, rel=0.07)


def test_a_network_learns_relevance_apart_from_the_offsets():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 1)).astype(np.float32)
    positions = np.where(x[:, 0] > 0, 1, 2).astype(np.uint8)  # the old ranker put the better rows first
    table = np.float32([[0], [1], [-1]])
    clicks = (rng.random(x.shape) < expit(0.5 * x + table[positions])).astype(np.uint8)
    features = Encoded(x, np.ones(x.shape, np.uint8), np.empty((len(x), 0), np.int32), positions=positions)
    rows = Rows(features, clicks, position_table=table)
    recipe = Recipe(lr=0.02, schedule="one_cycle", epochs=3, batch_size=256)
    data = loop.TrainingSet(rows, rows, FeatureView(ENCODER, recipe))
    network = loop.train(
        loop.new_state(make_plan_with(None, recipe), recipe, data, CPU, 0), data
    ).best_network()
    assert np.abs(network.predict(data.view.batch(features), CPU) - 0.5 * x).mean() < 0.1
