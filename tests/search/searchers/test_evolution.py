"""Selection against the paper's equations, and the guider and evolution on a formula."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import kendalltau

from autoctr_cli.config.searchers import EvolutionOptions, NoOptions
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.searchers.evolution import Evolution
from autoctr_cli.search.searchers.guider import MIN_HISTORY, fit_guider
from autoctr_cli.search.searchers.random import RandomSearch
from autoctr_cli.search.searchers.selection import parent_probabilities, survivors


@pytest.mark.parametrize("seed", range(5))
def test_survivors_are_the_lowest_scores_of_equation_1(seed):
    rng = np.random.default_rng(seed)
    ages, losses, costs = rng.integers(30, size=60), rng.random(60), rng.permutation(60)
    mu = tuple(rng.random(3))
    young = [i for i in range(60) if ages[i] <= 20]

    def score(i):
        loss_rank, cost_rank = (sum(values[j] <= values[i] for j in young) for values in (losses, costs))
        return mu[0] * ages[i] + mu[1] * loss_rank + mu[2] * cost_rank

    assert survivors(ages, losses, costs, 10, 20, mu).tolist() == sorted(young, key=score)[:10]


def test_the_age_threshold_removes_even_the_best():
    kept = survivors(np.array([6, 5, 0]), np.array([0.1, 0.2, 0.3]), np.ones(3), 3, 5, (0, 1, 0))
    assert kept.tolist() == [1, 2]


@pytest.mark.parametrize(("population", "intensity"), [(1, 10), (5, 2), (7, 4)])
def test_equation_2_is_the_chance_to_top_a_multiset_of_ranks(population, intensity):
    tops = Counter(map(max, itertools.combinations_with_replacement(range(population), intensity + 1)))
    expected = [tops[rank] / tops.total() for rank in range(population)]
    assert parent_probabilities(population, intensity) == pytest.approx(expected)


def test_equation_2_at_the_intensities_that_the_paper_names():
    assert parent_probabilities(100, 0) == pytest.approx(np.full(100, 0.01))
    assert parent_probabilities(100, 1) == pytest.approx(np.arange(1, 101) / 5050)
    assert parent_probabilities(100, 10)[-1] == pytest.approx(0.1)
    for intensity in (10, 50, 1000):
        assert parent_probabilities(100, intensity).sum() == pytest.approx(1)


def test_the_best_of_100_is_the_parent_a_tenth_of_the_time(space, play, monkeypatch):
    searcher = Evolution(space, EvolutionOptions())
    history = play(RandomSearch(space, NoOptions()), 100, 100).history
    for trial, outcome in history:
        searcher.tell(trial, type(outcome)("ok", 0.4 + abs(trial.id - 37.2) / 1000, 0.7))
    parents = []
    monkeypatch.setattr(Space, "neighbours", lambda self, parent, *_: parents.append(parent) or [])
    rng = np.random.default_rng(0)
    while len(parents) < 2000:
        searcher.ask([], rng)
    assert parents.count(history[37][0].architecture) / len(parents) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(("rows", "least_tau"), [(30, 0.2), (100, 0.4)])
@pytest.mark.parametrize("kind", ["rank", "regression"])
def test_the_guider_learns_a_ranking(space, objective, rows, least_tau, kind):
    taus = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        sample = [space.sample(rng) for _ in range(rows + 100)]
        vectors, losses = np.array([*map(space.vector, sample)]), np.array([*map(objective, sample)])
        scores = fit_guider(vectors[:rows], losses[:rows], kind).scores(vectors[rows:])
        taus.append(kendalltau(scores, -losses[rows:]).statistic)
    assert np.mean(taus) > least_tau


def test_the_guider_separates_two_tied_groups():
    vectors = np.random.default_rng(0).integers(2, size=(80, 6)).astype(np.float32)
    scores = fit_guider(vectors[:40], 0.5 - 0.1 * vectors[:40, 2]).scores(vectors[40:])
    good = vectors[40:, 2] == 1
    assert scores[good].min() > scores[~good].max()


@pytest.mark.parametrize("equal", ["losses", "vectors"])
@pytest.mark.parametrize("rows", [MIN_HISTORY, 40])
def test_the_guider_has_no_preference_when_there_is_nothing_to_learn(equal, rows):
    rng = np.random.default_rng(0)
    history = {"vectors": rng.random((rows, 6)), "losses": rng.random(rows)}
    history[equal][:] = 0.5
    scores = fit_guider(**history).scores(rng.random((5, 6)))
    assert scores.tolist() == [scores[0]] * 5


@pytest.mark.parametrize(
    ("terms", "max_age", "expected"),
    [("a", None, {8, 9}), ("r", None, {0, 1}), ("r", 4, {5, 6}), ("c", None, {3, 4}), ("rc", None, {2, 3})],
)
def test_each_term_of_table_4_keeps_its_own_survivors(space, play, terms, max_age, expected):
    searcher = Evolution(space, EvolutionOptions(population=2, max_age=max_age, objective=terms))
    trials = [trial for trial, _ in play(RandomSearch(space, NoOptions()), 10, 0).history]
    for trial, macs in zip(trials, [9, 8, 3, 1, 2, 4, 5, 6, 7, 10], strict=True):
        searcher.tell(trial, Outcome("ok", 0.4 + trial.id / 100, 0.7, macs))
    assert set(searcher.population()) == {trials[number].architecture for number in expected}


@pytest.mark.parametrize("guider", ["rank", "regression"])
def test_a_learnt_guider_picks_better_mutants_than_a_random_one(space, play, objective, guider):
    def mean_pick(guider):
        searcher = play(Evolution(space, EvolutionOptions(guider=guider, neighbours=30)), 100, 100)
        return np.mean([objective(searcher.ask([], np.random.default_rng(n))) for n in range(30)])

    assert mean_pick(guider) < mean_pick("random") - 0.002
