"""Which move comes next, and which networks are never proposed."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.joint.mutations import Mutator, is_sound
from autoctr_cli.search.joint.payoffs import Payoffs, nothing_left
from autoctr_cli.search.joint.portfolio import load_portfolio

SPACE = Space(buildable_types({}), KINDS)
LAYER, DOTS = Block("mlp", KINDS, (), (("units", 32),)), Block("dp", ("sparse",))


def test_time_follows_the_move_that_has_lately_paid():
    payoffs, rng, made = Payoffs(), np.random.default_rng(0), []
    for paying in ["drop"] * 60 + ["cross"] * 120:
        made.append(move := payoffs.order(["drop", "cross", "block", "recipe"], rng)[0])
        payoffs.tell(move, 0.001 * (move == paying), 1.0)
    assert Counter(made[30:60]).most_common(1)[0][0] == "drop"
    assert Counter(made[-60:]).most_common(1)[0][0] == "cross"


def test_a_search_ends_only_once_many_trials_have_gained_nothing():
    def records(losses):
        return [SimpleNamespace(blend_logloss=loss) for loss in losses]

    assert nothing_left(records([0.5, 0.45, *[0.4] * 70]))
    assert not nothing_left(records([0.5, 0.45, *[0.4] * 30]))
    assert not nothing_left(records(np.linspace(0.5, 0.49, 200)))


@pytest.mark.parametrize(
    "blocks",
    [
        (DOTS, Block("dp", (), (0,)), LAYER),
        (DOTS, Block("fm", ("sparse",), (0,)), LAYER),
        (DOTS, DOTS, LAYER),
        (Block("fm", KINDS), LAYER._replace(raw=(), inputs=(0,))),
        (Block("dp", ("dense",)), LAYER),
        (DOTS, LAYER._replace(raw=("dense",))),
    ],
)
def test_junk_is_never_proposed(blocks):
    assert not is_sound(Architecture(blocks), SPACE)


def test_the_portfolio_is_sound_unlike_and_has_the_rivals():
    designs = load_portfolio(None)
    networks = [each.architecture for each in designs if each.kind == "network"]
    assert all(is_sound(each, SPACE) for each in networks)
    assert len({each.blocks for each in networks}) >= 3
    kinds = Counter(each.kind for each in designs)
    assert (designs[0].kind, kinds["trees"] >= 2, kinds["linear"]) == ("network", True, 1)


def test_a_sharing_move_changes_the_towers_the_experts_or_one_head():
    parent = Candidate(Architecture((DOTS, LAYER, LAYER._replace(raw=(), inputs=(1,)))), Recipe())
    mutator = Mutator(SimpleNamespace(labels=[0, 1]), [], parent, np.random.default_rng(0))
    found = {each.architecture.sharing.describe() for each in mutator.mutants("sharing")}
    assert {"towers[32]", "experts[4x64]", "heads(2|0,2)", "heads(0,2|0,1,2)"} <= found
    assert {each.architecture.blocks for each in mutator.mutants("sharing")} == {parent.architecture.blocks}
