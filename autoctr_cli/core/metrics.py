"""Scores of predicted logits against 0/1 labels, always over a whole split.

A score is about one label, so its labels, logits and weights are vectors of shape [rows].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

Weights = np.ndarray | None  # of the rows


@dataclass(frozen=True)
class Metrics:
    """The scores of one split."""

    logloss: float
    auc: float
    normalised_entropy: float  # logloss over that of the split's own click rate
    calibration: float  # predicted clicks over observed clicks
    gauc: float | None = None  # where the rows have groups, and one of those has both classes


@dataclass(frozen=True)
class Difference:
    """A mean difference in logloss with its 95% interval."""

    mean: float
    low: float
    high: float


def log_odds(rate: float) -> float:
    return float(np.log(rate / (1 - rate)))


def effective_size(weights: np.ndarray, impressions: np.ndarray | None = None) -> float:
    """Return Kish's effective sample size. The `impressions` of a row share its weight."""
    shares = weights if impressions is None else weights / np.where(impressions > 0, impressions, 1)
    return float(weights.sum() ** 2 / (weights @ shares or 1))


def row_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return each row's logloss in nats."""
    if labels.shape != logits.shape:  # [rows] against [rows, 1] would broadcast to [rows, rows]
        raise ValueError(f"labels of shape {labels.shape} do not match logits of shape {logits.shape}")
    return np.logaddexp(0.0, np.where(labels > 0, -logits, logits).astype(np.float64))


def logloss(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> float:
    return float(np.average(row_losses(labels, logits), weights=weights))


def overall_loss(losses: Sequence[float], weights: Sequence[float]) -> float:
    """Return the weighted geometric mean of the labels' losses.

    In a geometric mean, a percent of a rare label's small loss counts like a percent of any other.
    """
    if len(losses) == 1:
        return losses[0]
    return math.exp(np.average(np.log(np.maximum(losses, 1e-12)), weights=weights))


def chained(logits: np.ndarray, chains: Sequence[Sequence[int]]) -> np.ndarray:
    """Turn conditional logits [rows, labels] into unconditional ones of the same shape.

    A label's conditional logit assumes that the label which it follows has occurred. Its unconditional
    probability is the product of the probabilities along its chain.
    """
    if max(map(len, chains)) == 1:
        return logits
    products = logits[:, [chain[0] for chain in chains]]
    for product, (_, *earlier) in zip(products.T, chains, strict=True):
        for factor in logits.T[earlier]:
            product[:] = -np.logaddexp(np.logaddexp(-product, -factor), -product - factor)
    return products


def auc(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> float:
    """The chance that a click outranks a non-click; a tie counts as half."""
    if weights is not None:
        levels = np.unique(logits, return_inverse=True)[1]
        clicks, others = (np.bincount(levels, weights * (labels == label)) for label in (1, 0))
        return float(clicks @ (others.cumsum() - others / 2) / (clicks.sum() * others.sum()))
    clicks, others = np.sort(logits[labels > 0]), np.sort(logits[labels == 0])
    below = np.searchsorted(others, clicks, "left").sum() + np.searchsorted(others, clicks, "right").sum()
    return float(below / (2 * len(clicks) * len(others)))


def gauc(labels: np.ndarray, logits: np.ndarray, groups: np.ndarray, weights: Weights = None) -> float | None:
    """The mean of each group's AUC, weighted by its rows, over the groups that have both classes."""
    if not len(labels):
        return None
    order = np.lexsort((logits, groups))
    labels, logits, groups = labels[order], logits[order], groups[order]
    weights = np.ones(len(order)) if weights is None else weights[order].astype(np.float64)
    first = np.r_[True, groups[1:] != groups[:-1]]
    # A level is the rows of one group that have the same logit.
    levels = np.flatnonzero(first | np.r_[True, logits[1:] != logits[:-1]])
    clicks, others = (np.add.reduceat(weights * (labels == label), levels) for label in (1, 0))
    starts, below = np.flatnonzero(first[levels]), others.cumsum() - others
    below -= np.repeat(below[starts], np.diff(starts, append=len(levels)))
    wins, clicks, others = (
        np.add.reduceat(x, starts) for x in (clicks * (below + others / 2), clicks, others)
    )
    if not (both := (clicks > 0) & (others > 0)).any():
        return None
    return float(np.average(wins[both] / (clicks * others)[both], weights=(clicks + others)[both]))


def score(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> Metrics:
    rate, predicted = (float(np.average(each, weights=weights)) for each in (labels, expit(logits)))
    loss = logloss(labels, logits, weights)
    entropy = logloss(labels, np.full(len(labels), log_odds(rate)), weights)
    return Metrics(loss, auc(labels, logits, weights), loss / entropy, predicted / rate)


def level_shift(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> float:
    """What to add to the logits so that they predict the right number of clicks, by Newton's steps."""
    shift, rate = 0.0, np.average(labels, weights=weights)
    for _ in range(4):
        predicted = expit(logits.astype(np.float64) + shift)
        mean, slope = (np.average(each, weights=weights) for each in (predicted, predicted * (1 - predicted)))
        shift += float(np.clip((rate - mean) / (slope + 1e-12), -1, 1))
    return shift
