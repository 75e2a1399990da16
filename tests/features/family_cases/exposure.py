"""How often and since when a key's value was shown."""

import math

from autoctr_cli.features.families.exposure import Exposure
from family_cases.case import Case


def exposure_of(*key):
    return lambda design, encoder: Exposure(key, half_lives=(120, 600, 1800), longest_age=3600)


def naive(feature, row, seen):
    ages = [
        seen.horizon - one.time for one in seen.rows(**{name: getattr(row, name) for name in feature.key})
    ]
    counts = [math.log1p(sum(0.5 ** (age / half_life) for age in ages)) for half_life in feature.half_lives]
    return [*counts, counts[0] - counts[-1], math.log1p(min(max(ages, default=0), feature.longest_age))]


def tires_of_what_was_just_shown(row, seen):
    rows = seen.rows(item=row.item)
    return 0.8 - 2.0 * bool(rows and seen.horizon - rows[-1].time < 600)


CASES = [
    Case("exposure of an item", "exposure", exposure_of("item"), naive, tires_of_what_was_just_shown),
    Case("exposure of a pair", "exposure", exposure_of("user", "category"), naive),
]
