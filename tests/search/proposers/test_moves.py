"""Which move comes next, and which networks are never proposed."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import Budget
from autoctr_cli.config.searchers import JointOptions
from autoctr_cli.features.catalogue import allowed_families
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.space import Space
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.search.gains import has_converged
from autoctr_cli.search.portfolio import load_portfolio
from autoctr_cli.search.problem import FeatureSearch
from autoctr_cli.search.proposers.catalogue import offered_moves
from autoctr_cli.search.proposers.moves import WeightedMoves
from autoctr_cli.search.proposers.mutations import Parent, change_embeddings, change_sharing, is_sound

SPACE = Space(buildable_types({}), KINDS)
LAYER, DOTS = Block("mlp", KINDS, (), (("units", 32),)), Block("dp", ("sparse",))


def offering(*names):
    return SimpleNamespace(candidates=lambda state, rng: iter(names))


def test_moves_are_drawn_by_their_weights_and_one_without_a_trial_passes_its_turn():
    moves = WeightedMoves([(offering("often"), 3.0), (offering(), 10.0), (offering("seldom"), 1.0)])
    state = SimpleNamespace(is_over=False)
    rng = np.random.default_rng(0)
    drawn = Counter(next(moves.candidates(state, rng)) for _ in range(2000))
    assert drawn["often"] / 2000 == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("family", "moves"),
    [
        ("all", {"key", "cross", "half_life", "history", "piecewise"}),
        ("counts", {"key"}),
        ("rates", {"key", "half_life"}),
        ("crosses", {"cross"}),
        ("history", {"history"}),
        ("piecewise", {"piecewise"}),
    ],
)
def test_a_move_is_offered_only_with_its_feature_family(demo_data, family, moves):
    problem = SimpleNamespace(
        data=demo_data,
        labels=[None],
        space=SpaceSpec(demo_data.types),
        recipes=SimpleNamespace(free=()),
        budget=Budget(),
        first_features=FeatureSet(),
        ensemble=JointOptions(moves=("key", "cross", "half_life", "history")),
        features=FeatureSearch(allowed_families(FeatureSettings(families=(family,)))),
    )
    offered = set(offered_moves(problem)) - {"portfolio", "seed"}
    parent = Parent(Candidate(Architecture((LAYER,)), Recipe()), problem, [], np.random.default_rng(0))
    if any(mutant.architecture.features.ramps for mutant in change_embeddings(parent)):
        offered.add("piecewise")
    assert offered == moves


def test_a_search_ends_only_once_many_trials_have_gained_nothing():
    def records(losses):
        return [SimpleNamespace(blend_logloss=loss) for loss in losses]

    assert has_converged(records([0.5, 0.45, *[0.4] * 70]))
    assert not has_converged(records([0.5, 0.45, *[0.4] * 30]))
    assert not has_converged(records(np.linspace(0.5, 0.49, 200)))
    assert not has_converged(records([*[0.4] * 20, *np.linspace(0.45, 0.41, 50)]))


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


def test_the_portfolio_is_sound_unlike_and_has_the_baselines():
    designs = load_portfolio(None)
    networks = [each.architecture for each in designs if each.kind == "network"]
    assert all(is_sound(each, SPACE) for each in networks)
    assert len({each.blocks for each in networks}) >= 3
    kinds = Counter(each.kind for each in designs)
    assert (designs[0].kind, kinds["trees"] >= 2, kinds["linear"]) == ("network", True, 1)


def test_a_sharing_move_changes_the_towers_the_experts_or_one_head():
    parent = Candidate(Architecture((DOTS, LAYER, LAYER._replace(raw=(), inputs=(1,)))), Recipe())
    mutants = list(
        change_sharing(Parent(parent, SimpleNamespace(labels=[0, 1]), [], np.random.default_rng(0)))
    )
    sharings = {mutant.architecture.sharing.describe() for mutant in mutants}
    assert {"towers[32]", "experts[4x64]", "heads(2|0,2)", "heads(0,2|0,1,2)"} <= sharings
    assert {mutant.architecture.blocks for mutant in mutants} == {parent.architecture.blocks}
