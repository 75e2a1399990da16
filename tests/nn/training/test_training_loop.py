"""Views, batches and the training loop, on rows whose true click probabilities are known."""

import itertools
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.special import expit

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import log_odds, logloss
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.training import batches, loop
from autoctr_cli.nn.view import FeatureView

CPU = Hardware()
VALUES = 8
PLAIN = Recipe(lr=0.02, batch_size=128, epochs=12, width=4)
TUNED = replace(
    PLAIN,
    schedule="one_cycle",
    embedding_l2=0.001,
    weight_decay=0.01,
    dropout=0.1,
    batch_norm=True,
    bins=4,
    linear=1.0,
    base_rate_head=True,
)


def make_encoder(numeric, categorical, values=VALUES):
    """Value i of each vocabulary was seen `values + 1 - i` times."""
    column = NumericColumn("x", "quantile", (), 0, 1)
    vocabulary = Vocabulary("c", pa.array(map(str, range(values))), np.arange(values + 1, 1, -1))
    return Encoder(Dialect("label"), (Label("label"),), (column,) * numeric, (vocabulary,) * categorical)


def make_rows(count, numeric, categorical, seed):
    """Rows and their true logits. The categories have effects of their own and an interaction."""
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(count, numeric)).astype(np.float32)
    ids = rng.integers(2, 2 + VALUES, (count, categorical), dtype=np.int32)
    signs = ids % 2 * 2 - 1
    logits = 1.5 * dense.sum(1) + 0.7 * signs.sum(1) + 1.5 * signs.prod(1) * bool(categorical) - 0.5
    features = Encoded(dense, (1 + 64 * expit(dense)).astype(np.uint8), ids)
    return Rows(features, (rng.random(count) < expit(logits)).astype(np.uint8)[:, None]), logits


def make_data(recipe, rows=2000, numeric=2, categorical=2, values=VALUES):
    train, valid = make_rows(rows, numeric, categorical, 0)[0], make_rows(1000, numeric, categorical, 1)[0]
    return loop.TrainingSet(train, valid, FeatureView(make_encoder(numeric, categorical, values), recipe))


def start(recipe, data, hardware=CPU, seed=0):
    plan = make_plan(deepfm(1, 16), buildable_types({}), data.view.features, recipe)
    return loop.new_state(plan, recipe, data, hardware, seed)


def fit(recipe, data, hardware=CPU, seed=0, **limit):
    return loop.train(start(recipe, data, hardware, seed), data, **limit)


def table_rows(view, bins, ids):
    return view.batch(Encoded(np.empty((len(ids), 0)), bins, ids)).ids


def test_a_view_turns_rare_values_unknown_and_gives_each_field_its_own_rows():
    view = FeatureView(make_encoder(1, 2), Recipe(rare_below=7, bins=4))
    ids, bins = np.array([[0, 1], [4, 5], [9, 2], [2, 4]]), np.array([[0], [16], [17], [64]], np.uint8)
    assert view.features.field_sizes == (5, 5, 5)
    assert table_rows(view, bins, ids).tolist() == [[0, 6, 10], [4, 5, 11], [0, 7, 12], [2, 9, 14]]


def test_hashing_bounds_a_field_and_keeps_unknown_and_missing_apart():
    view = FeatureView(make_encoder(0, 1), Recipe(), hash_size=5)
    assert view.features.field_sizes == (5,)
    assert table_rows(view, None, np.arange(10)[:, None]).ravel().tolist() == [0, 1, *[2, 3, 4] * 3][:10]


@pytest.mark.parametrize("count", [7, 300, 301, 1000, 1021, 1022])
@pytest.mark.parametrize("subset", [False, True])
@pytest.mark.parametrize("room", [0, 1 << 30], ids=["streamed", "resident"])
def test_each_epoch_has_every_row_once_across_windows(monkeypatch, count, subset, room):
    monkeypatch.setattr(batches, "_CPU_RESIDENT_BYTES", room)
    monkeypatch.setattr(batches, "_WINDOW_ROWS", 170)
    chosen = np.arange(count) * (2 if subset else 1)
    numbers = np.arange(chosen[-1] + 1)[:, None]
    features = Encoded(numbers.astype(np.float32), numbers[:, :0], numbers % 7)
    rows = Rows(features, (numbers % 3 == 0).astype(np.uint8), chosen if subset else None)
    view, rng = FeatureView(make_encoder(1, 1), Recipe()), np.random.default_rng(0)
    stream, orders = batches.shuffled_batches(rows, view, 30, rng, CPU.device), []
    for _ in range(3):
        epoch = list(itertools.islice(stream, batches.batches_per_epoch(rows, 30)))
        assert all(len(batch) == 30 for batch in epoch[:-1])
        whole = Batch.join(epoch)
        dense, ids, labels = whole.numbers.flatten(), whole.ids.flatten(), whole.labels.flatten()
        assert len(dense) == len(dense.unique()) == count - (count % 30 == 1)
        assert np.isin(dense, chosen).all()
        assert (ids == dense % 7).all()
        assert (labels == (dense % 3 == 0)).all()
        orders.append(tuple(dense.tolist()))
    assert len(set(orders)) == 3


