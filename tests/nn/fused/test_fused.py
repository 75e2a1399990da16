"""The compiled kernels against autograd over the plain modules."""

import copy
import os
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.features.layout import AGE_BINS
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.fused import products as product_kernel
from autoctr_cli.nn.fused.loss import fuse_loss, fuse_losses
from autoctr_cli.nn.fused.network import FusedNetwork
from autoctr_cli.nn.fused.optimisers import CompiledAdam, CompiledTable
from autoctr_cli.nn.fused.registry import has_kernels
from autoctr_cli.nn.fused.step import FusedStep
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.nn.space.plan import InputSizes, SequenceField, make_plan
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.choose_step import choose_step
from autoctr_cli.nn.training.loss import BinaryCrossEntropy, WithListwise
from autoctr_cli.nn.training.optimisers import make_optimisers
from autoctr_cli.nn.training.step import AutogradStep, loss_terms

TYPES = block_types({"mlp": {"units": [5, 16, 37]}, "fm": {}, "dp": {}, "context": {}})
FEATURES = {
    "narrow": InputSizes(3, (7, 4, 9), 3, 2.0),
    "many fields": InputSizes(17, (5,) * 37, 16, 1.0),
    "wide": InputSizes(0, (6,) * 17, 35),
    "one field": InputSizes(1, (6,), 1),
    "numbers": InputSizes(19, (), 8),
    "histories": InputSizes(
        2,
        (5, 8, 6, 0, 0, 0),
        18,
        1.0,
        None,
        (1, 4, 1, 19, 3, 1),
        tuple(map(SequenceField, (0, 2, 0), (False, True, True))),
    ),
    "means": InputSizes(
        2, (5, 8, 0, 0), 6, 1.0, None, (1, 1, 4, 3), (SequenceField(0, True, True), SequenceField(1, True))
    ),
}
ARCHITECTURES = {
    "product": product_network(21),
    "deepfm": deepfm(2, 32),
    "tower": Architecture((Block("mlp", KINDS, (), (("dropout", 0.4), ("layers", 3), ("units", 7))),)),
    "dots of all": Architecture((Block("dp", KINDS), Block("fm", (SPARSE,), (0,)), Block("dp", (), (1,)))),
    "of numbers": Architecture(
        (Block("fm", (DENSE,)), Block("dp", (DENSE,)), Block("dp", (SPARSE,), (0, 1)))
    ),
}


def draw(features, rows):
    starts, columns, aged = np.cumsum([0, *features.field_sizes]), [torch.empty(rows, 0).int()], 0
    for field, slots in enumerate(features.slots):
        if field >= features.table_fields:
            field, has_ages, _ = features.sequences[field - features.table_fields]
            aged += slots * has_ages
        ids = torch.randint(features.field_sizes[field], (rows, slots)).int()
        columns.append(ids.masked_fill(torch.rand(rows, 1) < 0.2, MISSING) + starts[field])
    ages = torch.randint(AGE_BINS, (rows, aged)).int() if aged else None
    shape = (rows, len(features.chains))
    labels = (torch.rand(shape) < 0.4).float()
    batch = Batch(
        torch.randn(rows, features.dense), torch.cat(columns, 1), labels, 2 * torch.rand(shape), ages
    )
    if not features.has_requests:
        return batch
    batch.weights[-2:] = 0
    requests = (torch.rand(rows) < 0.3).cumsum(0).int()
    relative = torch.randn(rows, features.relative) if features.relative else None
    return replace(batch, requests=requests, relative=relative, offsets=torch.randn(shape))


def build(architecture, features, recipe):
    torch.manual_seed(0)
    network = Network(make_plan(architecture, TYPES, features, recipe))
    with torch.no_grad():
        network.table.normal_(std=0.5 / features.width**0.5)
        for weight in network.parameters():
            if weight.dim() == 1:
                weight += 0.3 * torch.randn_like(weight)
        for name, weight in network.named_parameters():
            if name.endswith((".query", ".gate.weight")):
                weight.normal_()
    assert has_kernels(network)
    return network


