"""Sampling, neighbours and vectors, against a space small enough to list."""

import itertools

import numpy as np
import pytest

from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.named import NAMED
from autoctr_cli.nn.space.space import Space, SpaceExhausted

TYPES = block_types({"mlp": {"units": [8, 16]}, "fm": {}, "dp": {}})
BLOCKS = [Block("fm"), Block("dp"), *(Block("mlp", options=(("units", n),)) for n in (8, 16))]
RAW = [(), ("dense",), ("sparse",), KINDS]
FULL, SMALL = Space(TYPES, KINDS), Space(TYPES, KINDS, slots=2)


def genomes():
    """Every filling of two slots, with the network that it stands for."""
    first = [kind._replace(raw=raw) for kind in BLOCKS for raw in RAW]
    second = [block._replace(inputs=inputs) for block in first for inputs in [(), (0,)]]
    return {genome: Architecture(genome).canonical() for genome in itertools.product(first, second)}


def one_gene_apart(left, right):
    changed = [(a, b) for a, b in zip(left, right, strict=True) if a != b]
    if len(changed) != 1:
        return False
    ((a, b),) = changed
    genes = ((a.type, a.options) != (b.type, b.options)) + (a.raw != b.raw) + (a.inputs != b.inputs)
    return genes == 1 or not (b.raw or b.inputs)


@pytest.mark.parametrize("groups", [KINDS, ("dense",), ("sparse",)])
def test_samples_and_neighbours_are_canonical_admitted_and_distinct(groups):
    space, rng = Space(TYPES, groups), np.random.default_rng(0)
    for _ in range(10):
        parent = space.sample(rng)
        family = [parent, *space.neighbours(parent, 10, rng)]
        assert len({member.key for member in family}) == len(family) > 5
        assert all(member == member.canonical(groups) and space.admits(member) for member in family)


def test_the_same_seed_gives_the_same_architectures():
    def draw(seed):
        rng = np.random.default_rng(seed)
        return FULL.neighbours(FULL.sample(rng), 5, rng)

    assert draw(1) == draw(1) != draw(2)


def test_samples_cover_every_size():
    rng = np.random.default_rng(0)
    assert {len(FULL.sample(rng).blocks) for _ in range(400)} == set(range(1, 8))


@pytest.mark.parametrize("seed", range(6))
def test_neighbours_are_exactly_the_networks_one_gene_away(seed):
    rng, networks = np.random.default_rng(seed), genomes()
    parent = SMALL.sample(rng)
    # A link to an empty block is no part of a network, so a mutation cannot revive it.
    layouts = [
        genome
        for genome, network in networks.items()
        if network == parent and (genome[0].raw or not genome[1].inputs)
    ]
    expected = {
        network
        for genome, network in networks.items()
        if network.blocks and any(one_gene_apart(layout, genome) for layout in layouts)
    }
    assert set(SMALL.neighbours(parent, 500, rng)) == expected - {parent}


def test_excluded_neighbours_are_not_offered():
    rng = np.random.default_rng(0)
    parent = SMALL.sample(rng)
    kept, *tried = SMALL.neighbours(parent, 500, rng)
    assert SMALL.neighbours(parent, 500, rng, {child.key for child in tried}) == [kept]


def test_sampling_lists_a_small_space_once_and_then_says_so():
    space, rng, seen = Space(TYPES, KINDS, slots=1), np.random.default_rng(0), set()
    for _ in range(len(BLOCKS) * 3):
        seen.add(space.sample(rng, seen).key)
    assert seen == {Architecture((kind._replace(raw=raw),)).key for kind in BLOCKS for raw in RAW[1:]}
    with pytest.raises(SpaceExhausted):
        space.sample(rng, seen)


def test_a_tight_limit_holds_for_samples_and_neighbours():
    space = Space(TYPES, KINDS, affordable=lambda found: [b.type for b in found.blocks] == ["fm"])
    rng = np.random.default_rng(0)
    parent = space.sample(rng)
    family = {member.blocks for member in [parent, *space.neighbours(parent, 100, rng)]}
    assert family == {(Block("fm", raw),) for raw in RAW[1:]}


@pytest.mark.parametrize(
    "blocks",
    [
        (),
        (Block("fm", KINDS),) * 8,
        (Block("attention", KINDS),),
        (Block("mlp", KINDS),),
        (Block("fm", KINDS, (), (("units", 8),)),),
        NAMED["deepfm_small"].canonical().blocks,
    ],
    ids=["empty", "too long", "other type", "option missing", "other option", "other width"],
)
def test_networks_outside_the_space_are_not_admitted(blocks):
    assert not FULL.admits(Architecture(blocks))


def test_a_network_that_reads_a_missing_group_is_not_admitted():
    assert not Space(TYPES, ("sparse",)).admits(Architecture((Block("fm", KINDS),)))


def test_a_vector_holds_type_raw_inputs_links_and_width_per_slot():
    blocks = Block("dp", ("sparse",)), Block("mlp", KINDS, (0,), (("units", 16),))
    assert Space(TYPES, KINDS, slots=3).vector(Architecture(blocks)).reshape(3, -1).tolist() == [
        [*(0, 0, 1), *(0, 0, 1, 0), *(0, 0), 0],
        [*(1, 0, 0), *(0, 0, 0, 1), *(1, 0), 2],
        [0] * 10,
    ]


def test_distinct_networks_have_distinct_vectors():
    networks = set(genomes().values())
    assert len({SMALL.vector(network).tobytes() for network in networks}) == len(networks) > 200
