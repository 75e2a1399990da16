"""The compiled kernels against autograd over the plain modules."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.features.memory.design import AGE_BINS
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.fused import products as product_kernel
from autoctr_cli.nn.fused.network import FusedNetwork, can_fuse
from autoctr_cli.nn.fused.step import CpuSteps, FusedSteps
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.nn.space.plan import Attended, Features, make_plan
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.steps import AutogradSteps

TYPES = block_types({"mlp": {"units": [5, 16, 37]}, "fm": {}, "dp": {}})
FEATURES = {
    "narrow": Features(3, (7, 4, 9), 3, 2.0),
    "many fields": Features(17, (5,) * 37, 16, 1.0),
    "wide": Features(0, (6,) * 17, 35),
    "one field": Features(1, (6,), 1),
    "numbers": Features(19, (), 8),
    "histories": Features(
        2,
        (5, 8, 6, 0, 0, 0),
        18,
        1.0,
        None,
        (1, 4, 1, 19, 3, 1),
        tuple(map(Attended, (0, 2, 0), (False, True, True))),
    ),
    "means": Features(
        2, (5, 8, 0, 0), 6, 1.0, None, (1, 1, 4, 3), (Attended(0, False, True), Attended(1, True))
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
        if field >= features.own_fields:
            field, has_ages, _ = features.sequences[field - features.own_fields]
            aged += slots * has_ages
        ids = torch.randint(features.field_sizes[field], (rows, slots)).int()
        columns.append(ids.masked_fill(torch.rand(rows, 1) < 0.2, MISSING) + starts[field])
    ages = torch.randint(AGE_BINS, (rows, aged)).int() if aged else None
    shape = (rows, len(features.chains))
    labels = (torch.rand(shape) < 0.4).float()
    return Batch(
        torch.randn(rows, features.dense), torch.cat(columns, 1), labels, 2 * torch.rand(shape), ages
    )


def build(architecture, features, recipe):
    torch.manual_seed(0)
    network = Network(make_plan(architecture, TYPES, features, recipe))
    with torch.no_grad():
        network.table.normal_(std=0.5 / features.width**0.5)
        for weight in (each for each in network.parameters() if each.dim() == 1):
            weight += 0.3 * torch.randn_like(weight)
        for query in (
            each for name, each in network.named_parameters() if name.endswith((".query", ".gate.weight"))
        ):
            query.normal_()
    assert can_fuse(network.plan)
    return network


def compare(architecture, features, recipe, rows, bf16=False, tolerance=2e-4):
    plain, batch = build(architecture, features, recipe), draw(features, rows)
    ours, sums = copy.deepcopy(plain), np.zeros(features.table_shape, np.float32)
    fused = FusedNetwork(ours, rows, bf16, sums)

    def assert_near(found, expected):
        found, expected = torch.as_tensor(found), expected.detach()
        found = found.view(torch.bfloat16) if found.dtype == torch.int16 else found
        assert (found.reshape(expected.shape) - expected).float().norm() <= tolerance * (
            expected.float().norm() + 0.02
        )

    plain.table.requires_grad_()
    torch.manual_seed(1)  # both cut the same dropout masks
    loss = plain.loss(plain(batch), batch)
    loss.backward()
    torch.manual_seed(1)
    fused.take(batch)
    fused.lookups.places[:] = fused.lookups.ids
    assert_near(fused.differentiate(), loss)
    for weight, expected in zip(ours.parameters(), plain.parameters(), strict=True):
        if expected.numel():
            assert_near(sums if weight is ours.table else fused.program.grads[weight], expected.grad)
    for found, expected in zip(ours.buffers(), plain.buffers(), strict=True):
        assert_near(found, expected)
    other = draw(features, 2 * rows + 1)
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


@pytest.mark.parametrize("kind", [CpuSteps, FusedSteps])
@pytest.mark.parametrize(("l2", "size"), [(0, 300), (0.01, 300), (0.01, 9)], ids=["sparse", "lazy", "whole"])
def test_steps_follow_those_of_torch(kind, l2, size):
    features = Features(2, (size,) * 3, 17, 1.0)
    recipe = Recipe(batch_size=12, embedding_l2=l2, weight_decay=0.3)
    start, batches = build(deepfm(1, 8), features, recipe), [draw(features, n) for n in [12, 12, 5] * 5]
    found = []
    for steps in (each(copy.deepcopy(start), recipe, Hardware()) for each in (kind, AutogradSteps)):
        for number, batch in enumerate(batches):
            steps.step(replace(batch, weights=None) if number % 2 else batch, 0.01 / (1 + number % 3))
        steps.table.flush()
        found.append(steps.network.state_dict())
    assert not torch.allclose(found[0]["table"], start.table)
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 32), (7, 300, 70), (64, 128, 129)])
@pytest.mark.parametrize("turned", ["", "a", "b"])
def test_the_product_is_that_of_torch(monkeypatch, shape, turned):
    monkeypatch.setattr(product_kernel, "_SLOW_BLAS", True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    (rows, depth, columns), out = shape, torch.ones(shape[0], shape[2] + 1)
    a = torch.randn(depth, rows).T if turned == "a" else torch.randn(rows, depth)
    b = torch.randn(columns, depth).T if turned == "b" else torch.randn(depth, columns)
    product_kernel.multiplying(a, b, out[:, :-1])()
    torch.testing.assert_close(out, torch.cat([a @ b, torch.ones(rows, 1)], 1), atol=1e-4, rtol=1e-4)


def test_other_blocks_are_left_to_autograd():
    types, features = block_types({"mlp": {}, "cross": {}}), FEATURES["narrow"]
    blocks = (
        Block("cross", KINDS, (), (("units", 8),)),
        Block("mlp", KINDS, (), (("output", "embedding"), ("units", 8))),
    )
    assert not any(can_fuse(make_plan(Architecture((each,)), types, features, Recipe())) for each in blocks)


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
    assert sorted(each.communicate()[0].strip() for each in shared) == [b"0", b"1"]
    assert alone.communicate()[0].strip() == b"1"