def compare(architecture, features, recipe, rows, bf16=False, tolerance=2e-4, loss=None):
    loss = loss or BinaryCrossEntropy(features.chains)
    plain, batch = build(architecture, features, recipe), draw(features, rows)
    ours, sums = copy.deepcopy(plain), np.zeros(features.table_shape, np.float32)
    fused = FusedNetwork(ours, rows, bf16, sums)

    def assert_near(actual, expected):
        actual = torch.as_tensor(actual)
        expected = expected.detach()
        actual = actual.view(torch.bfloat16) if actual.dtype == torch.int16 else actual
        assert (actual.reshape(expected.shape) - expected).float().norm() <= tolerance * (
            expected.float().norm() + 0.02
        )

    plain.table.requires_grad_()
    torch.manual_seed(1)  # both cut the same dropout masks
    outputs = plain.all_logits(batch)
    offsets = 0 if batch.offsets is None else batch.offsets
    terms = zip(outputs, loss_terms(len(outputs), batch), strict=True)
    expected_loss = sum(share * loss(logits + offsets, judged) for logits, (share, judged) in terms)
    expected_loss.backward()
    torch.manual_seed(1)
    fused.load(batch)
    fused.lookups.grad_rows[:] = fused.lookups.ids
    fused.forward(training=True)
    assert_near(fuse_losses(loss, fused.logits, fused.grad_logits)(batch), expected_loss)
    fused.backward()
    for weight, expected in zip(ours.parameters(), plain.parameters(), strict=True):
        if expected.numel():
            assert_near(sums if weight is ours.table else fused.weight_grads[weight], expected.grad)
    for actual, expected in zip(ours.buffers(), plain.buffers(), strict=True):
        assert_near(actual, expected)
    other = draw(features, max(rows - 2, 1))
    assert_near(fused.predict(other), plain.eval()(other))


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("rows", "batch_norm", "dropout"), [(1, False, 0), (33, True, 0.3), (16, False, 0.2)]
)
def test_values_and_gradients_are_those_of_autograd(architecture, features, rows, batch_norm, dropout):
    compare(
        ARCHITECTURES[architecture], FEATURES[features], Recipe(batch_norm=batch_norm, dropout=dropout), rows
    )


def context(raw, inputs):
    return Block("context", raw, inputs, (("units", 9),))


LAYER = Block("mlp", KINDS, (), (("units", 19),))
ACROSS = {
    "on top": Architecture((LAYER, context((), (0,)))),
    "softmax alone": Architecture((LAYER,)),
    "raw inputs": Architecture((Block("fm", KINDS), context(KINDS, (0,)))),
    "twice": Architecture(
        (LAYER, context((), (0,)), LAYER._replace(inputs=(1,)), context((), (0, 2)), Block("dp", KINDS))
    ),
}


@pytest.mark.parametrize("architecture", ACROSS)
@pytest.mark.parametrize(
    ("relative", "chains", "listwise", "recipe"),
    [(5, ((0,),), 0.7, Recipe(batch_norm=True, dropout=0.3)), (1, ((0,), (1, 0)), 0, Recipe())],
)
def test_networks_across_the_request_have_the_gradients_of_autograd(
    architecture, relative, chains, listwise, recipe
):
    features = replace(FEATURES["narrow"], has_requests=True, relative=relative, chains=chains)
    loss = WithListwise(BinaryCrossEntropy(chains), listwise) if listwise else None
    compare(ACROSS[architecture], features, recipe, 41, loss=loss)


@pytest.mark.parametrize("features", ["narrow", "numbers", "histories"])
@pytest.mark.parametrize("chains", [((0,), (1,)), ((0, 2), (1, 0, 2), (2,))], ids=["apart", "following"])
@pytest.mark.parametrize(
    "architecture",
    [
        deepfm(2, 32),
        replace(deepfm(2, 9), sharing=Sharing(((0, 2), (1,)), tower=5)),
        replace(product_network(21), sharing=Sharing(experts=3, units=19)),
        Architecture((), sharing=Sharing(tower=6, experts=4, units=8)),
    ],
    ids=Architecture.describe,
)
def test_a_multi_label_network_too(architecture, features, chains):
    features = replace(FEATURES[features], chains=chains)
    compare(architecture, features, Recipe(batch_norm=True, dropout=0.2), 33)
    compare(architecture, features, Recipe(batch_norm=True), 256, True, 0.25)


