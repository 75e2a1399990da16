"""Whether one model's logloss is below another's by more than chance, when rows need not be independent.

The interval is a jackknife's: it leaves out one row, user or block of time after another. Unlike a percentile
bootstrap, that keeps its level with few or unequal groups, and it needs no draws.
An aggregated row is left out whole, since its impressions share whatever the models do not know about it.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from autoctr_cli.core.metrics import Difference, effective_size, row_losses
from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.features.encoding.rows import Rows

Unit = Literal["rows", "users", "time blocks"]

MIN_OF_A_CLASS, MIN_GROUPS = 30, 5
_BLOCKS = (64, 32, 16)
_EDGE_ROWS = 100_000
_MAX_CORRELATION = 0.9
_SKEW_TERM = 1.5 * (2 * 1.96**2 + 1) / 6  # Johnson's own falls short where a few clicks make all the gap
_CURES = {
    "rows": "use more rows, or more even weights",
    "users": "use the rows of more users",
    "time blocks": "use a longer period, or a finer dataset.time",
}


@dataclass(frozen=True)
class PairedInterval:
    """Our logloss minus theirs on the same rows, and what follows from it."""

    difference: Difference
    resampled: Unit
    result: Literal["won", "tied", "lost", "undecided"]
    doubt: str | None = None  # why it is undecided, and the cure


class _Spread(NamedTuple):
    """The uncertainty of the mean difference, if some groups of rows are independent."""

    variance: float
    skew: float
    groups: float  # as many equal ones would give the same evidence
    inflation: float = 1.0  # of the variance, for groups that resemble their neighbours; it is in `variance`

    def reach(self, side: int, more_variance: float = 0.0) -> float:
        """Student's quantile, with Johnson's term for skew on the side of the long tail."""
        independent = max(self.groups / self.inflation, min(self.groups, MIN_GROUPS - 1))
        quantile = float(stdtrit(max(independent - 1, 1), 0.975))
        quantile += max(side * self.skew, 0) * _SKEW_TERM
        return quantile * math.sqrt(self.variance + more_variance)

    def width(self) -> float:
        return self.reach(-1) + self.reach(1)


def paired_interval(rows: Rows, ours: np.ndarray, theirs: np.ndarray) -> PairedInterval:
    """The 95% interval, from two models' logits. It reads no features."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    gaps = row_losses(rows.clicks, ours) - row_losses(rows.clicks, theirs)
    mean = float(np.average(gaps, weights=weights))
    residuals = (gaps - mean) * weights
    alone = _jackknife(rows.sums_by_row(residuals), rows.sums_by_row(weights))
    grouped: dict[Unit, _Spread] = {}
    if (users := rows.users) is not None and (users != NO_KEY).any():
        grouped["users"] = _by_user(users, rows.log_rows, residuals, weights)
    if (times := rows.times) is not None and not np.isnan(times).all():
        grouped["time blocks"] = _by_time(times, residuals, weights)
    spreads = grouped or {"rows": alone}
    unit = max(spreads, key=lambda each: spreads[each].width())
    # What users and times each add to the rows' variance adds up (Cameron, Gelbach and Miller, 2011).
    more = sum(max(each.variance - alone.variance, 0) for name, each in grouped.items() if name != unit)
    below, above = (max(spreads[unit].reach(side, more), alone.reach(side)) for side in (-1, 1))
    gap = Difference(mean, mean - below, mean + above)
    if doubt := _doubt(rows, weights, spreads):
        return PairedInterval(gap, unit, "undecided", doubt)
    return PairedInterval(gap, unit, "won" if gap.high < 0 else "lost" if gap.low > 0 else "tied")


def _jackknife(residuals: np.ndarray, weights: np.ndarray) -> _Spread:
    """From each group's sums."""
    total, count = weights.sum(), np.count_nonzero(weights)
    shifts = residuals / np.maximum(total - weights, 1e-9 * total)  # of the mean, without that group
    squares = shifts * shifts
    variance = float(squares.sum())
    skew = float(squares @ shifts) / variance**1.5 if variance > 1e-100 else 0.0
    return _Spread(variance * (count - 1) / count, skew, effective_size(weights))


def _by_user(users: np.ndarray, log_rows: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> _Spread:
    """A row without a user is a group of its own."""
    codes, keyless = pd.factorize(users)[0], users == NO_KEY
    codes[keyless] = codes.max() + 1 + pd.factorize(log_rows[keyless])[0]
    return _jackknife(np.bincount(codes, residuals), np.bincount(codes, weights))


def _by_time(times: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> _Spread:
    """Blocks of about equal weight, of the length that gives the widest interval. Equal times stay together.

    Errors may outlast the longest blocks, so the correlation of neighbours raises the variance and lowers
    the degrees of freedom, as in an autoregression. Rows without a time are one more moment, after the last.
    """
    sample = np.sort(times[:: 1 + len(times) // _EDGE_ROWS])
    places = np.searchsorted(np.unique(sample[:: 1 + len(sample) // 1000]), times, "right")
    residuals, weights = np.bincount(places, residuals), np.bincount(places, weights)
    middles, spreads = (weights.cumsum() - weights / 2) / weights.sum(), list[_Spread]()
    for count in _BLOCKS:
        blocks = np.minimum(middles * count, count - 1).astype(int)
        sums, sizes = np.bincount(blocks, residuals), np.bincount(blocks, weights)
        spread, sums = _jackknife(sums, sizes), sums[sizes > 0]
        correlation = _neighbours_correlation(sums)
        inflation = (1 + correlation) / (1 - correlation)
        if not spreads or round(spread.groups) >= MIN_GROUPS:
            spreads.append(spread._replace(variance=spread.variance * inflation, inflation=inflation))
    return max(spreads, key=_Spread.width)


def _neighbours_correlation(sums: np.ndarray) -> float:
    """n blocks understate a correlation r by about (1 + 4r) / n, which is undone as far as n allows."""
    seen, count = float(sums[1:] @ sums[:-1] / (sums @ sums or 1)), len(sums)
    return min(max((seen + 1 / count) / (1 - 4 / max(count, min(_BLOCKS))), 0), _MAX_CORRELATION)


def _doubt(rows: Rows, weights: np.ndarray, spreads: dict[Unit, _Spread]) -> str | None:
    impressions = np.ones(len(rows)) if rows.impressions is None else rows.impressions
    for label, name in ((1, "clicks"), (0, "non-clicks")):
        counted = (rows.clicks == label) & (weights > 0)
        if (worth := round(effective_size(weights[counted], impressions[counted]))) < MIN_OF_A_CLASS:
            count = round(impressions[counted].sum())
            uneven = f", worth {worth} of equal weight" * (worth < count)
            return f"Too few {name} ({count:,}{uneven}) to tell: use rows with {MIN_OF_A_CLASS} or more."
    for unit, spread in spreads.items():
        if (worth := round(spread.groups)) < MIN_GROUPS:
            found = f"worth {worth} of equal size, and {MIN_GROUPS} are needed"
            return f"Too few {unit} ({found}) to tell: {_CURES[unit]}."
    return None
