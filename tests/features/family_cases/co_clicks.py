"""How an item has fared after each of the user's latest clicks."""

import functools
import math
import zlib
from collections import Counter

from autoctr_cli.data.schema.keys import key_hash
from autoctr_cli.features.families.co_clicks import CoClicks
from family_cases.case import Case

RATE = 0.3


@functools.cache
def bucket(item):
    return int(key_hash(item).item()) * 0x9E3779B97F4A7C15 % 2**64 >> 55


def latest_buckets(user, seen):
    """Clicks are in the order in which they became known, and those of one time in that of their buckets."""
    clicks = sorted(
        ((click.clicked_at, bucket(click.item)) for click in seen.clicks(user=user)), reverse=True
    )
    return [number for _, number in clicks[:5]]


def naive(feature, row, seen):
    own = latest_buckets(row.user, seen)
    if not own:
        return [math.nan] * 6
    misses = Counter()
    clicks = Counter()
    for other in seen.rows(item=row.item):
        counter = clicks if seen.is_click(other) else misses
        counter.update(latest_buckets(other.user, seen.until(other.time - 0.5)))
    rate = (clicks.total() + 5 * RATE) / (clicks.total() + misses.total() + 5)

    def lift(buckets):
        clicked = sum(clicks[number] for number in buckets) + 5 * rate
        missed = sum(misses[number] for number in buckets) + 5 * (1 - rate)
        return math.log(clicked / missed) - math.log(rate / (1 - rate))

    lifts = [lift([number]) for number in own]
    after_the_latest = math.log1p(clicks[own[0]] + misses[own[0]])
    return [lifts[0], after_the_latest, sum(lifts) / len(lifts), max(lifts), min(lifts), lift(own)]


def follows_the_latest_clicks(row, seen):
    """Each item raises or lowers the chance of each other, whatever their columns say."""
    clicks = seen.clicks(user=row.user)[-5:]
    return 0.8 * sum(zlib.crc32(f"{click.item} then {row.item}".encode()) % 3 - 1 for click in clicks)


CASES = [
    Case(
        "co-clicks",
        "likeness.co_clicks",
        lambda design, encoder: CoClicks("user", "item", RATE),
        naive,
        follows_the_latest_clicks,
    )
]
