"""Survivor selection and parent selection: the paper's Equations 1 and 2."""

import math

import numpy as np
from scipy.stats import rankdata


def survivors(
    ages: np.ndarray,
    losses: np.ndarray,
    costs: np.ndarray,
    population: int,
    max_age: float,
    weights: tuple[float, ...],
) -> np.ndarray:
    """Positions of the `population` lowest scores among those no older than `max_age`.

    The score weighs the age, the rank of the loss and the rank of the cost. Ties go to the lower loss.
    """
    young = np.flatnonzero(ages <= max_age)
    scores = np.dot(weights, [ages[young], rankdata(losses[young]), rankdata(costs[young])])
    return young[np.lexsort((losses[young], scores))[:population]]


def parent_probabilities(population: int, intensity: int) -> np.ndarray:
    """The chance of each rank to be the parent, from the worst (rank 1) to the best."""
    total = math.comb(population + intensity, 1 + intensity)
    return np.array([math.comb(rank + intensity - 1, intensity) / total for rank in range(1, population + 1)])
