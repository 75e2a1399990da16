"""Survivor selection and parent selection for the evolutionary searcher: the paper's Equations 1 and 2."""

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
    """Return the positions of the trials that form the population, by Equation 1 (Section 4.1).

    Trials older than `max_age` are discarded. The others are ranked among themselves by loss and by cost,
    with rank 1 for the lowest, and given the score::

        weights[0] * age + weights[1] * rank of loss + weights[2] * rank of cost

    The lowest scores survive, and are returned lowest first. Of two equal scores, the lower loss wins.

    Args:
        ages: For each trial, how many architectures were explored after it. The shape is [trials].
        losses: Each trial's validation logloss, with shape [trials].
        costs: Each trial's multiply-accumulates per row, with shape [trials].
        population: The most survivors to return, which is the paper's p.
        max_age: The paper's q.
        weights: The paper's mu_1, mu_2 and mu_3.

    >>> ages = np.array([9, 2, 1, 0])
    >>> losses = np.array([0.40, 0.43, 0.41, 0.42])
    >>> survivors(ages, losses, costs=np.ones(4), population=2, max_age=5, weights=(0, 1, 0)).tolist()
    [2, 3]
    """
    young = np.flatnonzero(ages <= max_age)
    scores = np.dot(weights, [ages[young], rankdata(losses[young]), rankdata(costs[young])])
    by_score_then_loss = np.lexsort((losses[young], scores))
    return young[by_score_then_loss[:population]]


def parent_probabilities(population: int, intensity: int) -> np.ndarray:
    """Return the probability [population] that each rank becomes the parent, by Equation 2 (Section 4.2).

    Rank 1 is the worst member and comes first; rank p, the size of the population, is the best::

        P(rank) = C(rank + intensity - 1, intensity) / C(p + intensity, intensity + 1)

    `intensity` is the paper's lambda. At 0 all ranks are equally likely, at 1 the probability is proportional
    to the rank, and higher values favour the best members ever more.

    >>> parent_probabilities(population=4, intensity=1).tolist()
    [0.1, 0.2, 0.3, 0.4]
    """
    total = math.comb(population + intensity, 1 + intensity)
    return np.array([math.comb(rank + intensity - 1, intensity) / total for rank in range(1, population + 1)])
