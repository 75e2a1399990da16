"""How well two rankings by loss agree: overall, locally and at the top."""

import numpy as np
from scipy.stats import rankdata

_TOP_GRADE = 4  # relevance runs from 0 to this, as on the usual five grades


def tau_b(truth: np.ndarray, estimate: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Return Kendall's tau-b between two arrays [items] of losses. A ranking that ties everything gets 0.

    `counts` [resamples, items] says how often each resample holds each item. The result is then [resamples].

    >>> float(tau_b(np.array([0.1, 0.2, 0.3]), np.array([0.6, 0.5, 0.4])))
    -1.0
    """
    weights = np.ones(len(truth)) if counts is None else counts.astype(np.float64)
    true_order = np.sign(truth[:, None] - truth)
    estimated_order = np.sign(estimate[:, None] - estimate)

    def summed(pairs: np.ndarray) -> np.ndarray:
        return ((weights @ pairs) * weights).sum(-1)

    untied = np.sqrt(summed(true_order**2) * summed(estimated_order**2))
    return summed(true_order * estimated_order) / np.maximum(untied, 1)


def windowed_tau_b(truth: np.ndarray, estimate: np.ndarray, size: int) -> np.ndarray:
    """Return tau-b in each window of `size` neighbours in the true order, from the best to the worst."""
    windows = np.lib.stride_tricks.sliding_window_view(np.argsort(truth, kind="stable"), size)
    return np.array([tau_b(truth[window], estimate[window]) for window in windows])


def ndcg(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Return NDCG@k for k = 1, 2, ... The gain is 2^grade - 1, and the grade is linear in the true rank."""
    gains = 2 ** (_TOP_GRADE * (rankdata(-truth) - 1) / (len(truth) - 1)) - 1
    _, tie, tie_sizes = np.unique(estimate, return_inverse=True, return_counts=True)
    ranked_gains = np.repeat(np.bincount(tie, gains) / tie_sizes, tie_sizes)  # tied estimates share theirs
    discounts = 1 / np.log2(np.arange(len(truth)) + 2)
    return np.cumsum(ranked_gains * discounts) / np.cumsum(np.sort(gains)[::-1] * discounts)
