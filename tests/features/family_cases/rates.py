"""The click rates of a key. Their windows of the latest rows are checked in test_memory_properties.py."""

import math
import zlib
from dataclasses import replace

from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.families.rates import KeyRates
from family_cases.case import Case


def rates_by(*key):
    return lambda design, encoder: replace(KeyRates.usual(key, 0.25, design.span), latest_rows=())


def naive(feature, row, seen):
    key = {name: getattr(row, name) for name in feature.key}
    rows = seen.rows(**key)
    clicks = seen.clicks(**key)
    counts = [(len(rows), len(clicks))]
    for half_life in feature.half_lives:
        weights = [
            [0.5 ** ((seen.horizon - one.time) * SECOND / half_life) for one in part]
            for part in (rows, clicks)
        ]
        counts.append(tuple(map(sum, weights)))
    numbers = [math.log1p(count) for pair in counts for count in pair]
    numbers += [math.log((clicked + 1) / (shown - clicked + 3)) for shown, clicked in counts]
    if feature.span:
        ages = [
            seen.horizon - part[-1].time if part else 10 * feature.span / SECOND for part in (rows, clicks)
        ]
        numbers += map(math.log1p, ages)
    return numbers


def passing_taste_of_a_region(row, seen):
    """It changes too often for the counts of the training rows to follow."""
    return 1.8 * (zlib.crc32(f"{row.region} likes {row.category} in {row.time // 40_000}".encode()) % 3 - 1)


CASES = [
    Case("rates", "rates", rates_by("user", "category"), naive, passing_taste_of_a_region, needs_time=False),
    Case("rates of an item", "rates", rates_by("item"), naive, needs_time=False),
]
