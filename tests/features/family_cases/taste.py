"""Whether a candidate's numbers lie on the side to which a user's clicks have leant."""

import math
import statistics

from autoctr_cli.features.families.taste import NumberTaste
from family_cases.case import Case


def compressed_price(row):
    return None if row.price is None else math.log1p(row.price)


def day_published(row):
    return None if row.published is None else row.published / 86400


def suitability(number_of, row, seen):
    shown = [number_of(other) for other in seen.rows(user=row.user) if number_of(other) is not None]
    clicked = [number_of(other) for other in seen.clicks(user=row.user) if number_of(other) is not None]
    spread = statistics.pstdev(shown) if shown else 0.0
    if spread**2 <= 1e-6 + 1e-12 * max(shown, default=0) ** 2 or number_of(row) is None:
        return math.nan
    mean = statistics.fmean(shown)
    deviations = min(max((number_of(row) - mean) / spread, -3), 3)
    return deviations * sum((number - mean) / spread for number in clicked) / (len(clicked) + 5)


def naive(feature, row, seen):
    return [suitability(compressed_price, row, seen), suitability(day_published, row, seen)]


def half_of_the_users_like_high_prices(row, seen):
    likes_them = sum(row.user.encode()) % 2 if row.user else 0
    prices = [other.price for other in seen.rows(user=row.user)[-20:] if other.price is not None]
    if not prices or row.price is None:
        return 0.0
    return 1.5 if (row.price > statistics.median(prices)) == likes_them else -1.5


CASES = [
    Case(
        "taste in price and date",
        "likeness.numbers",
        lambda design, encoder: NumberTaste("user", ("price",), ("published",)),
        naive,
        half_of_the_users_like_high_prices,
    )
]
