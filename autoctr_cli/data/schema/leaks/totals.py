"""Columns of an aggregated log that are worked out from a row's own clicks, such as its CTR or its cost.

They settle no single impression, so the other signs miss them. They show in the counts of whole rows.
"""

from typing import NamedTuple

import numpy as np

_MIN_ROWS = 30
_NEARLY_ALL = 0.98
_BELOW_CHANCE = 0.25  # of the binomial variance, which nothing that is known beforehand can remove
_MIN_SPREAD = 1.2  # between the highest and the lowest fifth of the rows, for a measure to show anything


class Counts(NamedTuple):
    """The impressions and clicks of whole rows."""

    shown: np.ndarray
    clicks: np.ndarray


def made_of_clicks(values: np.ndarray, counts: Counts) -> str | None:
    """Return the reason why a numeric column seems to be an outcome, if there is one."""
    amounts = np.nan_to_num(values.astype(np.float64))
    if len(amounts) < _MIN_ROWS or not (amounts.std() and (counts.clicks / counts.shown).std()):
        return None
    if _repeats_the_rate(amounts, counts):
        return "it follows each row's click rate more closely than chance allows"
    without_clicks = amounts[counts.clicks == 0]
    if np.count_nonzero(without_clicks) > (1 - _NEARLY_ALL) * len(without_clicks):
        return None
    if len(without_clicks) >= _MIN_ROWS and np.mean(amounts[counts.clicks > 0] != 0) > _NEARLY_ALL:
        return "it is empty or 0 in just the rows that have no click"
    if _grows_with_clicks(amounts, counts):
        return "it grows in proportion to each row's clicks, as a cost or a count of conversions does"
    return None


def _repeats_the_rate(amounts: np.ndarray, counts: Counts) -> bool:
    rates = counts.clicks / counts.shown
    standard = (amounts - amounts.mean()) / amounts.std()
    fitted = np.polyval(np.polyfit(standard, rates, 1, w=np.sqrt(counts.shown)), standard)
    by_chance = np.sum(rates * (1 - rates))
    return bool(counts.shown @ (rates - fitted) ** 2 < _BELOW_CHANCE * by_chance)


def _grows_with_clicks(amounts: np.ndarray, counts: Counts) -> bool:
    """Tell whether the amount for each click stays level as the impressions vary, and as the click rate does.

    A cause of clicks may rise with the click rate, and a budget with the impressions, but hardly with both.
    """
    clicked = np.flatnonzero(counts.clicks > 0)
    fifth = len(clicked) // 5
    if fifth < _MIN_ROWS or amounts.min() < 0:
        return False
    for measure in (counts.shown, counts.clicks / counts.shown):
        ordered = clicked[np.argsort(measure[clicked], kind="stable")]
        low, high = ordered[:fifth], ordered[-fifth:]
        spread = measure[high].mean() / measure[low].mean()
        least, most = sorted(amounts[rows].sum() / counts.clicks[rows].sum() for rows in (low, high))
        # An amount that ignored the measure would change for each click by the whole spread.
        if spread < _MIN_SPREAD or most >= np.cbrt(spread) * least:
            return False
    return True
