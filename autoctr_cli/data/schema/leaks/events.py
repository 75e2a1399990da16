"""Look for signs that a column records an event that follows the impression, such as a like or a comment.

Such a column has one resting value, such as 0, in nearly all non-clicks, and departs from it when the event
happens. It may say little about the label: a like marks few of the clicks, and now and then it comes without
one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.data.schema.leaks.evidence import CHANCE, NEARLY_ALL, Column, Sign, Target, percent

# Pairs of an odds ratio and a click rate. An event whose rows reach both figures of a pair needs no other
# evidence. The second pair is for rare clicks, where the ratio is high while the rate need not be.
_TELLING_ALONE = ((4.0, 0.75), (30.0, 0.5))
# An event may also be exposed by coming with a known outcome. Its lift is how many times as often it does so
# as the labels alone would explain.
_MIN_LIFT = 2.0
_SUPPORTED_ODDS_RATIO = 4.0  # the odds ratio that such an event needs too
_MOSTLY_LIFT = 4.0  # the lift from which it needs none, if at least half of its rows have the outcome
_PRIOR_ROWS = 0.5  # added to each class, so that the odds of a pure set of rows are finite


@dataclass(frozen=True, eq=False)
class Event:
    """The rows in which a column departs from its resting value."""

    column: str
    happened: np.ndarray  # bool [rows]
    rests_blank: bool  # whether it rests at "nothing", and not at a value such as a placement's name


def find_event(column: Column, target: Target) -> Event | None:
    """Return the column's event, or None if the column does not rest in nearly all non-clicks.

    A column may rest at two values, if one of them is the empty cell.
    """
    if column.is_numeric:
        values = column.values
        empty = np.isnan(values)
        candidates = values[~target.clicked & ~empty]
    else:
        values = column.values[:, 0]
        empty = values == MISSING
        candidates = values[~target.clicked & ~empty & (values != UNKNOWN)]
    non_click_weights = target.weights * ~target.clicked
    non_click_weights = non_click_weights / non_click_weights.sum()
    resting = empty & (non_click_weights @ empty > 1 - NEARLY_ALL)
    rests_blank = True
    if len(candidates) and non_click_weights @ resting < NEARLY_ALL:
        # A value that most of the candidates have is also their median.
        usual = np.partition(candidates, len(candidates) // 2)[len(candidates) // 2]
        resting |= values == usual
        rests_blank = usual == 0 if column.is_numeric else usual in column.blank_ids
    if non_click_weights @ resting < NEARLY_ALL or resting.all():
        return None
    return Event(column.name, ~resting, bool(rests_blank))


def odds_ratio(marked: np.ndarray, target: Target) -> float:
    """Return the odds of a click in the `marked` rows over those elsewhere, or 1 if chance explains it."""
    rows = int(marked.sum())
    clicks = int(target.clicked[marked].sum())
    rate = target.clicked.mean()
    # `bdtrc(k - 1, n, p)` is the binomial probability of at least k successes.
    chance_of_as_many = bdtrc(clicks - 1, rows, rate)
    chance_of_as_few = bdtrc(rows - clicks - 1, rows, 1 - rate)
    if min(chance_of_as_many, chance_of_as_few) >= CHANCE:
        return 1.0
    return _click_odds(marked, target) / _click_odds(~marked, target)


def telling_alone(event: Event, target: Target) -> Sign | None:
    """Return a sign if an event seldom happens without a click, which needs no other evidence."""
    if not event.rests_blank:
        return None
    ratio = odds_ratio(event.happened, target)
    odds = _click_odds(event.happened, target)
    rate = odds / (1 + odds)
    if not any(ratio >= least_ratio and rate >= least_rate for least_ratio, least_rate in _TELLING_ALONE):
        return None
    return Sign(f"it differs from its usual value {target.describe_shares(event.happened)}", event.happened)


def accompanies(event: Event, outcome: Event, target: Target) -> Sign | None:
    """Return a sign if an event comes with a known `outcome` more often than the rows' labels explain."""
    rows = int(event.happened.sum())
    together = int((event.happened & outcome.happened).sum())
    outcome_rates = np.bincount(target.clicked, outcome.happened) / np.bincount(target.clicked)
    expected = float(np.bincount(target.clicked[event.happened], minlength=2) @ outcome_rates)
    if together < _MIN_LIFT * expected or bdtrc(together - 1, rows, expected / rows) >= CHANCE:
        return None
    # The share is weighted, since a sample that is rich in clicks is rich in outcomes too.
    share = float(np.average(outcome.happened[event.happened], weights=target.weights[event.happened]))
    mostly = share >= 0.5 and together >= _MOSTLY_LIFT * expected
    if not (mostly or (event.rests_blank and odds_ratio(event.happened, target) >= _SUPPORTED_ODDS_RATIO)):
        return None
    return Sign(
        f"it differs from its usual value {target.describe_shares(event.happened)}, "
        f"and in {percent(share)} of those rows so does the suspected column {outcome.column!r}",
        event.happened,
    )


def _click_odds(rows: np.ndarray, target: Target) -> float:
    """Return the weighted odds of a click in the masked rows, with half a row added to each class."""
    non_clicks, clicks = np.bincount(target.clicked[rows], target.click_units[rows], minlength=2)
    return float((clicks + _PRIOR_ROWS) / (non_clicks + _PRIOR_ROWS * target.non_click_weight))
