"""Planned shapes and costs against real tensors, thop and the paper."""

import numpy as np
import pytest
import torch

from autoctr_cli.blocks.base import Cost, Style
from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.model.measure import measure_cost
from autoctr_cli.model.network import Network
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.block import Block
from autoctr_cli.space.limits import Limits
from autoctr_cli.space.named import NAMED, PAPER_BASELINES
from autoctr_cli.space.plan import Features, check_blocks, make_plan
from autoctr_cli.space.space import Space

TYPES = buildable_types({"mlp": {"units": [3, 8]}})
FEATURES = {
    "dense": Features(3, (), 4),
    "sparse": Features(0, (5, 7, 3), 4),
    "mixed": Features(3, (5, 7, 3), 4, linear=1.0),
}


@pytest.mark.parametrize("style", [Style(), Style(batch_norm=True, dropout=0.1)], ids=["plain", "normalised"])
@pytest.mark.parametrize("kind", FEATURES)
def test_random_networks_have_their_planned_shapes_and_costs(kind, style):
    features, rng = FEATURES[kind], np.random.default_rng(style.batch_norm * 1)
    space, outputs = Space(TYPES, tuple(features.groups)), []
    for _ in range(12):
        architecture = space.sample(rng)
        plan = make_plan(architecture, TYPES, features, style)
        network = Network(plan)
        assert measure_cost(network) == plan.cost, architecture.describe()
        outputs.clear()
        for block in network.blocks:
            block.register_forward_hook(lambda _, __, output: outputs.append(output.shape))
        dense, rows = torch.randn(6, features.dense), torch.randint(15, (6, len(features.field_sizes)))
        with torch.autocast("cpu", torch.bfloat16, enabled=style.batch_norm):
            logits = network(dense, rows)
        logits.sum().backward()
        assert (logits.shape, logits.dtype) == ((6,), torch.float32)
        assert outputs == [(6, step.output.flat) for step in plan.steps]
        assert all(weight.grad is not None for weight in network.blocks.parameters())


@pytest.mark.parametrize(
    ("dense", "fields", "printed"),
    [(13, 26, 22.74e6), (0, 23, 22.50e6), (3, 10, 21.66e6)],
    ids=["criteo", "avazu", "kdd"],
)
def test_four_times_deepfm_macs_are_the_flops_of_table_2(dense, fields, printed):
    plan = make_plan(PAPER_BASELINES["deepfm"], TYPES, Features(dense, (10,) * fields, 16), Style())
    assert 4 * plan.cost.macs == pytest.approx(printed, rel=0.002)


@pytest.mark.parametrize(
    ("dense", "fields", "rows", "printed"),
    [(0, 23, 1_544_488, 30.34e6), (3, 10, 6_019_086, 101.73e6)],
    ids=["avazu", "kdd"],  # Criteo's printed count does not follow from Table 5; see docs/paper.md
)
def test_deepfm_has_the_parameters_of_table_2(dense, fields, rows, printed):
    features = Features(dense, (rows, *[0] * (fields - 1)), 16)
    plan = make_plan(PAPER_BASELINES["deepfm"], TYPES, features, Style())
    assert plan.cost.params == pytest.approx(printed, rel=0.0002)


@pytest.mark.parametrize("name", NAMED)
def test_named_networks_can_be_planned_on_any_features(name):
    check_blocks(NAMED[name], TYPES, name)
    macs = {kind: make_plan(NAMED[name], TYPES, f, Style()).cost.macs for kind, f in FEATURES.items()}
    assert 0 < macs["dense"] < macs["sparse"] < macs["mixed"]


def test_the_head_reads_whatever_no_block_reads():
    blocks = Block("dp", ("sparse",)), Block("fm", (), (0,)), Block("dp", (), (0,))
    plan = make_plan(Architecture(blocks), TYPES, FEATURES["mixed"], Style())
    assert plan.head_sources == ("dense", 1, 2)
    assert plan.head_inputs == 3 + 1 + 6


def test_a_network_that_loses_every_block_is_a_linear_model():
    plan = make_plan(Architecture((Block("fm", ("sparse",)),)), TYPES, FEATURES["dense"], Style())
    network, dense = Network(plan), torch.randn(4, 3)
    assert plan.cost == Cost(macs=3, params=4)
    expected = dense @ network.head.weight[0] + network.head.bias
    torch.testing.assert_close(network(dense, torch.zeros(4, 0, dtype=torch.long)), expected)


def test_limits_are_inclusive_and_optional():
    limits = Limits(), Limits(10, 20), Limits(macs=9), Limits(params=19)
    assert [limit.allow(Cost(10, 20)) for limit in limits] == [True, True, False, False]
