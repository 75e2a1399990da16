"""Score predicted logits against 0/1 labels: logloss, AUC, GAUC, normalised entropy and calibration.

A score is about one label, so its labels, logits and weights are vectors of shape [rows]. Scores are computed
over a whole split at once, since an average of the batches' AUCs is not the split's AUC.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from autoctr_cli.core.checked import Omitted
from autoctr_cli.core.ranking import Ties

Weights = np.ndarray | None  # the weight of each row, or None if all rows count equally

_TINY = 1e-12  # keeps a logarithm or a quotient finite
_NEWTON_STEPS = 4  # a trained model's intercept is nearly right, so a few steps are enough
_MAX_NEWTON_STEP = 1  # in log-odds; a full step overshoots where the predictions are near 0 or 1


@dataclass(frozen=True)
class Metrics:
    """The scores of one label on one split, as `score` returns them.

    Attributes:
        logloss: The mean binary cross-entropy, in nats.
        auc: The area under the ROC curve.
        normalised_entropy: The logloss divided by that of predicting the split's own click rate for every
            row. A useful model is below 1.
        calibration: The predicted number of clicks divided by the observed number. The ideal is 1.
        gauc: The mean AUC within groups of rows, such as users. It is None if the rows have no groups, or if
            no group has both a click and a non-click.
        request_auc: The plain mean of the AUCs within the requests that have both classes. Like the next
            two, it is None if there is no such request.
        ndcg: The mean NDCG@10 of those requests.
        mrr: The mean reciprocal rank of each one's first click, which is the click with the highest score.
        ranked_requests: How many such requests there are. It is None if the rows have no requests.

    >>> metrics = score(labels=np.array([0, 0, 1, 1]), logits=np.array([-2.0, 0.5, -0.5, 2.0]))
    >>> round(metrics.logloss, 3), metrics.auc, round(metrics.calibration, 3)
    (0.551, 0.75, 1.0)
    """

    logloss: float
    auc: float
    normalised_entropy: float
    calibration: float
    gauc: float | None = None
    request_auc: Omitted[float] = None
    ndcg: Omitted[float] = None
    mrr: Omitted[float] = None
    ranked_requests: Omitted[int] = None


@dataclass(frozen=True)
class Difference:
    """A mean difference in a score, such as the logloss, with the ends of its 95% confidence interval.

    >>> gain = Difference(mean=-0.004, low=-0.006, high=-0.002)
    >>> gain.high < 0  # the interval excludes zero
    True
    """

    mean: float
    low: float
    high: float


def log_odds(rate: float) -> float:
    """Return the logit of a rate that lies strictly between 0 and 1."""
    return float(np.log(rate / (1 - rate)))


def effective_size(weights: np.ndarray, impressions: np.ndarray | None = None) -> float:
    """Return Kish's effective sample size, sum(w)^2 / sum(w^2), or 0 if all the weights are 0.

    A mean over that many equally weighted rows is as precise as the weighted mean over these.

    Args:
        weights: The weight of each row, as [rows].
        impressions: How many impressions each row stands for, if the log is aggregated. They share the row's
            weight equally, and each counts as an observation.

    >>> effective_size(np.array([1.0, 1.0, 1.0])), effective_size(np.array([4.0, 1.0, 1.0]))
    (3.0, 2.0)
    """
    per_impression = weights if impressions is None else weights / np.where(impressions > 0, impressions, 1)
    return float(weights.sum() ** 2 / (weights @ per_impression or 1))


def row_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return each row's logloss in nats, as float64 of the labels' shape."""
    if labels.shape != logits.shape:  # [rows] against [rows, 1] would broadcast to [rows, rows]
        raise ValueError(f"labels of shape {labels.shape} do not match logits of shape {logits.shape}")
    return np.logaddexp(0.0, np.where(labels > 0, -logits, logits).astype(np.float64))


