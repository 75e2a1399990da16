"""Planned shapes and costs against real tensors, thop and the paper."""

import numpy as np
import pytest
import torch

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.base import Shape, Style
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import InputColumns, grouping
from autoctr_cli.nn.space.named import NAMED, PAPER_BASELINES
from autoctr_cli.nn.space.plan import InputSizes, check_blocks, make_plan
from autoctr_cli.nn.space.spec import SpaceSpec

BOTH = {"output": ["dense", "embedding"]}
SIZES = {"units": [3, 4, 8], **BOTH}  # 4 is the width, which needs no mending
TYPES = buildable_types(
    {"mlp": {"layers": [1, 3], "dropout": ["recipe", 0.3], **SIZES}}
    | dict.fromkeys(("cross", "outer", "gate", "attention"), SIZES)
    | dict.fromkeys(("fm", "dp", "cat"), BOTH)
)
FEATURES = {
    "dense": InputSizes(3, (), 4),
    "sparse": InputSizes(0, (5, 7, 3), 4),
    "mixed": InputSizes(3, (5, 7, 3), 4, linear=1.0),
    "grouped": InputSizes(
        2, (5, 7, 3, 4), 4, 1.0, InputColumns(("age", "price"), ("user", "ad", "site", "price"))
    ),
}
GROUPS = grouping({"ads": ["ad", "price"], "context": ["site"], "users": ["user", "age"]})


@pytest.mark.parametrize(
    "recipe", [Recipe(), Recipe(batch_norm=True, dropout=0.1)], ids=["plain", "normalised"]
)
@pytest.mark.parametrize("kind", FEATURES)
def test_random_networks_have_their_planned_shapes_and_costs(kind, recipe):
    features, rng = FEATURES[kind], np.random.default_rng(recipe.batch_norm * 1)
    spec = SpaceSpec(TYPES, groups=GROUPS, drop_features=True) if features.names else SpaceSpec(TYPES)
    space, outputs = spec.space(features.columns), []
    for _ in range(20):
        architecture = space.sample(rng)
        plan = make_plan(architecture, TYPES, features, recipe)
        network = Network(plan)
        assert measure_cost(network) == plan.cost, architecture.describe()
        outputs.clear()
        for adapter in network.outlets:
            adapter.register_forward_hook(lambda _, __, output: outputs.append(output.shape))
        dense = torch.randn(6, plan.features.dense)
        rows = torch.randint(3, (6, len(plan.features.field_sizes)))
        with torch.autocast("cpu", torch.bfloat16, enabled=recipe.batch_norm):
            logits = network(Batch(dense, rows))
        logits.sum().backward()
        assert (logits.shape, logits.dtype) == ((6, 1), torch.float32)
        shapes = [step.output for step in plan.steps]
        assert outputs == [(6, s.fields, s.width) if s.fields else (6, s.dense) for s in shapes]
        assert all(weight.grad is not None for weight in network.blocks.parameters())


@pytest.mark.parametrize(
    ("dense", "fields", "printed"),
    [(13, 26, 22.74e6), (0, 23, 22.50e6), (3, 10, 21.66e6)],
    ids=["criteo", "avazu", "kdd"],
)
def test_four_times_deepfm_macs_are_the_flops_of_table_2(dense, fields, printed):
    plan = make_plan(PAPER_BASELINES["deepfm"], TYPES, InputSizes(dense, (10,) * fields, 16), Recipe())
    assert 4 * plan.cost.macs == pytest.approx(printed, rel=0.002)


@pytest.mark.parametrize(
    ("dense", "fields", "rows", "printed"),
    [(0, 23, 1_544_488, 30.34e6), (3, 10, 6_019_086, 101.73e6)],
    ids=["avazu", "kdd"],  # Criteo's printed count does not follow from Table 5; see docs/paper.md
)
def test_deepfm_has_the_parameters_of_table_2(dense, fields, rows, printed):
    features = InputSizes(dense, (rows, *[0] * (fields - 1)), 16)
    plan = make_plan(PAPER_BASELINES["deepfm"], TYPES, features, Recipe())
    assert plan.cost.params == pytest.approx(printed, rel=0.0002)


@pytest.mark.parametrize("name", NAMED)
def test_named_networks_can_be_planned_on_any_features(name):
    check_blocks(NAMED[name], TYPES, name)
    macs = {kind: make_plan(NAMED[name], TYPES, f, Recipe()).cost.macs for kind, f in FEATURES.items()}
    assert 0 < macs["dense"] < macs["sparse"] < macs["mixed"]


def test_the_head_reads_whatever_no_block_reads():
    blocks = Block("dp", ("sparse",)), Block("fm", (), (0,)), Block("dp", (), (0,))
    plan = make_plan(Architecture(blocks), TYPES, FEATURES["mixed"], Recipe())
    assert plan.heads == ((("dense", 1, 2), 3 + 1 + 6),)


