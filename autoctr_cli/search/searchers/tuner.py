"""Propose the next training recipe to try on one architecture, by Bayesian optimisation.

A *recipe* holds the training hyperparameters, such as the learning rate, the dropout and the embedding width.
The paper keeps these fixed (Section 3), so this tuner is our own.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.training.recipe_space import RecipeSpace

_PARENTS = 3  # how many of the best recipes are mutated
_BEST_PARENT_SHARE = 0.6  # of the mutants; each later parent gets this share of the rest
_CANDIDATES = 120  # mutants that are drawn for the Gaussian process to choose from
_MIN_SCORED = 2  # recipes with a loss, below which a Gaussian process has nothing to compare
_LENGTH_SCALE = 5.0  # of the kernel, in steps along a setting's grid of values
_SMOOTHNESS = 2.5  # the Matern kernel's nu, at the usual value for hyperparameter search
_NOISE_SHARE = 0.05  # the variance of a trial's noise, as a share of the variance of the targets
_OTHER_ARCHITECTURE_DISTANCE = 2.0  # in grid steps; it makes a result on another architecture count for less
_EXPLORATION = 0.7  # standard deviations by which the lower confidence bound lies below the mean
_MIN_GAP = 1e-6  # keeps the logarithm finite when most losses equal the best


@dataclass(frozen=True)
class RecipeResult:
    """A recipe that has been trained, and how it scored.

    Attributes:
        recipe: The recipe.
        loss: Its validation logloss, or None if the training failed.
        on_other_architecture: Whether it was trained on an architecture other than the one being tuned.
            Such a result is only a hint, and its recipe may be proposed again.

    Example::

        tried = [RecipeResult(Recipe(lr=0.004), loss=0.451), RecipeResult(Recipe(lr=0.1), loss=None)]
        recipe = propose_recipe(space, starts, tried, pending=(), affordable=lambda _: True, rng=rng)
    """

    recipe: Recipe
    loss: float | None
    on_other_architecture: bool = False


def propose_recipe(
    space: RecipeSpace,
    starts: Sequence[Recipe],
    tried: Sequence[RecipeResult],
    pending: Collection[Recipe],
    affordable: Callable[[Recipe], bool],
    rng: np.random.Generator,
) -> Recipe | None:
    """Return an affordable recipe that is neither tried nor pending, or None if none could be found.

    The recipes in `starts` are proposed first. After that, the best recipes so far are mutated at random, and
    a Gaussian process picks the mutant whose loss has the lowest lower confidence bound.

    Args:
        space: Which settings may change, and along which grids.
        starts: The recipes to begin with, in order.
        tried: The results so far.
        pending: The recipes that are being trained now.
        affordable: Returns whether a recipe fits the time budget and the user's limits.
        rng: The source of the mutations.
    """
    taken = {*pending, *(result.recipe for result in tried if not result.on_other_architecture)}

    def is_available(recipe: Recipe) -> bool:
        return recipe not in taken and affordable(recipe)

    for recipe in starts:
        if is_available(recipe):
            return recipe
    scored = [result for result in tried if result.loss is not None]
    scored.sort(key=lambda result: (result.on_other_architecture, result.loss))
    parents = [result.recipe for result in scored[:_PARENTS]] or list(starts)
    if not space.free or not parents:
        return None
    candidates = [recipe for recipe in _mutants(space, parents, rng) if is_available(recipe)]
    if not candidates:
        return None
    if len(scored) < _MIN_SCORED:
        return candidates[0]
    return _most_promising(space, candidates, tried)


def _mutants(space: RecipeSpace, parents: Sequence[Recipe], rng: np.random.Generator) -> list[Recipe]:
    """Return distinct mutants of `parents`, which come best first. A better parent gets more mutants."""
    parent_positions = np.minimum(rng.geometric(_BEST_PARENT_SHARE, _CANDIDATES), len(parents)) - 1
    return list(dict.fromkeys(space.mutate(parents[position], rng) for position in parent_positions))


def _most_promising(space: RecipeSpace, candidates: list[Recipe], tried: Sequence[RecipeResult]) -> Recipe:
    """Fit a Gaussian process to `tried`, and return the candidate with the lowest lower confidence bound."""
    # scikit-learn is slow to import, and few of the processes that import this module tune anything.
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def point(recipe: Recipe, on_other_architecture: bool = False) -> list[float]:
        return [*space.vector(recipe), _OTHER_ARCHITECTURE_DISTANCE if on_other_architecture else 0.0]

    kernel = kernels.Matern(_LENGTH_SCALE, nu=_SMOOTHNESS)
    model = GaussianProcessRegressor(kernel, alpha=_NOISE_SHARE, optimizer=None, normalize_y=True)
    model.fit([point(result.recipe, result.on_other_architecture) for result in tried], _targets(tried))
    means, deviations = model.predict([point(recipe) for recipe in candidates], return_std=True)
    return candidates[int(np.argmin(means - _EXPLORATION * deviations))]


def _targets(tried: Sequence[RecipeResult]) -> np.ndarray:
    """Return the targets [results] of the Gaussian process: the log of each loss's gap to the best loss.

    The logarithm keeps one very bad recipe from flattening the differences between the good ones. The median
    gap is added first, so that the best recipe is no outlier either. A failure counts as the worst loss.
    """
    losses = np.array([np.nan if result.loss is None else result.loss for result in tried])
    gaps = np.nan_to_num(losses, nan=np.nanmax(losses)) - np.nanmin(losses)
    return np.log(gaps + np.median(gaps) + _MIN_GAP)
