"""Every searcher on the extended space, beside a base and under limits; and what `grow` and `rl` add."""

from dataclasses import replace

import numpy as np
import pytest

from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.config import build_config, config_groups
from autoctr_cli.cli.overrides import read_overrides
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.columns import InputColumns, grouping
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.search.searchers.base import read_searcher
from autoctr_cli.search.trial import Trial

(EXTENDED,) = read_overrides(["blocks=extended"], sweep=False)
TYPES = block_types(build_config(COMMANDS["search"], EXTENDED)["blocks"]["types"])
COLUMNS = InputColumns(("price",), ("uid", "noise", "ad_id"))
SPEC = SpaceSpec(
    TYPES, 4, groups=grouping({"ad": ["ad_id", "price"], "user": ["uid", "noise"]}), drop_features=True
)
QUICKER = {"evo": {"neighbours": 20}, "lanas": {"tries": 10}, "grow": {"candidates": 10}}


def new(kind, space):
    cls, options = read_searcher({"kind": kind} | QUICKER.get(kind, {}))
    return cls(space, options)


def told(searcher):
    return [trial.architecture for trial, _ in searcher.history]


@pytest.mark.parametrize("base", [None, deepfm(1, 8)], ids=["alone", "base"])
@pytest.mark.parametrize("kind", sorted(set(config_groups()["searcher"]) - {"joint"}))
def test_proposals_are_new_and_within_the_limits(kind, base, play):
    def small(architecture):
        return sum(dict(block.options).get("units", 0) for block in architecture.blocks) <= 100

    space = replace(replace(SPEC, base=base).space(COLUMNS), within_limits=small)
    proposals = told(play(new(kind, space), 16, 4))
    assert len(set(proposals)) == 16
    assert all(small(each) and space.admits(each) and space.adopt(each) == each for each in proposals)


@pytest.mark.parametrize("kind", ["evo", "rl"])
def test_a_searcher_learns_to_leave_out_a_harmful_column(kind):
    searcher = new(kind, replace(SPEC, slots=2).space(COLUMNS))
    for number in range(150):
        rng, initial = np.random.default_rng(number), number < 30
        found = searcher.space.sample(rng, searcher.taken([])) if initial else searcher.ask([], rng)
        loss = 0.5 + sum(-0.02 if name == "noise" else 0.03 for name in found.drop) + rng.normal(0, 0.002)
        searcher.tell(
            Trial(number, "initial" if initial else "search", found, Recipe(), 0), Outcome("ok", loss)
        )
    if kind == "rl":
        chances = dict(zip(searcher.space.droppable, searcher.controller.drop_logits.tolist(), strict=True))
        assert max(chances, key=chances.get) == "noise"
    else:
        assert sum(each.drop == ("noise",) for each in told(searcher)[-30:]) > 20


def test_the_controller_can_encode_every_architecture_of_the_space():
    space = replace(SPEC, base=deepfm(1, 8)).space(COLUMNS)
    searcher, rng = new("rl", space), np.random.default_rng(0)
    for architecture in (space.sample(rng) for _ in range(40)):
        (genome,) = searcher.controller.genomes([next(architecture.orders())])
        assert searcher.controller.architecture(genome, architecture.drop) == architecture
        assert searcher.likelihood(architecture)[0] > -200


def test_rl_stops_adding_blocks_at_the_limit(space):
    limited = replace(space, within_limits=lambda architecture: len(architecture.blocks) <= 2)
    cut = 0
    for seed in range(20):
        whole, kept = (new("rl", each).ask([], np.random.default_rng(seed)) for each in (space, limited))
        assert len(kept.blocks) == min(len(whole.blocks), 2)
        assert any(space.express(order[:2]) == kept for order in whole.orders())
        cut += len(whole.blocks) > 2
    assert cut > 10


@pytest.mark.parametrize("base", [None, deepfm(1, 8)], ids=["alone", "base"])
def test_grow_adds_one_block_or_one_link_to_an_earlier_architecture(base, play):
    space = replace(SPEC, base=base).space(COLUMNS)
    proposals = told(play(new("grow", space), 30, 0))

    def without_block(architecture, position):
        moved = {i: i - (i > position) for i in range(len(architecture.blocks)) if i != position}
        return [block.relinked(moved) for i, block in enumerate(architecture.blocks) if i != position]

    def without_link(architecture, position, key, source):
        blocks = list(architecture.blocks)
        blocks[position] = blocks[position]._replace(**{key: set(getattr(blocks[position], key)) - {source}})
        return blocks

    for number, grown in enumerate(proposals[bool(base) :], bool(base)):
        added = list(enumerate(grown.blocks))[grown.base_size :]
        smaller = [without_block(grown, position) for position, _ in added]
        for key in ("inputs", "inputs_b"):
            smaller += [without_link(grown, i, key, source) for i, b in added for source in getattr(b, key)]
        parents = {space.express(blocks[grown.base_size :]) for blocks in smaller}
        assert parents & {space.root, *proposals[:number]}, grown.describe()
    assert (proposals[0] == space.root) == bool(base)
    assert max(len(each.blocks) for each in proposals) == len(space.root.blocks) + 4
