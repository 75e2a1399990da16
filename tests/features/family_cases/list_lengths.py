"""How many items a row's lists have."""

import math

from autoctr_cli.features.families.list_lengths import ItemCount, ListLengths
from family_cases.case import Case


def naive(feature, row, seen):
    viewed = len(row.viewed)
    tags = len(row.tags)
    shares = [(length + 1) / (viewed + tags + 2) for length in (viewed, tags)]
    return [math.log1p(viewed), math.log1p(tags), *shares]


def likes_to_have_viewed_much(row, seen):
    return 2.0 * math.log1p(len(row.viewed)) - 2.5


CASES = [
    Case(
        "lengths of lists",
        "aggregates.lengths",
        lambda design, encoder: ListLengths((ItemCount("viewed", "|"), ItemCount("tags"))),
        naive,
        likes_to_have_viewed_much,
        needs_time=False,
        moves_whole_requests=True,
    )
]
