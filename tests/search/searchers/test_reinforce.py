"""The RL searcher: its controller is a distribution over the space, and REINFORCE moves it."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.searchers import ReinforceOptions
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.searchers.reinforce import Reinforce
from autoctr_cli.search.trial import Trial

SMALL = Space(block_types({"mlp": {"units": [32, 64]}, "fm": {}}), KINDS, 2)


def every_small_network():
    kinds = [("fm", ()), *(("mlp", (("units", units),)) for units in (32, 64))]
    first, second = (
        [
            Block(kind, raw, inputs, options)
            for (kind, options), raw, inputs in itertools.product(kinds, SMALL.raw_choices, links)
        ]
        for links in ([()], [(), (0,)])
    )
    return [a for a in dict.fromkeys(map(SMALL.express, itertools.product(first, second))) if a.blocks]


def chance(searcher, architecture):
    return searcher.likelihood(architecture)[0].exp().item()


@pytest.fixture
def opinionated():
    searcher, generator = Reinforce(SMALL, ReinforceOptions()), torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weights in searcher.controller.parameters():
            weights.normal_(0, 0.5, generator=generator)
    return searcher


def test_the_likelihoods_of_all_networks_sum_to_one(opinionated):
    assert sum(chance(opinionated, a) for a in every_small_network()) == pytest.approx(1, abs=1e-4)


def test_networks_are_drawn_as_often_as_their_likelihood_says(opinionated):
    controller, draws = opinionated.controller, 8000
    drawn = Counter(map(controller.architecture, controller.sample(draws, np.random.default_rng(0))))
    for architecture in every_small_network():
        expected = draws * chance(opinionated, architecture)
        assert drawn[architecture] == pytest.approx(expected, abs=4 * expected**0.5 + 2)


def test_every_order_of_a_network_is_a_genome_for_it(space):
    controller, rng = Reinforce(space, ReinforceOptions()).controller, np.random.default_rng(0)
    for architecture in (space.sample(rng) for _ in range(20)):
        genomes = controller.genomes(list(itertools.islice(architecture.orders(), 10)))
        assert set(map(controller.architecture, genomes)) == {architecture}


@pytest.mark.parametrize(("loss", "rises"), [(0.4499, True), (0.4501, False)])
def test_an_update_follows_the_sign_of_the_advantage_however_small(loss, rises):
    searcher = Reinforce(SMALL, ReinforceOptions(entropy_weight=0))
    first, *_, second = every_small_network()
    searcher.tell(Trial(0, "initial", first, Recipe(), 0), Outcome("ok", 0.45))
    before = chance(searcher, second)
    searcher.tell(Trial(1, "initial", second, Recipe(), 0), Outcome("ok", loss))
    assert (chance(searcher, second) > before) == rises


def test_the_initial_sample_alone_teaches_the_controller(space, play, objective):
    def mean_loss(searcher):
        genomes = searcher.controller.sample(300, np.random.default_rng(0))
        return np.mean([objective(searcher.controller.architecture(genome)) for genome in genomes])

    untaught, taught = Reinforce(space, ReinforceOptions()), Reinforce(space, ReinforceOptions())
    assert mean_loss(play(taught, 100, initial=100)) < mean_loss(untaught) - 0.005
