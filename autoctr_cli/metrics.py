"""Scores of predicted logits against 0/1 labels, always over a whole split."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Metrics:
    logloss: float
    auc: float
    normalised_entropy: float  # logloss over that of the split's own click rate
    calibration: float  # predicted clicks over observed clicks


@dataclass(frozen=True)
class Difference:
    """A mean difference in logloss with its 95% interval."""

    mean: float
    low: float
    high: float


def log_odds(rate: float) -> float:
    return float(np.log(rate / (1 - rate)))


def row_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return np.logaddexp(0.0, np.where(labels > 0, -logits, logits).astype(np.float64))


def logloss(labels: np.ndarray, logits: np.ndarray) -> float:
    return float(row_losses(labels, logits).mean())


def auc(labels: np.ndarray, logits: np.ndarray) -> float:
    """The chance that a click outranks a non-click; a tie counts as half."""
    clicks, others = np.sort(logits[labels > 0]), np.sort(logits[labels == 0])
    below = np.searchsorted(others, clicks, "left").sum() + np.searchsorted(others, clicks, "right").sum()
    return float(below / (2 * len(clicks) * len(others)))


def score(labels: np.ndarray, logits: np.ndarray) -> Metrics:
    rate, loss = float(labels.mean()), logloss(labels, logits)
    entropy = logloss(labels, np.full(len(labels), log_odds(rate)))
    return Metrics(loss, auc(labels, logits), loss / entropy, float(expit(logits).mean()) / rate)


def paired_bootstrap(
    labels: np.ndarray, ours: np.ndarray, theirs: np.ndarray, rng: np.random.Generator, draws: int = 2000
) -> Difference:
    """Our logloss minus theirs, with a percentile interval from resampling the same rows for both."""
    gaps = row_losses(labels, ours) - row_losses(labels, theirs)
    # Random groups of rows are as independent as rows are, and bound the cost on a large split.
    groups = min(len(gaps), 10_000)
    group = rng.permutation(len(gaps)) % groups
    sums, sizes = np.bincount(group, gaps), np.bincount(group)
    picks = (rng.integers(groups, size=groups) for _ in range(draws))
    low, high = np.percentile([sums[pick].sum() / sizes[pick].sum() for pick in picks], [2.5, 97.5])
    return Difference(float(gaps.mean()), float(low), float(high))
