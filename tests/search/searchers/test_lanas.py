"""LaNAS's tree and UCB, and what LaNAS+ adds to them."""

import math

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.searchers import TreeOptions, TreePlusOptions
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.searchers.lanas import Lanas, LanasPlus
from autoctr_cli.search.searchers.partition import Partition
from autoctr_cli.search.trial import Trial


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(400, 6))
    return vectors, vectors @ rng.normal(size=6) + 0.3 * rng.normal(size=400)


def leaf_of(searcher, architecture):
    return searcher.tree().leaves(searcher.space.vector(architecture)[None])[0]


def test_each_node_splits_as_scikit_learns_ridge_does(samples):
    vectors, losses = samples
    expected = np.ones(len(losses), int)
    for node in range(1, 16):
        here = expected == node
        predicted = Ridge(0.1).fit(vectors[here], losses[here]).predict(vectors[here])
        expected[here] = 2 * node + (predicted > losses[here].mean())
    assert Partition.fit(vectors, losses, 5, 0.1).leaves(vectors).tolist() == expected.tolist()


def test_equal_losses_are_not_split(samples):
    assert set(Partition.fit(samples[0], np.full(400, 0.45), 5, 0.1).leaves(samples[0])) == {1}


@pytest.mark.parametrize("seed", range(5))
def test_the_descent_takes_the_higher_upper_confidence_bound(samples, seed):
    tree, rng = Partition.fit(*samples, 3, 0.1), np.random.default_rng(seed)
    visits = [(leaf, rng.random()) for leaf in range(4, 8) for _ in range(rng.integers(1, 9))]

    def bound(node):
        own, parents = ([v for leaf, v in visits if n in (1, leaf // 2, leaf)] for n in (node, node // 2))
        return np.mean(own) + 0.5 * math.sqrt(2 * math.log(len(parents)) / len(own))

    upper = max((2, 3), key=bound)
    assert tree.choose(*map(np.array, zip(*visits, strict=True)), 0.5) == max(
        (2 * upper, 2 * upper + 1), key=bound
    )


def test_the_tree_is_refitted_every_20_trials(space, play):
    history = play(Lanas(space, TreeOptions(tries=5)), 71, initial=30).history
    searcher, refits = Lanas(space, TreeOptions()), []
    for count, told in enumerate(history, 1):
        before = searcher.tree()
        searcher.tell(*told)
        refits += [count] * (searcher.tree() is not before and count > 30)
    assert refits == [50, 70]


def test_a_rollout_stays_in_the_chosen_region(space, play):
    searcher = play(Lanas(space, TreeOptions(depth=3)), 60, initial=60)
    chosen = searcher.choose_leaf(searcher.tree().leaves(searcher.vectors()), [])
    assert {leaf_of(searcher, searcher.ask([], np.random.default_rng(n))) for n in range(10)} == {chosen}


def test_lanas_plus_mutates_the_best_of_the_region(space, play, objective, monkeypatch):
    searcher, parents = play(LanasPlus(space, TreePlusOptions(depth=3, candidates=1)), 60, initial=60), []
    chosen, mutate = searcher.choose_leaf(searcher.tree().leaves(searcher.vectors()), []), Space.neighbours
    monkeypatch.setattr(Space, "neighbours", lambda *args: parents.append(args[1]) or mutate(*args))
    searcher.ask([], np.random.default_rng(0))
    region = [t.architecture for t, _ in searcher.history if leaf_of(searcher, t.architecture) == chosen]
    assert parents == [min(region, key=objective)]


def test_virtual_loss_spreads_running_trials_and_ends_with_them(space, play):
    searcher = play(LanasPlus(space, TreePlusOptions(exploration=2)), 60, initial=60)
    leaves = searcher.tree().leaves(searcher.vectors())
    chosen = searcher.choose_leaf(leaves, [])
    member = searcher.history[leaves.tolist().index(chosen)][0].architecture
    assert searcher.choose_leaf(leaves, [Trial(60, "search", member, Recipe(), 0)] * 30) != chosen
    assert searcher.choose_leaf(leaves, []) == chosen