def logloss(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> float:
    """Return the weighted mean of the rows' binary cross-entropy, in nats."""
    return float(np.average(row_losses(labels, logits), weights=weights))


def overall_loss(losses: Sequence[float], weights: Sequence[float]) -> float:
    """Combine the labels' losses into one number: their weighted geometric mean.

    In a geometric mean, 1% of a rare label's small loss counts as much as 1% of any other label's loss.
    """
    if len(losses) == 1:
        return losses[0]
    return math.exp(np.average(np.log(np.maximum(losses, _TINY)), weights=weights))


def unconditional_logits(logits: np.ndarray, chains: Sequence[Sequence[int]]) -> np.ndarray:
    """Turn conditional logits [rows, labels] into unconditional ones of the same shape.

    A label may follow another, as a purchase follows a click. Its conditional logit assumes that the earlier
    label has occurred, so its unconditional probability is the product of the probabilities along its chain.
    `chains` has for each label its own position, then that of the label which it follows, and so on.

    >>> expit(unconditional_logits(np.zeros((1, 2)), chains=[(0,), (1, 0)])).round(2).tolist()
    [[0.5, 0.25]]
    """
    if max(map(len, chains)) == 1:
        return logits
    products = logits[:, [chain[0] for chain in chains]]
    for product, (_, *earlier) in zip(products.T, chains, strict=True):
        for factor in logits.T[earlier]:
            # logit(sigmoid(a) * sigmoid(b)) = -log(e^-a + e^-b + e^(-a-b)), which is stable for any a and b.
            product[:] = -np.logaddexp(np.logaddexp(-product, -factor), -product - factor)
    return products


def auc(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> float:
    """Return the probability that a random click has a higher logit than a random non-click.

    A tie counts as half. The rows must include both classes.
    """
    if weights is not None:
        return _weighted_auc(labels, logits, weights)
    clicks = np.sort(logits[labels > 0])
    non_clicks = np.sort(logits[labels == 0])
    pairs_won = np.searchsorted(non_clicks, clicks, "left").sum()
    pairs_won_or_tied = np.searchsorted(non_clicks, clicks, "right").sum()
    return float((pairs_won + pairs_won_or_tied) / (2 * len(clicks) * len(non_clicks)))


def _weighted_auc(labels: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> float:
    """Return the AUC in which a pair of a click and a non-click counts by the product of their weights."""
    ranks = np.unique(logits, return_inverse=True)[1]
    clicks = np.bincount(ranks, weights * (labels == 1))
    non_clicks = np.bincount(ranks, weights * (labels == 0))
    outranked = non_clicks.cumsum() - non_clicks / 2  # those of a lower rank, and half of the tied ones
    return float(clicks @ outranked / (clicks.sum() * non_clicks.sum()))


def gauc(labels: np.ndarray, logits: np.ndarray, groups: np.ndarray, weights: Weights = None) -> float | None:
    """Return the group AUC: the mean of the AUCs within the groups, each weighted by its rows' total weight.

    `groups` [rows] has each row's group, such as its user. A group that lacks a class has no AUC and is left
    out. The result is None if that leaves no group.
    """
    if not len(labels):
        return None
    weights = np.ones(len(labels)) if weights is None else weights
    ties = Ties(groups, logits)
    pairs_won, group_clicks, group_non_clicks = ties.pairs(weights * (labels == 1), weights * (labels == 0))
    has_both = (group_clicks > 0) & (group_non_clicks > 0)
    if not has_both.any():
        return None
    aucs = pairs_won[has_both] / (group_clicks * group_non_clicks)[has_both]
    return float(np.average(aucs, weights=(group_clicks + group_non_clicks)[has_both]))


def score(
    labels: np.ndarray, logits: np.ndarray, weights: Weights = None, relevance: np.ndarray | None = None
) -> Metrics:
    """Return the metrics that need no groups or requests. The rows must include both classes.

    The AUC is that of `relevance`, if the rows are ranked by something other than their logits.
    """
    observed_rate = float(np.average(labels, weights=weights))
    predicted_rate = float(np.average(expit(logits), weights=weights))
    loss = logloss(labels, logits, weights)
    entropy = logloss(labels, np.full(len(labels), log_odds(observed_rate)), weights)
    area = auc(labels, logits if relevance is None else relevance, weights)
    return Metrics(loss, area, loss / entropy, predicted_rate / observed_rate)


def intercept_shift(labels: np.ndarray, logits: np.ndarray, weights: Weights = None) -> float:
    """Return the intercept to add to the logits so that they predict the observed number of clicks.

    It solves mean(sigmoid(logits + shift)) = mean(labels), which also minimises the logloss. It takes four
    Newton steps of at most 1 each, so logits that are off by more than about 2 are corrected only in part.

    >>> round(intercept_shift(np.array([0, 0, 0, 1]), np.zeros(4)), 3)
    -1.099
    """
    observed_rate = np.average(labels, weights=weights)
    shift = 0.0
    for _ in range(_NEWTON_STEPS):
        predicted = expit(logits.astype(np.float64) + shift)
        predicted_rate = np.average(predicted, weights=weights)
        slope = np.average(predicted * (1 - predicted), weights=weights)
        step = (observed_rate - predicted_rate) / (slope + _TINY)
        shift += float(np.clip(step, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP))
    return shift
