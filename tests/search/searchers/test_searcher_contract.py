"""What every searcher of architectures has to do."""

from dataclasses import replace

import numpy as np
import pytest

from autoctr_cli.cli.config import config_groups
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.space import Space, SpaceExhausted
from autoctr_cli.search.searchers.base import read_searcher
from autoctr_cli.search.trial import Trial

SEARCHERS = sorted(set(config_groups()["searcher"]) - {"joint"})
FEWER_CANDIDATES = {"evo": {"neighbours": 20}, "grow": {"candidates": 6}}  # than by default, which is slow


def configured(name, space, **options):
    cls, options = read_searcher({"kind": name} | options)
    return cls(space, options)


@pytest.fixture(params=SEARCHERS)
def new_searcher(request):
    return lambda space: configured(request.param, space)


def told(searcher):
    return [trial.architecture for trial, _ in searcher.history]


def test_a_small_space_is_used_up_without_a_repeat(new_searcher, play):
    # One block of two types on one of three choices of raw inputs makes six networks.
    searcher = play(new_searcher(Space(block_types({"fm": {}, "dp": {}}), ("dense", "sparse"), 1)), 3, 1)
    pending = []
    for number in range(3, 6):
        architecture = searcher.ask(pending, np.random.default_rng(0))
        pending.append(Trial(number, "search", architecture, Recipe(), 0))
    assert len({*told(searcher), *(trial.architecture for trial in pending)}) == 6
    with pytest.raises(SpaceExhausted):
        searcher.ask(pending, np.random.default_rng(0))


def test_proposals_are_new_canonical_and_admitted(new_searcher, play, space):
    def allowed(architecture):
        return sum(block.type == "dp" for block in architecture.blocks) <= 1

    proposals = told(play(new_searcher(replace(space, slots=4, affordable=allowed)), 16, 4))
    assert len(set(proposals)) == 16
    assert all(allowed(a) and 0 < len(a.blocks) <= 4 and a == a.canonical() for a in proposals)


def test_replaying_the_history_restores_the_state(new_searcher, play, space):
    original, replayed = play(new_searcher(space), 12, 6, fails=lambda n: n == 7), new_searcher(space)
    for trial, outcome in original.history:
        replayed.tell(trial, outcome)
    for seed in range(2):
        assert replayed.ask([], np.random.default_rng(seed)) == original.ask([], np.random.default_rng(seed))


@pytest.mark.parametrize("every", [1, 3])
def test_failed_trials_are_not_proposed_again(new_searcher, play, space, every):
    proposals = told(play(new_searcher(space), 15, 3, fails=lambda number: number % every == 0))
    assert len(set(proposals)) == 15


@pytest.mark.parametrize("name", sorted(set(SEARCHERS) - {"random"}))
def test_a_learning_searcher_beats_random_search(name, play, space):
    trials, initial, late = (35, 15, 15) if name in FEWER_CANDIDATES else (80, 30, 30)  # guiders learn sooner

    def late_loss(name):
        searchers = [configured(name, space, **FEWER_CANDIDATES.get(name, {})) for _ in range(2)]
        return np.mean(
            [play(each, trials, initial, seed).losses()[-late:] for seed, each in enumerate(searchers)]
        )

    assert late_loss(name) < late_loss("random") - 0.005
