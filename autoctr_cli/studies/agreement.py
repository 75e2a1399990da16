"""How well two rankings by loss agree: overall, locally and at the top."""

import numpy as np
from scipy.stats import rankdata

_TOP_GRADE = 4  # relevance runs from 0 to this, as on the usual five grades


def tau_b(truth: np.ndarray, estimate: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Kendall's tau-b for each row of `counts`, which says how often a resample holds each item.

    A ranking that ties everything gets 0.
    """
    weights = np.ones(len(truth)) if counts is None else counts.astype(np.float64)
    ours, theirs = (np.sign(losses[:, None] - losses) for losses in (truth, estimate))
    products = ours * theirs, ours**2, theirs**2
    agreeing, *untied = (((weights @ pairs) * weights).sum(-1) for pairs in products)
    return agreeing / np.maximum(np.sqrt(untied[0] * untied[1]), 1)


def windowed_tau_b(truth: np.ndarray, estimate: np.ndarray, size: int) -> np.ndarray:
    """Tau-b in each window of `size` neighbours in the true order, from the best to the worst."""
    windows = np.lib.stride_tricks.sliding_window_view(np.argsort(truth, kind="stable"), size)
    return np.array([tau_b(truth[window], estimate[window]) for window in windows])


def ndcg(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """NDCG@k for k = 1, 2, ... The gain is 2^grade - 1, and the grade is linear in the true rank."""
    gains = 2 ** (_TOP_GRADE * (rankdata(-truth) - 1) / (len(truth) - 1)) - 1
    _, tie, sizes = np.unique(estimate, return_inverse=True, return_counts=True)
    found = np.repeat(np.bincount(tie, gains) / sizes, sizes)  # tied estimates share their gains
    discounts = 1 / np.log2(np.arange(len(truth)) + 2)
    return np.cumsum(found * discounts) / np.cumsum(np.sort(gains)[::-1] * discounts)
