"""The recipe space, and the tuner on a formula."""

import math
from dataclasses import asdict, replace

import numpy as np
import pytest

from autoctr_cli.config.recipe import AUTO_TRAINER, PAPER_TRAINER, Recipe, read_trainer
from autoctr_cli.nn.training.recipe_space import RecipeSpace, rescale_recipe
from autoctr_cli.search.searchers.tuner import RecipeResult, propose_recipe


def trainer(name, **overrides):
    config = {"auto": AUTO_TRAINER, "paper": PAPER_TRAINER}[name]
    return RecipeSpace(*read_trainer(config | overrides, rare_below=11))


def distance(recipe):
    """From a best recipe that is far from every starting point."""
    pairs = ((recipe.lr, 0.001), (recipe.embedding_l2, 3e-5), (recipe.width, 32))
    return 0.4 + 0.01 * sum(abs(math.log(value / best)) for value, best in pairs)


def tune(space, count, seed=0, loss=distance, affordable=lambda recipe: True):
    tried, rng = [], np.random.default_rng(seed)
    while len(tried) < count and (
        recipe := propose_recipe(space, space.portfolio(50_000), tried, (), affordable, rng)
    ):
        tried.append(RecipeResult(recipe, loss(recipe)))
    return tried


@pytest.mark.parametrize("seed", range(3))
def test_the_tuner_closes_most_of_the_gap_that_the_starting_points_leave(seed):
    space = trainer("auto")
    tried = tune(space, 25, seed)
    assert len({each.recipe for each in tried}) == 25
    gap = min(map(distance, space.portfolio(50_000))) - 0.4
    assert min(each.loss for each in tried) - 0.4 < gap / 2


def test_pinned_keys_and_the_epoch_cap_hold_in_every_proposal():
    space = trainer("auto", lr=0.0033, width=12, batch_norm=False, max_epochs=3)
    recipes = [each.recipe for each in tune(space, 15)]
    recipes += space.portfolio(100_000_000) + space.lighter(recipes[0])
    assert {(r.lr, r.width, r.batch_norm) for r in recipes} == {(0.0033, 12, False)}
    assert max(r.epochs for r in recipes) == 3


def test_only_affordable_recipes_are_proposed():
    tried = tune(trainer("auto"), 15, affordable=lambda recipe: recipe.width <= 16)
    assert (len(tried), max(each.recipe.width for each in tried)) == (15, 16)


@pytest.mark.parametrize("loss", [lambda r: None, lambda r: None if r.width > 8 else 0.5, lambda r: 0.5])
def test_the_tuner_goes_on_after_failures_and_ties(loss):
    assert len({each.recipe for each in tune(trainer("auto"), 10, loss=loss)}) == 10


def test_told_and_pending_recipes_use_up_a_small_space():
    space, rng = trainer("paper", batch_norm="auto"), np.random.default_rng(0)
    first, second = starts = space.portfolio(1000)
    assert propose_recipe(space, starts, [], [first], lambda recipe: True, rng) == second
    assert (
        propose_recipe(space, starts, [RecipeResult(first, 0.5)], [second], lambda recipe: True, rng) is None
    )


@pytest.mark.parametrize("rows", [1000, 40_000_000])
def test_trainer_paper_is_exactly_appendix_c(rows):
    (recipe,) = trainer("paper").portfolio(rows)
    settings = {key: value for key, value in asdict(recipe).items() if value}
    expected = {"lr": 0.001, "batch_size": 4096, "epochs": 50, "width": 16, "rare_below": 11}
    assert settings == expected | {"schedule": "constant"}
    assert [each.recipe for each in tune(trainer("paper"), 5, loss=lambda recipe: 0.5)] == [recipe]


def test_a_recipe_carries_over_to_more_rows():
    tuned = Recipe(batch_size=512, epochs=8, embedding_l2=0.01, dropout=0.2, width=32)
    assert rescale_recipe(tuned, 100_000, 100_000) == tuned
    for rows in (400_000, 100_000_000):
        moved = rescale_recipe(tuned, 100_000, rows)
        assert moved.embedding_l2 * rows == pytest.approx(0.01 * 100_000)
        assert 1 <= moved.epochs < 8
        assert 512 <= moved.batch_size <= 4096
        assert replace(moved, batch_size=512, epochs=8, embedding_l2=0.01) == tuned
    assert moved.epochs == 1
