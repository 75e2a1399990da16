"""Find the columns of an aggregated log that are computed from a row's own clicks, such as its CTR or cost.

They settle no single impression, so the other signs miss them. They show in the counts of whole rows.
"""

from typing import NamedTuple

import numpy as np

_MIN_ROWS = 30  # fewer rows may fit any pattern by chance
_NEARLY_ALL = 0.98  # the share of the rows that must follow a pattern
# Nothing that is known beforehand can remove the binomial variance of a row's click rate. A column that
# leaves less than this share of it has seen the clicks.
_BELOW_CHANCE = 0.25
_MIN_SPREAD = 1.2  # a measure shows nothing unless its highest fifth is this many times its lowest


class Counts(NamedTuple):
    """The impressions and the clicks of aggregated rows, each of shape [rows].

    >>> counts = Counts(shown=np.full(50, 100.0), clicks=np.arange(50.0))
    >>> derived_from_clicks(counts.clicks / counts.shown, counts)
    "it follows each row's click rate more closely than chance allows"
    """

    shown: np.ndarray
    clicks: np.ndarray


def derived_from_clicks(values: np.ndarray, counts: Counts) -> str | None:
    """Return the reason why a numeric column's `values` [rows] seem to come from the clicks, or else None."""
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
    """Return whether a line through the amounts fits the click rates better than binomial noise allows."""
    rates = counts.clicks / counts.shown
    standard = (amounts - amounts.mean()) / amounts.std()
    fitted = np.polyval(np.polyfit(standard, rates, 1, w=np.sqrt(counts.shown)), standard)
    by_chance = np.sum(rates * (1 - rates))
    return bool(counts.shown @ (rates - fitted) ** 2 < _BELOW_CHANCE * by_chance)


def _grows_with_clicks(amounts: np.ndarray, counts: Counts) -> bool:
    """Return whether the amount per click stays the same as the impressions vary, and as the click rate does.

    A cause of clicks may rise with the click rate, and a budget with the impressions, but hardly with both.
    """
    clicked = np.flatnonzero(counts.clicks > 0)
    fifth = len(clicked) // 5
    if fifth < _MIN_ROWS or amounts.min() < 0:
        return False
    for measure in (counts.shown, counts.clicks / counts.shown):
        ordered = clicked[np.argsort(measure[clicked], kind="stable")]
        low = ordered[:fifth]
        high = ordered[-fifth:]
        spread = measure[high].mean() / measure[low].mean()
        least, most = sorted(amounts[rows].sum() / counts.clicks[rows].sum() for rows in (low, high))
        # If the amount ignored the measure, the amount per click would change by the whole spread. A change
        # of less than its cube root counts as none.
        if spread < _MIN_SPREAD or most >= np.cbrt(spread) * least:
            return False
    return True
