"""Score the order of the rows within groups: the AUC of each, and a request's NDCG@10 and reciprocal rank.

Rows with equal scores are *tied*. Each metric is its mean over all the orders of the tied rows, so the order
in which the rows are given never matters.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

NDCG_CUTOFF = 10  # the places that NDCG looks at

# What the first 0, 1, 2 ... places are worth together. The place p, from 1, is worth 1 / log2(1 + p).
_CUMULATIVE_DISCOUNTS = np.append(0, np.cumsum(1 / np.log2(2 + np.arange(NDCG_CUTOFF))))


class RequestScores(NamedTuple):
    """The metrics of each request that has an order to get right, as arrays [those requests].

    Attributes:
        requests: The numbers of those requests, in ascending order.
        auc: The share of the pairs of a click and a non-click in which the click has the higher score.
        ndcg: The discounted gain of the first ten places, divided by that of the best order.
        reciprocal_rank: 1 divided by the place of the highest-scored click, where the top place is 1.
    """

    requests: np.ndarray
    auc: np.ndarray
    ndcg: np.ndarray
    reciprocal_rank: np.ndarray

    def means(self, chosen: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        """Return the number of the `chosen` requests and their means, if any, under their stored names."""
        count = len(self.requests[chosen])
        metrics = {"request_auc": self.auc, "ndcg": self.ndcg, "mrr": self.reciprocal_rank}
        means = {name: float(values[chosen].mean()) for name, values in metrics.items() if count}
        return means | {"ranked_requests": count}


class Ties:
    """Rows sorted by group and then by ascending score, in *runs* that have the same group and score.

    >>> ties = Ties(groups=np.array([7, 7, 7, 9]), scores=np.array([0.5, 0.1, 0.5, 0.5]))
    >>> ties.sizes.tolist(), ties.first_runs.tolist()
    ([1, 2, 1], [0, 2])

    Attributes:
        sizes: The number of rows of each run, as [runs].
        first_runs: The position of each group's first run, as [groups].
    """

    def __init__(self, groups: np.ndarray, scores: np.ndarray) -> None:
        """Sort rows, of which there must be at least one, by their `groups` and `scores` [rows]."""
        self._order = np.lexsort((scores, groups))
        groups = groups[self._order]
        scores = scores[self._order]
        starts_group = np.r_[True, groups[1:] != groups[:-1]]
        self._run_starts = np.flatnonzero(starts_group | np.r_[True, scores[1:] != scores[:-1]])
        self.sizes = np.diff(self._run_starts, append=len(groups))
        self.first_runs = np.flatnonzero(starts_group[self._run_starts])
        self._runs_per_group = np.diff(self.first_runs, append=len(self.sizes))

    def sums_by_run(self, values: np.ndarray) -> np.ndarray:
        """Add up `values` [rows], which are in the rows' original order, and return float64 [runs]."""
        return np.add.reduceat(values[self._order], self._run_starts, dtype=np.float64)

    def sums_by_group(self, run_values: np.ndarray) -> np.ndarray:
        """Add up `run_values` [runs] within each group."""
        return np.add.reduceat(run_values, self.first_runs)

    def sums_below(self, run_values: np.ndarray) -> np.ndarray:
        """Return for each run the sum of the `run_values` [runs] of its group's runs with lower scores."""
        before = run_values.cumsum() - run_values
        return before - before[self.first_runs].repeat(self._runs_per_group)

    def rows_above(self) -> np.ndarray:
        """Return for each run how many rows of its group have a higher score."""
        group_sizes = self.sums_by_group(self.sizes).repeat(self._runs_per_group)
        return group_sizes - self.sums_below(self.sizes) - self.sizes

    def pairs(self, clicks: np.ndarray, non_clicks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each group's pairs in which the click is higher, its clicks, and its non-clicks.

        `clicks` and `non_clicks` [rows] say how many each row has. A tied pair counts as half.
        """
        run_clicks = self.sums_by_run(clicks)
        run_non_clicks = self.sums_by_run(non_clicks)
        pairs_won = self.sums_by_group(run_clicks * (self.sums_below(run_non_clicks) + run_non_clicks / 2))
        return pairs_won, self.sums_by_group(run_clicks), self.sums_by_group(run_non_clicks)


def request_scores(
    requests: np.ndarray, scores: np.ndarray, clicks: np.ndarray, impressions: np.ndarray
) -> RequestScores:
    """Return the metrics of each request whose rows differ in their click rate.

    An ordinary row has one impression, so those are the requests that have a click and a non-click. The row
    of an aggregated log has many. The AUC then pairs impressions, a row's gain in NDCG is its click rate, and
    the reciprocal rank is that of the row with the request's best rate.

    Args:
        requests: The number of each row's request, counted from 0, as [rows].
        scores: What the rows are ranked by, with the highest first.
        clicks: How many clicks each row has.
        impressions: How many impressions each row has. A row without any is left out.

    >>> ranked = request_scores(np.array([0, 0, 0, 1]), np.arange(4.0), np.array([0, 1, 0, 1]), np.ones(4))
    >>> [values.round(2).tolist() for values in ranked]
    [[0], [0.5], [0.63], [0.5]]
    """
    is_shown = impressions > 0
    rates = clicks / np.where(is_shown, impressions, 1)
    best_rates = np.zeros(requests.max(initial=0) + 1)
    np.maximum.at(best_rates, requests, rates)
    is_best = rates == best_rates[requests]
    has_order = np.bincount(requests[is_shown & ~is_best], minlength=len(best_rates)) > 0
    kept = np.flatnonzero(is_shown & has_order[requests])
    if not len(kept):
        return RequestScores(kept, *np.empty((3, 0)))

    by_score = Ties(requests[kept], scores[kept])
    pairs_won, request_clicks, request_non_clicks = by_score.pairs(clicks[kept], (impressions - clicks)[kept])
    # Rows without a click add no gain, and would make up most of the work of sorting.
    clicked = kept[rates[kept] > 0]
    best_gains = _discounted_gains(Ties(requests[clicked], rates[clicked]), rates[clicked])
    return RequestScores(
        requests=np.flatnonzero(has_order),
        auc=pairs_won / (request_clicks * request_non_clicks),
        ndcg=_discounted_gains(by_score, rates[kept]) / best_gains,
        reciprocal_rank=_reciprocal_ranks(by_score, is_best[kept]),
    )


def _discounted_gains(ties: Ties, gains: np.ndarray) -> np.ndarray:
    """Return each group's DCG@10 of the `gains` [rows]. Tied rows share the discounts of their places."""
    above = ties.rows_above()
    discounts = (
        _CUMULATIVE_DISCOUNTS[np.minimum(above + ties.sizes, NDCG_CUTOFF)]
        - _CUMULATIVE_DISCOUNTS[np.minimum(above, NDCG_CUTOFF)]
    )
    return ties.sums_by_group(ties.sums_by_run(gains) * discounts / ties.sizes)


def _reciprocal_ranks(ties: Ties, is_hit: np.ndarray) -> np.ndarray:
    """Return each group's expected reciprocal rank of its first hit. Every group must have a hit.

    If the highest run with a hit has k hits in n rows, exactly m misses come before its first hit with the
    probability C(n - m - 1, k - 1) / C(n, k).
    """
    run_hits = ties.sums_by_run(is_hit).astype(np.int64)
    top_runs = np.maximum.reduceat(np.where(run_hits > 0, np.arange(len(run_hits)), 0), ties.first_runs)
    case_counts = ties.sizes[top_runs] - run_hits[top_runs] + 1
    first_cases = case_counts.cumsum() - case_counts

    # These arrays have an item for each group and each possible number of misses.
    runs = top_runs.repeat(case_counts)
    misses = np.arange(len(runs)) - first_cases.repeat(case_counts)
    sizes = ties.sizes[runs]
    hits = run_hits[runs]
    probabilities = np.exp(_log_binomial(sizes - misses - 1, hits - 1) - _log_binomial(sizes, hits))
    return np.add.reduceat(probabilities / (ties.rows_above()[runs] + misses + 1), first_cases)


def _log_binomial(total: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)