@pytest.mark.parametrize("features", FEATURES)
def test_random_architectures_too(features):
    space, rng = SpaceSpec(TYPES).space(FEATURES[features].columns), np.random.default_rng(0)
    for number in range(8):
        compare(space.sample(rng), FEATURES[features], Recipe(batch_norm=number % 2 == 0), 24)


@pytest.mark.parametrize("features", ["narrow", "many fields", "histories"])
@pytest.mark.parametrize("architecture", ["product", "deepfm", "of numbers"])
def test_bf16_is_near(architecture, features):
    tolerance = 0.04 if architecture == "of numbers" else 0.2  # rounding turns some ReLUs on or off
    compare(ARCHITECTURES[architecture], FEATURES[features], Recipe(batch_norm=True), 256, True, tolerance)


def train_with(step, batches):
    """Take a step on each batch, every other one without weights, and return the losses and the weights."""
    losses = [
        float(step(replace(batch, weights=None) if number % 2 else batch, 0.01 / (1 + number % 3)))
        for number, batch in enumerate(batches)
    ]
    step.table_optimiser.flush()
    return losses, step.network.state_dict()


def assert_trains_as_torch_does(step, start, recipe):
    """Compare a step over a copy of the network `start` with autograd and the optimisers of a GPU."""
    batches = [draw(start.plan.features, rows) for rows in [12, 12, 5] * 5]
    network = copy.deepcopy(start)
    reference = AutogradStep(network, step.loss, make_optimisers(network, recipe), Hardware())
    losses, weights = train_with(step, batches)
    expected_losses, expected_weights = train_with(reference, batches)
    assert losses == pytest.approx(expected_losses, rel=1e-3)
    assert not torch.allclose(weights["table"], start.table)
    torch.testing.assert_close(weights, expected_weights, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(("threads", "step_type"), [(8, AutogradStep), (1, FusedStep)])
@pytest.mark.parametrize(("l2", "size"), [(0, 300), (0.01, 300), (0.01, 9)], ids=["sparse", "lazy", "whole"])
def test_steps_with_compiled_optimisers_follow_those_of_torch(threads, step_type, l2, size):
    features = InputSizes(2, (size,) * 3, 17, 1.0)
    recipe = Recipe(batch_size=12, embedding_l2=l2, weight_decay=0.3)
    start = build(deepfm(1, 8), features, recipe)
    loss = BinaryCrossEntropy(features.chains)
    step = choose_step(copy.deepcopy(start), loss, recipe, Hardware(threads=threads))
    assert type(step) is step_type
    assert all(isinstance(optimiser, CompiledAdam | CompiledTable) for optimiser in step.optimisers)
    assert_trains_as_torch_does(step, start, recipe)


@dataclass(frozen=True)
class Listwise:
    """Cross-entropy plus a softmax over each request's rows. A request is the rows that share a first id."""

    chains: tuple

    def __call__(self, logits, batch):
        same_request = batch.ids[:, :1] == batch.ids[:, 0]
        log_shares = logits[:, 0].expand(len(batch), -1).masked_fill(~same_request, -1e4).log_softmax(1)
        listwise = -(batch.labels[:, 0] * log_shares.diagonal()).mean()
        return BinaryCrossEntropy(self.chains)(logits, batch) + listwise


class Doubled(BinaryCrossEntropy):
    """A subclass, whose parent's kernel would give half its value."""

    def __call__(self, logits, batch):
        return 2 * super().__call__(logits, batch)


@pytest.mark.parametrize("chains", [((0,),), ((0,), (1, 0))], ids=["one label", "two labels"])
@pytest.mark.parametrize("loss_type", [Listwise, Doubled])
def test_a_loss_without_a_kernel_gives_the_gradients_and_weights_of_autograd(loss_type, chains):
    features = replace(FEATURES["narrow"], chains=chains)
    loss = loss_type(chains)
    compare(deepfm(2, 32), features, Recipe(batch_norm=True, dropout=0.2), 33, loss=loss)

    recipe = Recipe(batch_size=12, embedding_l2=0.01)
    start = build(deepfm(1, 8), features, recipe)
    step = choose_step(copy.deepcopy(start), loss, recipe, Hardware())
    assert type(step) is FusedStep
    assert_trains_as_torch_does(step, start, recipe)


@pytest.mark.parametrize("chains", [((0,),), ((0,), (1, 0))], ids=["one label", "two labels"])
def test_the_kernel_of_the_cross_entropy_takes_soft_labels(monkeypatch, chains):
    monkeypatch.setattr(torch.autograd, "grad", None)  # so that only the kernel can pass
    shape = (9, len(chains))
    batch = Batch(torch.empty(9, 0), torch.empty(9, 0), torch.rand(shape), 2 * torch.rand(shape))
    logits = (3 * torch.randn(shape)).requires_grad_()
    expected = BinaryCrossEntropy(chains)(logits, batch)
    expected.backward()
    grad_logits = np.ones(shape[::-1], np.float32)
    loss = fuse_loss(BinaryCrossEntropy(chains), logits.detach().numpy().T.copy(), grad_logits)(batch)
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert pytest.approx(logits.grad.numpy(), abs=1e-6) == grad_logits.T


def test_a_cross_entropy_of_fewer_labels_than_the_network_has_is_refused():
    with pytest.raises(ValueError, match="1 labels, but the network has 2"):
        fuse_loss(BinaryCrossEntropy(((0,),)), *np.zeros((2, 2, 5), np.float32))


@pytest.mark.parametrize("shape", [(1, 1, 32), (7, 300, 70), (64, 128, 129)])
@pytest.mark.parametrize("turned", ["", "a", "b"])
def test_the_product_is_that_of_torch(monkeypatch, shape, turned):
    monkeypatch.setattr(product_kernel, "_SLOW_BLAS", True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    (rows, depth, columns), out = shape, torch.ones(shape[0], shape[2] + 1)
    a = torch.randn(depth, rows).T if turned == "a" else torch.randn(rows, depth)
    b = torch.randn(columns, depth).T if turned == "b" else torch.randn(depth, columns)
    product_kernel.bind_product(a, b, out[:, :-1])()
    torch.testing.assert_close(out, torch.cat([a @ b, torch.ones(rows, 1)], 1), atol=1e-4, rtol=1e-4)


KERNEL = """
import numpy as np
from autoctr_cli.core.compiled import compiled
from autoctr_cli.nn.fused.simd import LANES, exp, load, store

@compiled
def kernel(x):
    for at in range(0, len(x), LANES):
        store(x, (at,), exp(load(x, (at,))))

x = -np.arange(22, dtype=np.float32)
kernel(x[:21])
np.testing.assert_allclose(x, [*np.exp(-np.arange(21.0)), -21], rtol=1e-5)
print(sum(kernel.stats.cache_misses.values()))
"""


def test_workers_compile_a_kernel_once_and_need_no_writable_cache(tmp_path):
    def start(**variables):
        variables = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
        return subprocess.Popen(
            [sys.executable, tmp_path / "kernel.py"], stdout=subprocess.PIPE, env=variables
        )

    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "__pycache__").touch()  # no folder can be made there, even by root
    blocked = str(tmp_path / "__pycache__")
    shared = [start(NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2)]
    alone = start(
        HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CPU_NAME="generic"
    )  # with the narrowest vectors
    assert sorted(worker.communicate()[0].strip() for worker in shared) == [b"0", b"1"]
    assert alone.communicate()[0].strip() == b"1"