def test_a_network_that_loses_every_block_is_a_linear_model():
    plan = make_plan(Architecture((Block("fm", ("sparse",)),)), TYPES, FEATURES["dense"], Recipe())
    network, dense = Network(plan), torch.randn(4, 3)
    assert plan.cost == Cost(macs=3, params=4)
    expected = dense @ network.head.weight.T + network.head.bias
    torch.testing.assert_close(network(Batch(dense, torch.zeros(4, 0, dtype=torch.long))), expected)


def test_limits_are_inclusive_and_optional():
    limits = Limits(), Limits(10, 20), Limits(macs=9), Limits(params=19)
    assert [limit.allow(Cost(10, 20)) for limit in limits] == [True, True, False, False]
    assert [Limits(width=width).allow(Cost(10, 20, 5)) for width in (4, 5)] == [False, True]


def block_cost(kind, inputs, **options):
    return TYPES[kind].plan(inputs, TYPES[kind].split_options(options)[0], Style())


@pytest.mark.parametrize(("a", "b", "out", "f", "d"), [(13, 20, 32, 26, 16), (100, 7, 5, 3, 8)])
def test_costs_follow_table_1_of_the_disclosure(a, b, out, f, d):
    assert block_cost("mlp", Shape(a, 0, d), units=out)[1] == Cost(a * out, a * out + out)
    cross = block_cost("cross", Shape(a, 0, d, Shape(b, 0, d)), units=out)[1]
    assert cross.params == (a + b + 2) * out
    assert cross.macs == (a + b) * out + 2 * out  # the table gives the leading term
    assert block_cost("dp", Shape(0, f, d))[1] == Cost(d * f**2, 0)
    assert block_cost("fm", Shape(0, f, d)) == (Shape(1, 0, d), Cost(f * d * 3, 0))
    assert block_cost("cat", Shape(a, f, d)) == (Shape(a + f * d, 0, d), Cost())


def test_a_cross_net_resizes_only_a_set_of_another_size():
    assert block_cost("cross", Shape(8, 0, 4, Shape(5, 0, 4)), units=8)[1].params == (5 + 2) * 8


def test_a_dot_processor_works_across_the_embeddings_of_several_blocks():
    towers = [
        Block("mlp", (group,), (), (("output", "embedding"), ("units", units)))
        for group, units in (("users", 4), ("ads", 9))
    ]
    architecture = Architecture((*towers, Block("dp", (), (0, 1))), GROUPS)
    network, seen = Network(make_plan(architecture, TYPES, FEATURES["grouped"], Recipe())), []
    for module in (*network.blocks, *network.outlets):
        module.register_forward_hook(lambda _, __, output: seen.append(output))
    network(Batch(torch.randn(6, 2), torch.randint(19, (6, 4))))
    users, _, ads, _, _, dots = seen
    assert network.outlets[0].mend is None
    ads = ads @ network.outlets[1].mend.weight.T + network.outlets[1].mend.bias
    pairs = (users, users), (users, ads), (ads, ads)
    torch.testing.assert_close(dots, torch.stack([(a * b).sum(1) for a, b in pairs], 1))


def test_a_block_reads_its_groups_columns_once_and_the_head_reads_the_rest():
    architecture = Architecture((Block("cat", ("ads", "dense")),), GROUPS)
    network, seen = Network(make_plan(architecture, TYPES, FEATURES["grouped"], Recipe())), []
    network.head.register_forward_hook(lambda _, inputs, __: seen.extend(inputs))
    dense, rows = torch.randn(6, 2), torch.randint(19, (6, 4))
    network(Batch(dense, rows))
    ad_price_user_site = network.table[rows[:, [1, 3, 0, 2]], :4]
    assert torch.equal(torch.cat(seen, 1), torch.cat([dense, ad_price_user_site.flatten(1)], 1))


def test_a_dropped_column_saves_its_table_and_its_inputs():
    whole, less = (
        make_plan(Architecture((), drop=drop), TYPES, FEATURES["grouped"], Recipe()).cost
        for drop in ((), ("ad", "price"))
    )
    inputs = 1 + 2 * 4
    assert (whole.macs - less.macs, whole.params - less.params) == (inputs, (7 + 4) * 5 + inputs)


@pytest.mark.parametrize(
    ("block", "width"),
    [
        (Block("dp", ("sparse",)), 6),
        (Block("mlp", ("dense",), (), (("output", "embedding"), ("units", 50))), 50),
        (Block("gate", ("dense",), (), (("units", 40),)), 40),
        (Block("outer", ("dense",), (), (("units", 5),)), 25),
    ],
)
def test_the_width_is_that_of_the_widest_layer(block, width):
    assert make_plan(Architecture((block,)), TYPES, FEATURES["mixed"], Recipe()).cost.width == width


def test_a_large_table_starts_as_normal_noise_throughout():
    network = Network(make_plan(Architecture(()), TYPES, InputSizes(0, (150_001,), 16), Recipe()))
    for part in network.table.split(10_000)[:-1]:
        assert (part.mean(), part.std()) == pytest.approx((0, 0.01), abs=2e-4)
    assert network.table[-1].abs().max() < 0.06
