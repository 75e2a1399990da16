"""The time of day, and the age of a side table's date."""

import math

from autoctr_cli.features.families.time import DateAge, TimeOfDay
from family_cases.case import Case

HOUR = 3600
DAY = 24 * HOUR


def time_of_day(feature, row, seen):
    angles = [2 * math.pi * (row.time % period) / period for period in (DAY, HOUR)]
    return [row.time % DAY / DAY, *(turn(angle) for angle in angles for turn in (math.sin, math.cos))]


def age(feature, row, seen):
    if row.published is None:
        return [math.nan] * 2
    seconds = min(max(row.time - row.published, feature.youngest), feature.oldest)
    return [math.log1p(seconds), seconds / DAY]


def clicks_early_in_the_hour(row, seen):
    return 1.4 * math.sin(2 * math.pi * row.time / HOUR)


def likes_what_is_old(row, seen):
    """This goes on growing after an item's exposure has come to call it old."""
    return min((row.time - row.published) / DAY, 3) - 1.8 if row.published else 0.0


def published(design, encoder):
    return DateAge("published", youngest=60, oldest=6 * HOUR)


CASES = [
    Case(
        "time of day",
        "time.of_day",
        lambda *_: TimeOfDay("time"),
        time_of_day,
        clicks_early_in_the_hour,
        moves_whole_requests=True,
    ),
    Case("age of a date", "time.age", published, age, likes_what_is_old),
]
