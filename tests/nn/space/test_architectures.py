"""The canonical form against brute force, and the JSON format."""

import itertools
import json

import numpy as np
import pytest

from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.named import NAMED
from autoctr_cli.nn.space.plan import check_blocks

DENSE, SPARSE = ("dense",), ("sparse",)


def reorderings(blocks):
    """The same graph under every numbering in which links point backwards."""
    for order in itertools.permutations(range(len(blocks))):
        moved = [blocks[i]._replace(inputs=tuple(sorted(map(order.index, blocks[i].inputs)))) for i in order]
        if all(source < position for position, block in enumerate(moved) for source in block.inputs):
            yield tuple(moved)


def look_alike_graphs(size):
    """Every wiring of `size` equal blocks, where ties are hardest to break."""
    subsets = [
        [links for n in range(position + 1) for links in itertools.combinations(range(position), n)]
        for position in range(size)
    ]
    for wiring in itertools.product(*subsets):
        yield tuple(Block("fm", () if links else SPARSE, links) for links in wiring)


def test_keys_are_equal_exactly_when_graphs_are_the_same():
    pairs = {(min(reorderings(g)), Architecture(g).canonical().key) for g in look_alike_graphs(5)}
    # There are 302 directed acyclic graphs on five unlabelled nodes (OEIS A003087).
    assert len(pairs) == len({graph for graph, _ in pairs}) == len({key for _, key in pairs}) == 302


@pytest.mark.parametrize("seed", range(10))
def test_the_canonical_form_is_one_fixed_reordering(seed):
    rng, blocks = np.random.default_rng(seed), []
    for position in range(6):
        links = tuple(np.flatnonzero(rng.random(position) < 0.3).tolist())
        raw = [DENSE, SPARSE, ()][rng.integers(3 if links else 2)]
        blocks.append(Block("mlp", raw, links, (("units", int(rng.choice([8, 16]))),)))
    orders = set(reorderings(blocks))
    (canonical,) = {Architecture(order).canonical() for order in orders}
    assert canonical.blocks in orders
    assert canonical.canonical() == canonical


def test_any_one_difference_changes_the_key():
    first, second = Block("dp", SPARSE), Block("mlp", DENSE, (0,), (("units", 8),))
    changes = [{}, {"type": "own"}, {"raw": SPARSE}, {"inputs": ()}, {"options": (("units", 9),)}]
    networks = [(first, second._replace(**change)) for change in changes] + [(first, second, second)]
    assert len({Architecture(blocks).canonical().key for blocks in networks}) == len(networks)


def test_empty_blocks_go_in_a_cascade():
    blocks = Block("fm"), Block("dp", (), (0,)), Block("fm", (), (0, 1)), Block("dp", DENSE, (2,))
    assert Architecture(blocks).canonical().blocks == (Block("dp", DENSE),)


def test_a_missing_group_takes_its_readers_with_it():
    blocks = Block("dp", DENSE), Block("dp", (), (0,)), Block("fm", DENSE + SPARSE, (1,))
    assert Architecture(blocks).canonical(SPARSE).blocks == (Block("fm", SPARSE),)


def test_repeated_and_unordered_inputs_count_once():
    blocks = Block("dp", SPARSE + DENSE + SPARSE), Block("fm", (), (0, 0))
    assert Architecture(blocks).canonical().blocks == (Block("dp", DENSE + SPARSE), Block("fm", (), (0,)))


@pytest.mark.parametrize("name", NAMED)
def test_an_architecture_survives_its_file_and_other_documents(tmp_path, name):
    NAMED[name].save(tmp_path / "net.json")
    loaded = Architecture.load(tmp_path / "net.json")
    assert (loaded, loaded.key) == (NAMED[name], NAMED[name].key)
    assert parse(Architecture, json.loads(json.dumps(plain(loaded))), "journal") == loaded


def test_a_written_file_may_leave_out_empty_lists_and_order_options_freely():
    block = {"units": 8, "type": "attention", "raw": ["sparse"], "layers": 1, "heads": 2}
    found = Architecture.from_json({"blocks": [block, {"type": "fm", "inputs": [0]}]})
    assert found.describe() == "0=attention[8,heads=2,layers=1](sparse) 1=fm(0)"


@pytest.mark.parametrize(
    ("blocks", "problem"),
    [
        (None, "blocks"),
        ([{"type": "fm"}] * 65, "at most 64"),
        (["fm"], 'block 0 needs a "type"'),
        ([{"type": "fm", "raw": "dense"}], 'block 0: "raw"'),
        ([{"type": "fm", "raw": ["text"]}], "block 0.*reads 'text'"),
        ([{"type": "fm", "raw": ["dense"], "raw_b": ["sparse"]}], "block 0.*one input set"),
        ([{"type": "cross", "units": 8, "inputs_b": [0]}], 'block 0: "inputs_b"'),
        ([{"type": "fm", "output": "embeddings"}], "block 0.*'dense' or 'embedding'"),
        *(([{"type": "mlp", "units": 8, "dropout": rate}], "'dropout'") for rate in (1, -0.1, "high")),
        ([{"type": "mlp", "units": 8, "layers": 5000}], "at most 64 'layers'"),
        ([{"type": "fm"}, {"type": "fm", "inputs": [1]}], 'block 1: "inputs"'),
        ([{"type": "fm"}, {"type": "fm", "inputs": [-1]}], 'block 1: "inputs"'),
        ([{"type": "fm"}, {"type": "fm", "inputs": [False]}], 'block 1: "inputs"'),
        ([{"type": "mlp", "units": [8]}], "block 0: options"),
        ([{"type": "mpl"}], "block 0.*Did you mean 'mlp'"),
        ([{"type": "mlp"}], "block 0.*units"),
        ([{"type": "fm", "input": 0}], "block 0.*input"),
        *(([{"type": "mlp", "units": units}], "whole number") for units in (0, 1.5, "8", True, 10**9)),
    ],
)
def test_a_bad_architecture_file_is_refused_with_its_place(tmp_path, blocks, problem):
    path = tmp_path / "net.json"
    path.write_text(json.dumps({"blocks": blocks}))
    with pytest.raises(UserError, match=rf"net\.json.*{problem}"):
        check_blocks(Architecture.load(path), buildable_types({}), str(path))