@pytest.mark.parametrize("recipe", [PLAIN, TUNED, replace(TUNED, bins=0)], ids=["plain", "tuned", "no bins"])
@pytest.mark.parametrize(("numeric", "categorical"), [(2, 2), (2, 0), (0, 2)])
def test_training_comes_close_to_the_true_probabilities(recipe, numeric, categorical):
    data = make_data(recipe, numeric=numeric, categorical=categorical)
    labels = data.valid.clicks
    best = logloss(labels, make_rows(1000, numeric, categorical, 1)[1])
    base = logloss(labels, np.full(1000, log_odds(labels.mean())))
    assert logloss(labels, fit(recipe, data).best.valid_logits[:, 0]) < best + 0.2 * (base - best)


@pytest.mark.parametrize(
    ("hardware", "values"), [(Hardware(bf16=True), VALUES), (CPU, 5000)], ids=["bf16", "lazy table"]
)
def test_a_fast_path_learns_as_well_as_the_plain_one(hardware, values):
    data = make_data(TUNED)
    plain, fast = fit(TUNED, data), fit(TUNED, make_data(TUNED, values=values), hardware)
    losses = [logloss(data.valid.clicks, trained.best.valid_logits[:, 0]) for trained in (plain, fast)]
    assert losses[1] == pytest.approx(losses[0], abs=0.015)


def test_streamed_and_resident_rows_train_the_same_network(monkeypatch):
    data = make_data(TUNED)
    resident = fit(TUNED, data).best.valid_logits
    monkeypatch.setattr(batches, "_CPU_RESIDENT_BYTES", 0)
    assert np.array_equal(fit(TUNED, data).best.valid_logits, resident)


def test_the_seed_decides_the_result():
    recipe = replace(TUNED, epochs=1)
    first, again, other = (fit(recipe, make_data(recipe), seed=seed).best.valid_logits for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_constant_rate_stops_at_the_first_rise_and_keeps_the_epoch_before():
    recipe = replace(PLAIN, epochs=50, batch_norm=True, batch_size=50)
    data = make_data(recipe, rows=200)
    stopped = fit(recipe, data)
    epochs = stopped.rows_seen // 200
    assert 2 < epochs < 50
    shorter = [fit(replace(recipe, epochs=count), data) for count in range(1, epochs)]
    losses = [logloss(data.valid.clicks, trained.best.valid_logits[:, 0]) for trained in shorter]
    assert (np.diff(losses) < 0).all()
    torch.testing.assert_close(
        stopped.best_network().state_dict(), shorter[-1].best_network().state_dict(), rtol=0, atol=0
    )
    assert np.array_equal(stopped.best.valid_logits, shorter[-1].best.valid_logits)


@pytest.mark.parametrize("share", [0.3, 0.75])
@pytest.mark.parametrize(
    ("recipe", "values"),
    [(replace(PLAIN, epochs=4), VALUES), (TUNED, VALUES), (replace(TUNED, lr=0.3), 5000)],
    ids=["sparse Adam", "whole table", "lazy table"],
)
def test_a_saved_state_goes_on_as_if_it_had_never_stopped(recipe, values, share):
    data = make_data(recipe, values=values)
    whole = fit(recipe, data, rungs=[loop.Rung(share, None)])
    state, other = start(recipe, data), start(recipe, data, seed=1)
    assert loop.train(state, data, rungs=[loop.Rung(share, 0.0)]).rows_seen < whole.rows_seen
    other.restore(state.dump())
    for each in (other, state):
        continued = loop.train(each, data, rungs=[loop.Rung(share, 0.0)])
        assert (continued.rows_seen, continued.best.loss) == (whole.rows_seen, whole.best.loss)
        torch.testing.assert_close(continued.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)
        torch.testing.assert_close(continued.best.weights, whole.best.weights, rtol=0, atol=0)


def test_a_last_batch_of_one_row_and_predicting_one_row_both_work():
    data = make_data(TUNED, rows=2 * TUNED.batch_size + 1)
    trained = fit(TUNED, data)
    assert (trained.rows_seen, trained.seconds_needed) == (2 * TUNED.batch_size * TUNED.epochs, None)
    alone = trained.best_network().predict(data.view.batch(data.valid.take(np.array([3]))), CPU)
    assert alone == pytest.approx(trained.best.valid_logits[3:4], abs=1e-5)


def test_training_without_time_left_still_returns_a_validated_network():
    trained = fit(TUNED, make_data(TUNED), seconds=0)
    assert (trained.seconds_needed > 0, trained.rows_seen) == (True, TUNED.batch_size)
    assert np.isfinite(trained.best.valid_logits).all()


@pytest.mark.parametrize(("batch_size", "place"), [(128, "validation rows"), (4, "training loss")])
def test_a_nan_ends_training_with_the_reason(batch_size, place):
    recipe = replace(PLAIN, batch_size=batch_size)
    data = make_data(recipe)
    data.train.features.dense[::2] = np.nan
    with pytest.raises(loop.Diverged, match=place):
        fit(recipe, data)


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Hardware.choose("auto", "fp32", 2) == Hardware("cpu", False, 2)
    with pytest.raises(UserError, match="device=cpu"):
        Hardware.choose("cuda", "auto", 1)
