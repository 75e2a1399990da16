"""Tell whether one model scores better than another by more than chance, even if rows are not independent.

Both models score the same rows, and the statistic is the weighted mean m of the rows' differences in loss, or
the plain mean of the requests' differences in a ranking metric.
Its variance comes from a jackknife over G groups of rows that are taken to be independent of each other:

    variance = (G - 1) / G * sum over the groups g of (m - m without g)^2

The 95% interval is m +- t * sqrt(variance), with Student's quantile t. Unlike a percentile bootstrap, this
keeps its coverage when the groups are few or unequal, and it needs no random draws.

The groups are users or blocks of time, whichever gives the wider interval, and the extra variance of the
other grouping is added. Rows that have neither are their own groups. A request is always left out whole, and
so is an aggregated row, since their impressions share whatever the models do not know about them.

The interval covers the luck of the sample of rows. It does not cover the luck of training, such as the seed.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from autoctr_cli.core.metrics import Difference, effective_size, row_losses
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.features.encoding.rows import Rows

Unit = Literal["rows", "requests", "users", "time blocks"]
Result = Literal["won", "tied", "lost", "undecided"]
RankingResult = Literal[Result, "mixed"]

MIN_OF_A_CLASS = 30  # positives, and also negatives, that a result other than "undecided" needs
MIN_REQUESTS = 30  # with both classes, that such a result needs in ranking
MIN_GROUPS = 5  # independent groups that it needs

_BELOW = -1  # the lower side of an interval
_ABOVE = 1  # the upper side
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
# Johnson's correction of a t-test adds skew * (2 z^2 + 1) / 6 to the quantile. That falls short where a few
# clicks make all the difference, so it is taken 1.5 times.
_SKEW_TERM = 1.5 * (2 * 1.96**2 + 1) / 6
_MIN_REMAINING_SHARE = 1e-9  # of the weight; it avoids dividing by 0 when a single group is left out
_MIN_VARIANCE = 1e-100  # below this, the models predict alike and the skew is undefined

_BLOCK_COUNTS = (64, 32, 16)  # the numbers of time blocks that are tried
_SAMPLE_ROWS = 100_000  # are enough to place the edges of the blocks
_TIME_SLICES = 1000  # at most; the rows are summed by slice once, and each block is a range of slices
_MAX_CORRELATION = 0.9  # between neighbouring blocks, which widens the variance at most 19 times

_REMEDIES = {
    "rows": "Use more rows, or more even weights.",
    "requests": "Use more requests.",
    "users": "Use the rows of more users.",
    "time blocks": "Use a longer period, or a finer dataset.time.",
}


@dataclass(frozen=True)
class PairedInterval:
    """The comparison of two models on the same rows, as `paired_interval` returns it.

    Attributes:
        difference: Our score minus theirs. In logloss, a negative value is in our favour.
        resampled: The groups of rows that the interval takes to be independent.
        result: It is "won" if the whole interval is in our favour, "lost" if it is in theirs, and "tied" if
            it includes 0. It is "undecided" if the rows are too few for the interval to be trusted.
        doubt: If the result is "undecided", sentences that tell the user why and what to do.

    >>> labels = np.tile(np.uint8([0, 1]), 100)
    >>> informed = np.where(labels, 1.0, -1.0) * np.linspace(0, 2, 200)
    >>> interval = paired_interval(Rows(None, labels[:, None]), ours=informed, theirs=np.zeros(200))
    >>> interval.result, interval.resampled, round(interval.difference.mean, 2)
    ('won', 'rows', -0.35)
    """

    difference: Difference
    resampled: Unit
    result: Result
    doubt: str | None = None


@dataclass(frozen=True)
class RankingComparison:
    """The comparison of two models' orders within the same requests, as `ranking_comparison` returns it.

    Attributes:
        result: It is "won" or "lost" if one metric says so and the other agrees or is tied, and "mixed" if
            they contradict each other. Otherwise it is that of both, "tied" or "undecided".
        request_auc: Our AUC within requests minus theirs, so a positive value is in our favour.
        ndcg: The same for NDCG@10.
        every_request_clicked: Whether every request has a click. A model that looks across a request learns
            that, and so gains in logloss without ranking any better.

    Example::

        comparison = ranking_comparison(rows, new_relevance, old_relevance)
        if comparison and comparison.result == "won":
            print(comparison.ndcg.difference.mean)
    """

    result: RankingResult
    request_auc: PairedInterval
    ndcg: PairedInterval
    every_request_clicked: bool = False


class _Uncertainty(NamedTuple):
    """The uncertainty of the mean difference under one grouping of the rows.

    Attributes:
        variance: The variance of the mean, including `inflation`.
        skew: The skewness of the mean. It is positive if the long tail is the upper one.
        groups: The effective number of groups: as many equal ones would give the same evidence.
        inflation: The factor by which correlation between neighbouring groups has raised the variance.
    """

    variance: float
    skew: float
    groups: float
    inflation: float = 1.0

    def margin(self, side: int, extra_variance: float = 0.0) -> float:
        """Return the distance from the mean to the interval's end on the side `_BELOW` or `_ABOVE`.

        Only the side of the long tail is widened for skew. The other side is never narrowed.
        """
        # Correlation costs degrees of freedom, but only down to a floor, or the quantile would explode.
        independent_groups = max(self.groups / self.inflation, min(self.groups, MIN_GROUPS - 1))
        quantile = float(stdtrit(max(independent_groups - 1, 1), _UPPER_QUANTILE))
        quantile += max(side * self.skew, 0) * _SKEW_TERM
        return quantile * math.sqrt(self.variance + extra_variance)

    def width(self) -> float:
        """Return the length of the whole interval."""
        return self.margin(_BELOW) + self.margin(_ABOVE)


def paired_interval(rows: Rows, ours: np.ndarray, theirs: np.ndarray) -> PairedInterval:
    """Compare two models' logits [rows] of the same single-label rows, by a 95% interval of their logloss.

    It reads the rows' labels, weights, requests, users and times. The rows need no other features.
    """
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    differences = row_losses(rows.clicks, ours) - row_losses(rows.clicks, theirs)
    return _interval(rows, differences, weights, _BELOW, _lack_of_a_class(rows, weights))


def ranking_comparison(rows: Rows, ours: np.ndarray, theirs: np.ndarray) -> RankingComparison | None:
    """Compare the orders that two models' relevance [rows] gives the requests of the same single-label rows.

    Return None if the rows have no request with both classes.
    """
    if rows.requests is None:
        return None
    our_scores = rows.ranking(ours)
    their_scores = rows.ranking(theirs)
    count = len(our_scores.requests)
    if not count:
        return None
    doubt = None
    if count < MIN_REQUESTS:
        doubt = f"Too few requests have both classes ({count}): a comparison of orders needs {MIN_REQUESTS}."
    # Each request is stood for by its first row, which has its user and its time.
    first_rows = rows.select(RequestGroups(rows.units).first_rows[our_scores.requests])
    request_auc = _interval(first_rows, our_scores.auc - their_scores.auc, np.ones(count), _ABOVE, doubt)
    ndcg = _interval(first_rows, our_scores.ndcg - their_scores.ndcg, np.ones(count), _ABOVE, doubt)
    result: RankingResult = ndcg.result if request_auc.result == "tied" else request_auc.result
    if {request_auc.result, ndcg.result} == {"won", "lost"}:
        result = "mixed"
    # No model looks across the requests of an aggregated log, where a click in each is the rule.
    every_request_clicked = rows.impressions is None and bool(np.bincount(rows.units, rows.clicks).all())
    return RankingComparison(result, request_auc, ndcg, every_request_clicked)


def _interval(
    rows: Rows, differences: np.ndarray, weights: np.ndarray, winning_side: int, doubt: str | None
) -> PairedInterval:
    """Return the interval of the weighted mean of `differences` [rows], and its result.

    `winning_side` is the side of 0 that is in our favour. A `doubt` leaves the result undecided.
    """
    mean = float(np.average(differences, weights=weights))
    residuals = (differences - mean) * weights

    by_unit = _jackknife(np.bincount(rows.units, residuals), np.bincount(rows.units, weights))
    smallest_unit: Unit = "rows" if rows.requests is None else "requests"
    groupings = _by_user_and_by_time(rows, residuals, weights) or {smallest_unit: by_unit}
    widest_unit = max(groupings, key=lambda unit: groupings[unit].width())
    # What users and times each add to the variance of independent rows adds up. This is two-way clustering
    # (Cameron, Gelbach and Miller, 2011), with rows or requests as the intersection of the two groupings.
    others = (uncertainty for unit, uncertainty in groupings.items() if unit != widest_unit)
    extra_variance = sum(max(other.variance - by_unit.variance, 0) for other in others)
    below, above = (
        max(groupings[widest_unit].margin(side, extra_variance), by_unit.margin(side))
        for side in (_BELOW, _ABOVE)
    )
    difference = Difference(mean, mean - below, mean + above)

    doubt = doubt or _lack_of_groups(groupings)
    if doubt:
        return PairedInterval(difference, widest_unit, "undecided", doubt)
    if difference.low <= 0 <= difference.high:
        return PairedInterval(difference, widest_unit, "tied")
    return PairedInterval(difference, widest_unit, "won" if mean * winning_side > 0 else "lost")


def _jackknife(residuals: np.ndarray, weights: np.ndarray) -> _Uncertainty:
    """Return the uncertainty of a weighted mean, by leaving out one group of rows at a time.

    Args:
        residuals: Each group's sum of weight * (value - mean), as [groups].
        weights: Each group's sum of weights, as [groups]. A group without weight does not count.
    """
    total_weight = weights.sum()
    group_count = np.count_nonzero(weights)
    remaining_weights = np.maximum(total_weight - weights, _MIN_REMAINING_SHARE * total_weight)
    shifts = residuals / remaining_weights  # the mean, minus the mean without that group
    squares = shifts * shifts
    variance = float(squares.sum())
    skew = float(squares @ shifts) / variance**1.5 if variance > _MIN_VARIANCE else 0.0
    return _Uncertainty(variance * (group_count - 1) / group_count, skew, effective_size(weights))


def _by_user_and_by_time(rows: Rows, residuals: np.ndarray, weights: np.ndarray) -> dict[Unit, _Uncertainty]:
    """Return the uncertainty by user if any row has a user, and by time block if any row has a time."""
    groupings: dict[Unit, _Uncertainty] = {}
    users = rows.users
    if users is not None and (users != NO_KEY).any():
        groupings["users"] = _by_user(rows.same_within_unit(users), rows.units, residuals, weights)
    times = rows.times
    if times is not None and not np.isnan(times).all():
        groupings["time blocks"] = _by_time(rows.same_within_unit(times), residuals, weights)
    return groupings


def _by_user(
    users: np.ndarray, units: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> _Uncertainty:
    """Return the uncertainty if users are independent. A row or request without a user is its own group."""
    groups = pd.factorize(users)[0]
    is_anonymous = users == NO_KEY
    groups[is_anonymous] = groups.max() + 1 + pd.factorize(units[is_anonymous])[0]
    return _jackknife(np.bincount(groups, residuals), np.bincount(groups, weights))


def _by_time(times: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> _Uncertainty:
    """Return the uncertainty by blocks of time, for the length of block that gives the widest interval.

    The blocks have about equal weight, and rows of the same time share one. Rows without a time come last.

    A model's errors may outlast even the longest blocks. So the blocks are treated as an AR(1) series: a
    correlation r between neighbours multiplies the variance by (1 + r) / (1 - r), and divides the number of
    independent groups by the same factor.
    """
    sample = np.sort(times[:: 1 + len(times) // _SAMPLE_ROWS])
    edges = np.unique(sample[:: 1 + len(sample) // _TIME_SLICES])
    slice_of_row = np.searchsorted(edges, times, "right")
    slice_residuals = np.bincount(slice_of_row, residuals)
    slice_weights = np.bincount(slice_of_row, weights)
    slice_middles = (slice_weights.cumsum() - slice_weights / 2) / slice_weights.sum()  # from 0 to 1

    candidates: list[_Uncertainty] = []
    for block_count in _BLOCK_COUNTS:
        block_of_slice = np.minimum(slice_middles * block_count, block_count - 1).astype(int)
        block_residuals = np.bincount(block_of_slice, slice_residuals)
        block_weights = np.bincount(block_of_slice, slice_weights)
        independent = _jackknife(block_residuals, block_weights)
        correlation = _lag_one_correlation(block_residuals[block_weights > 0])
        inflation = (1 + correlation) / (1 - correlation)
        # The shortest blocks always count. Longer ones count only if enough of them remain.
        if not candidates or round(independent.groups) >= MIN_GROUPS:
            candidates.append(
                independent._replace(variance=independent.variance * inflation, inflation=inflation)
            )
    return max(candidates, key=_Uncertainty.width)


def _lag_one_correlation(residuals: np.ndarray) -> float:
    """Return the correlation between neighbours in a centred series, clipped to [0, `_MAX_CORRELATION`].

    A series of n values understates a correlation r by about (1 + 4 r) / n. Solving that for r gives
    (observed + 1 / n) / (1 - 4 / n). The divisor uses an n of at least 16, since it reaches 0 at n = 4.
    """
    count = len(residuals)
    observed = float(residuals[1:] @ residuals[:-1] / (residuals @ residuals or 1))
    corrected = (observed + 1 / count) / (1 - 4 / max(count, min(_BLOCK_COUNTS)))
    return min(max(corrected, 0), _MAX_CORRELATION)


def _lack_of_a_class(rows: Rows, weights: np.ndarray) -> str | None:
    """Return a sentence for the user if there are too few positives or negatives to trust an interval."""
    impressions = np.ones(len(rows)) if rows.impressions is None else rows.impressions
    for label, name in ((1, "positive"), (0, "negative")):
        in_class = (rows.clicks == label) & (weights > 0)
        effective_count = round(effective_size(weights[in_class], impressions[in_class]))
        if effective_count >= MIN_OF_A_CLASS:
            continue
        count = round(impressions[in_class].sum())
        amount = f"{count:,}"
        if effective_count < count:
            amount += f", which count as {effective_count} of equal weight"
        return f"The scored rows have too few {name}s ({amount}): a comparison needs {MIN_OF_A_CLASS}."
    return None


def _lack_of_groups(groupings: dict[Unit, _Uncertainty]) -> str | None:
    """Return sentences for the user if some grouping has too few groups to trust an interval."""
    for unit, uncertainty in groupings.items():
        effective_count = round(uncertainty.groups)
        if effective_count < MIN_GROUPS:
            return (
                f"There are too few independent {unit} (they count as {effective_count} of equal size): "
                f"a comparison needs {MIN_GROUPS}. {_REMEDIES[unit]}"
            )
    return None
