"""Whatever the fused trainer lacks is trained by autograd, without the caller asking for it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn import pooling
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.blocks.mlp import Mlp, MlpTower
from autoctr_cli.nn.fused.step import FusedStep
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS, InputColumns
from autoctr_cli.nn.space.plan import InputSizes, SequenceField, make_plan
from autoctr_cli.nn.training import optimisers
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.nn.training.step import AutogradStep

ROWS = 64
RECIPE = Recipe(batch_size=ROWS, width=4)
UNITS = (("units", 8),)
MLP = Block("mlp", KINDS, options=UNITS)
# Two numbers, an item, and a sequence of three more items.
FEATURES = InputSizes(
    dense=2,
    field_sizes=(8, 0),
    width=4,
    names=InputColumns(("age", "price"), ("item", "item")),
    lists=(1, 3),
    sequences=(SequenceField(0, aged=False),),
)


class Negated(Mlp):
    """A block whose module is a subclass of a built-in one, with a `forward` of its own."""

    def build(self, inputs, options, style):
        return self.Tower(inputs.flat, options["units"], options["layers"], style)

    class Tower(MlpTower):
        def forward(self, inputs):
            return -super().forward(inputs)


class LayerNormed(Mlp):
    """A block whose module is a built-in one, with another layer inside."""

    def build(self, inputs, options, style):
        tower = super().build(inputs, options, style)
        tower.norm = nn.LayerNorm(options["units"])
        return tower


class Renamed(Mlp):
    """A block type of a user's own that builds nothing but the built-in module."""


TYPES = buildable_types({}) | {"negated": Negated(), "layer_normed": LayerNormed(), "renamed": Renamed()}


def start(block, loss=None):
    torch.manual_seed(0)
    architecture = Architecture((block,), groups=(("ad", ("item", "price")),))
    network = Network(make_plan(architecture, TYPES, FEATURES, RECIPE))
    return TrainingState(network, RECIPE, Hardware(), seed=0, loss=loss)


def make_batch():
    """Return rows that are clicked if their item is odd."""
    ids = torch.randint(2, 8, (ROWS, 4), dtype=torch.int32)
    return Batch(torch.randn(ROWS, 2), ids, labels=(ids[:, :1] % 2).float())


def assert_learns(state):
    """Train, and check the step's predictions against the labels and against the network's own modules."""
    for _ in range(100):
        state.step(make_batch(), 0.02)
    batch = make_batch()
    logits = state.predict([batch])
    assert np.array_equal(logits > 0, batch.labels.numpy() == 1)
    assert logits == pytest.approx(state.network.predict(batch, Hardware()), abs=1e-3)


@pytest.mark.parametrize("block", [MLP, MLP._replace(type="renamed")], ids=Block.describe)
def test_built_in_modules_get_the_fused_step(block):
    state = start(block)
    assert type(state.train_step) is FusedStep
    assert_learns(state)


@pytest.mark.parametrize(
    "block",
    [
        MLP._replace(type="cross"),
        MLP._replace(type="negated"),
        MLP._replace(type="layer_normed"),
        MLP._replace(options=(("output", "embedding"), ("units", 4))),
        MLP._replace(raw=("ad",)),
    ],
    ids=Block.describe,
)
def test_a_block_without_kernels_trains_by_autograd(block):
    state = start(block)
    assert type(state.train_step) is AutogradStep
    assert_learns(state)


def test_a_pooling_without_kernels_trains_by_autograd(monkeypatch):
    class Halved(pooling.AttentionPooling):
        def forward(self, *arguments):
            return super().forward(*arguments) / 2

    monkeypatch.setattr(pooling, "AttentionPooling", Halved)
    state = start(MLP)
    assert type(state.train_step) is AutogradStep
    assert_learns(state)


def test_an_optimiser_without_a_kernel_trains_by_autograd(monkeypatch):
    class Clipped(optimisers.SparseAdam):
        def step(self, grad, lr):
            super().step(grad.clamp(-0.01, 0.01), lr)

    monkeypatch.setattr(optimisers, "table_optimiser_type", lambda *_: Clipped)
    state = start(MLP)
    assert (type(state.train_step), type(state.train_step.table_optimiser)) == (AutogradStep, Clipped)
    assert_learns(state)


@pytest.mark.parametrize("block", [MLP, MLP._replace(type="cross")], ids=["fused", "autograd"])
def test_a_training_minimises_the_loss_that_it_is_given(block):
    state = start(block, loss=lambda logits, batch: (logits - 3).square().mean())
    for _ in range(200):
        state.step(replace(make_batch(), labels=None), 0.02)
    assert state.predict([make_batch()]) == pytest.approx(3, abs=0.3)
