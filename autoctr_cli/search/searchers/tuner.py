"""Propose the next recipe: a portfolio first, then local moves that a Gaussian process ranks."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.training.recipe_space import RecipeSpace

_PARENTS = 3
_CANDIDATES = 120
_LENGTH_SCALE = 5.0  # grid steps
_NOISE = 0.05  # variance, as a share of that of the scores
_CURIOSITY = 0.7


@dataclass(frozen=True)
class RecipeResult:
    """A recipe that was tried, with its validation logloss."""

    recipe: Recipe
    loss: float | None  # None if it failed
    elsewhere: bool = False  # measured on another architecture, so only a hint


def propose_recipe(
    space: RecipeSpace,
    starts: Sequence[Recipe],
    tried: Sequence[RecipeResult],
    pending: Collection[Recipe],
    affordable: Callable[[Recipe], bool],
    rng: np.random.Generator,
) -> Recipe | None:
    """An affordable recipe that is neither tried nor pending, or None if none was found."""
    taken = {*pending, *(t.recipe for t in tried if not t.elsewhere)}
    for recipe in starts:
        if recipe not in taken and affordable(recipe):
            return recipe
    scored = sorted((t for t in tried if t.loss is not None), key=lambda t: (t.elsewhere, t.loss))
    parents = [t.recipe for t in scored[:_PARENTS]] or list(starts)
    if not (space.free and parents):
        return None
    # The better the parent, the more of the candidates are its own.
    picks = np.minimum(rng.geometric(0.6, _CANDIDATES), len(parents)) - 1
    mutants = dict.fromkeys(space.mutate(parents[pick], rng) for pick in picks)
    candidates = [recipe for recipe in mutants if recipe not in taken and affordable(recipe)]
    if not candidates or len(scored) < 2:
        return next(iter(candidates), None)
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels  # slow, and few processes tune

    kernel = kernels.Matern(_LENGTH_SCALE, nu=2.5)
    model = GaussianProcessRegressor(kernel, alpha=_NOISE, optimizer=None, normalize_y=True)
    model.fit([[*space.vector(t.recipe), 2.0 * t.elsewhere] for t in tried], _scores(tried))
    mean, spread = model.predict([[*space.vector(recipe), 0.0] for recipe in candidates], return_std=True)
    return candidates[int(np.argmin(mean - _CURIOSITY * spread))]


def _scores(tried: Sequence[RecipeResult]) -> np.ndarray:
    """Losses on a log scale above the best, so that one bad recipe does not flatten the good ones."""
    losses = np.array([np.nan if t.loss is None else t.loss for t in tried])
    gaps = np.nan_to_num(losses, nan=np.nanmax(losses)) - np.nanmin(losses)
    return np.log(gaps + np.median(gaps) + 1e-6)
