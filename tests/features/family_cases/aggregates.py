"""Aggregates of the play times and the prices of a key's earlier rows."""

import math

from autoctr_cli.features.families.aggregates import NumberAggregate, OutcomeAggregate
from autoctr_cli.features.softening import Softening
from family_cases.case import Case
from family_cases.log import LONGEST_DELAY

HALF_LIFE = 1800
PLAY_TIME = (Softening(60.0, 0.55, 0.08), Softening(4.0, 0.65, 0.2))
PRICE = (Softening(10.0, 0.66, 0.05),)


def standardised(number, softening):
    return (0.5 + 0.5 * number / (abs(number) + softening.bend) - softening.mean) / softening.spread


def tallied(feature, rows, seen, softening):
    """The logarithm of the count and the mean, and in a log with a time the mean lately and the latest."""
    numbers = [standardised(getattr(row, feature.column), softening) for row in rows]
    mean = sum(numbers) / (len(numbers) + feature.prior_rows)
    if seen.horizon is None:
        return [math.log1p(len(rows)), mean]
    weights = [0.5 ** ((seen.horizon - row.time) / feature.half_life) for row in rows]
    decayed_sum = sum(weight * number for weight, number in zip(weights, numbers, strict=True))
    lately = (decayed_sum + feature.prior_rows * mean) / (sum(weights) + feature.prior_rows)
    latest = [number for number, row in zip(numbers, rows, strict=True) if row.time == rows[-1].time]
    return [math.log1p(len(rows)), mean, lately, sum(latest) / max(len(latest), 1)]


def earlier_rows(feature, row, seen):
    rows = seen.rows(**{name: getattr(row, name) for name in feature.key})
    return [other for other in rows if getattr(other, feature.column) is not None]


def of_outcomes(feature, row, seen):
    """An outcome is known once the window of its row's click has closed."""
    rows = earlier_rows(feature, row, seen)
    rows = [other for other in rows if seen.horizon is None or other.time + LONGEST_DELAY <= seen.horizon]
    first, *others = (tallied(feature, rows, seen, softening) for softening in feature.softenings)
    return [*first, *(low_end[1] for low_end in others)]


def of_numbers(feature, row, seen):
    (softening,) = feature.softenings
    rows = earlier_rows(feature, row, seen)
    tally = tallied(feature, rows, seen, softening)
    own = math.nan if row.price is None else standardised(row.price, softening)
    return [*tally, own - tally[1]]


def latest_cell(rows, column):
    cells = (getattr(row, column) for row in reversed(rows))
    return next((cell for cell in cells if cell is not None), None)


def follows_the_last_play_time(row, seen):
    rows = seen.until(seen.horizon - LONGEST_DELAY).rows(item=row.item)
    play_time = latest_cell(rows, "play_time")
    return 0.0 if play_time is None else min(play_time, 50) / 18 - 0.7


def follows_the_last_price(row, seen):
    price = latest_cell(seen.rows(item=row.item), "price")
    return 0.0 if price is None else 0.4 * (price - 5)


def aggregate(family, key, column, softenings):
    return lambda design, encoder: family(key, column, softenings, HALF_LIFE if design.time else None)


OUTCOMES = "aggregates.outcomes"
NUMBERS = "aggregates.numbers"
BY_USER = aggregate(OutcomeAggregate, ("user",), "play_time", PLAY_TIME)
BY_PAIR = aggregate(OutcomeAggregate, ("user", "category"), "play_time", PLAY_TIME[:1])
PRICES = aggregate(NumberAggregate, ("user",), "price", PRICE)
CASES = [
    Case("play times by user", OUTCOMES, BY_USER, of_outcomes, follows_the_last_play_time, needs_time=False),
    Case("play times by a pair", OUTCOMES, BY_PAIR, of_outcomes, needs_time=False),
    Case("prices by user", NUMBERS, PRICES, of_numbers, follows_the_last_price, needs_time=False),
]
