"""Smooth the noisy terms of the slots with a Gaussian process, whose scales the terms themselves choose.

The prior has three parts: a straight trend in the slots' depth, a random walk around it, and a jump of each
slot's own, as the first slot of each row has in a grid. Each part may be absent. So a log without a bias gets
a flat curve, a small log a smooth one, and a large log whatever shape it shows.
"""

import itertools

import numpy as np
from scipy.linalg import cho_factor, cho_solve

# The standard deviations, in log-odds, among which the marginal likelihood chooses.
_TREND_SCALES = (0, 0.1, 0.3, 1)
_WALK_SCALES = (0, 0.05, 0.15, 0.5)
_JUMP_SCALES = (0, 0.03, 0.1, 0.3, 1)


def depths_of(groups: int) -> np.ndarray:
    """Return how far down each group of slots is. Attention usually falls with the logarithm of the place."""
    return np.log1p(np.arange(groups))


def smoothed(terms: np.ndarray, information: np.ndarray, free_share: float) -> np.ndarray:
    """Return the most probable true terms [groups], with a weighted mean of 0.

    Args:
        terms: The estimates [groups].
        information: One over the variance [groups] that each would have if the slots were given at random.
        free_share: The share of the slots' variance that the controls leave. Only that share informs the
            trend, which is what relevance is confused with.

    >>> smoothed(np.array([0.1, -0.1, 0.1]), np.full(3, 10.0), free_share=1).tolist()
    [0.0, 0.0, 0.0]
    >>> smoothed(np.array([0.1, -0.2, 0.1]), np.full(3, 1e6), free_share=1).round(2).tolist()
    [0.1, -0.2, 0.1]
    """
    depths = depths_of(len(terms))
    centred_depths = depths - np.average(depths, weights=information)
    trend = np.outer(centred_depths, centred_depths)
    walk = np.minimum.outer(depths, depths)
    noise = np.diag(1 / information) + (1 / free_share - 1) * trend / (information @ centred_depths**2)
    noise += 1  # only the differences between the terms have a meaning, so all may be off by the same amount
    terms = terms - np.average(terms, weights=information)

    best_deviance = np.inf
    best = terms
    for trend_scale, walk_scale, jump_scale in itertools.product(_TREND_SCALES, _WALK_SCALES, _JUMP_SCALES):
        prior = trend_scale**2 * trend + walk_scale**2 * walk + jump_scale**2 * np.eye(len(terms))
        factor = cho_factor(prior + noise)
        solved = cho_solve(factor, terms)
        deviance = terms @ solved + 2 * np.log(np.diag(factor[0])).sum()
        if deviance < best_deviance:
            best_deviance = deviance
            best = prior @ solved
    return best - np.average(best, weights=information)
