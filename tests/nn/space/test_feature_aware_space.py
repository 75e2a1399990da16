"""Feature groups, dropped columns, second input sets and bases in the extended space."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.config import build_config
from autoctr_cli.cli.overrides import read_overrides
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS, InputColumns, grouping
from autoctr_cli.nn.space.named import NAMED, deepfm
from autoctr_cli.nn.space.plan import InputSizes, make_plan
from autoctr_cli.nn.space.semantics import describe_meaning, propagate
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.report.diagram import graph

(EXTENDED,) = read_overrides(["blocks=extended"], sweep=False)
TYPES = block_types(build_config(COMMANDS["search"], EXTENDED)["blocks"]["types"])
COLUMNS = InputColumns(("age", "price"), ("uid", "city", "ad_id", "site"))
GROUPS = grouping({"ad": ["ad_id", "price"], "context": ["site"], "user": ["uid", "city", "age"]})
SPEC = SpaceSpec(TYPES, groups=GROUPS, drop_features=True)
SPACE = SPEC.space(COLUMNS)
UNITS = (("units", 32),)


def samples(space, count):
    rng = np.random.default_rng(0)
    return [space.sample(rng) for _ in range(count)]


def test_groups_propagate_by_each_blocks_function():
    blocks = (
        Block("mlp", ("user",), (), UNITS),
        Block("dp", ("ad", "user")),
        Block("cat", ("context",), (1,)),
        Block("cross", (), (0,), UNITS, ("context",)),
        Block("mlp", ("dense",), (), UNITS),
    )
    assert [describe_meaning(meaning) for meaning in propagate(blocks, TYPES, COLUMNS, GROUPS)] == [
        "user",
        "ad-user interaction",
        "context + ad-user interaction",
        "context-user interaction",
        "ad + user",
    ]


def test_a_drawing_shows_groups_what_goes_to_the_head_and_what_was_left_out():
    architecture = Architecture((Block("dp", ("ad", "user")),), GROUPS, drop=("city",))
    nodes = graph(architecture, COLUMNS, TYPES)
    assert [(node.label, node.sources, node.note) for node in nodes] == [
        ("ad", (), ""),
        ("context", (), ""),
        ("user", (), ""),
        ("0: dp", (0, 2), "ad-user interaction"),
        ("head", (1, 3), "without column city"),
    ]
    assert (
        graph(replace(architecture, drop=("site",)), COLUMNS, TYPES)[-1].note
        == "without group context (site)"
    )


def test_samples_and_their_neighbours_are_canonical_and_survive_their_file():
    rng = np.random.default_rng(1)
    for parent in samples(SPACE, 25):
        for member in (parent, *SPACE.neighbours(parent, 4, rng), *SPACE.extensions(parent, 4, rng)):
            assert SPACE.admits(member)
            assert SPACE.adopt(member) == member
            assert Architecture.from_json(json.loads(json.dumps(member.to_json()))) == member


def test_every_order_of_a_network_with_second_sets_has_one_canonical_form():
    for architecture in samples(replace(SPACE, slots=5), 60):
        assert {SPACE.express(order, architecture.drop) for order in architecture.orders()} == {architecture}


def test_equal_blocks_are_told_apart_by_the_set_that_reads_them():
    fm = Block("fm", ("sparse",))
    one, other = (SPACE.express([fm, fm, Block("cross", ("ad",), (a,), UNITS, (), (1 - a,))]) for a in (0, 1))
    assert one == other


def test_one_network_has_one_form():
    def key(block, drop=()):
        return SPACE.express([block], drop).key

    assert key(Block("dp", ("ad", "context", "user"))) == key(Block("dp", KINDS))
    assert key(Block("dp", ("ad", "user")), ["site"]) == key(Block("dp", KINDS), ["site"])
    assert key(Block("mlp", KINDS, (), (("layers", 1), *UNITS))) == key(Block("mlp", KINDS, (), UNITS))
    assert key(Block("cross", KINDS, (), UNITS, KINDS)) == key(Block("cross", (), (), UNITS, KINDS))
    assert key(Block("dp", KINDS), ["site"]) != key(Block("dp", KINDS))


def test_distinct_architectures_have_distinct_vectors():
    found = set(samples(SPACE, 300))
    assert len({SPACE.vector(architecture).tobytes() for architecture in found}) == len(found)


def test_proposals_suit_inputs_to_the_function_of_a_block():
    firsts = [architecture.blocks[0] for architecture in samples(replace(SPACE, slots=1), 1500)]
    grouped = [block for block in firsts if block.raw[0] not in KINDS]
    sizes = {kind: Counter(len(b.raw) for b in grouped if b.type == kind) for kind in ("dp", "mlp")}
    assert sizes["dp"][1] == 0 < sizes["dp"][2]  # an interaction crosses groups
    assert sizes["mlp"][1] > 1.5 * sizes["mlp"][2]  # a transform is a tower
    pairs = [(b.raw, b.raw_b) for b in grouped if b.raw_b and b.raw_b[0] not in KINDS]
    assert np.mean([not set(a) & set(b) for a, b in pairs]) > 0.6


def test_mutations_drop_columns_and_groups_and_bring_them_back():
    parent, rng = SPACE.express([Block("dp", KINDS)], ["site"]), np.random.default_rng(0)
    drops = {child.drop for child in SPACE.neighbours(parent, 300, rng)}
    assert {(), ("site", "uid"), ("ad_id", "price", "site")} <= drops


def test_some_column_is_always_kept():
    assert not SPACE.admits(SPACE.express([Block("cat", KINDS)], COLUMNS.names))


@pytest.mark.parametrize("groups", [1, 2, 9])
def test_any_number_of_groups_gives_a_space(groups):
    names = tuple(f"c{i}" for i in range(groups))
    space = replace(SPEC, groups=grouping({f"g{name}": [name] for name in names})).space(
        InputColumns((), names)
    )
    assert len(set(samples(space, 20))) > 10


@pytest.mark.parametrize("name", [name for name, each in NAMED.items() if each.blocks])
@pytest.mark.parametrize(
    "spec", [SPEC, SpaceSpec({k: TYPES[k] for k in ("fm", "dp")})], ids=["wide", "narrow"]
)
def test_a_base_stays_as_it_is_and_keeps_its_links_to_the_head(name, spec):
    base, rng = NAMED[name], np.random.default_rng(0)
    space = replace(spec, base=base, slots=3).space(COLUMNS)
    parents = samples(space, 10)
    family = [*parents, *itertools.chain(*(space.neighbours(parent, 5, rng) for parent in parents))]
    for member in family:
        assert member.blocks[: len(base.blocks)] == base.blocks
        assert len(member.blocks) <= len(base.blocks) + 3
        assert set(base.head_blocks()) <= set(member.head_blocks())
        assert not member.drop
    added = [block for member in family for block in member.blocks[len(base.blocks) :]]
    assert any(set(block.links) & set(base.head_blocks()) for block in added)


def test_a_merged_network_feeds_the_head_all_that_its_parts_did():
    base, found = Architecture((Block("fm", ("sparse",)),)), deepfm(2, 32)
    merged = found.merged_into(base)
    assert merged.describe() == "base 1=mlp[32](dense,sparse) 2=mlp[32](1) 3=fm(dense,sparse)"
    assert make_plan(merged, TYPES, InputSizes(2, (5, 5), 4), Recipe()).heads[0].sources == ("dense", 0, 2, 3)
    assert merged.merged_into(base) == merged
    again = Architecture((Block("dp", KINDS),)).merged_into(merged)
    assert make_plan(again, TYPES, InputSizes(2, (5, 5), 4), Recipe()).heads[0].sources == (
        "dense",
        0,
        2,
        3,
        4,
    )
