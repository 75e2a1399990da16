"""A candidate's likeness to a user's latest clicks, and to the items of a sequence."""

import math

from autoctr_cli.features.families.likeness import ClickLikeness, SequenceLikeness
from autoctr_cli.features.readings.content import Content
from family_cases.case import Case
from family_cases.log import DIMENSIONS

CATEGORY = Content("category")
TAGS = Content("tags", "list", 4)
VECTOR = Content("vector", "vector", DIMENSIONS)
ROUNDED = 0.02  # since a vector's numbers are held in 8 bits


def as_weights(cell):
    """A category, a list or a vector as a weight for each of its values or dimensions."""
    if not isinstance(cell, list):
        return {cell: 1.0} if cell else {}
    return dict(enumerate(cell)) if cell and isinstance(cell[0], float) else dict.fromkeys(cell, 1.0)


def cosine(weights, others):
    product = sum(weight * others.get(name, 0.0) for name, weight in weights.items())
    return product / math.hypot(*weights.values()) / math.hypot(*others.values())


def pooled(candidate, latest_first):
    """The mean, the greatest and the latest cosine. Each argument is in the form of `as_weights`."""
    cosines = [cosine(candidate, other) for other in latest_first if candidate and other]
    return [sum(cosines) / len(cosines), max(cosines), cosines[0]] if cosines else [math.nan] * 3


def to_clicks(feature, row, seen, weights_of=as_weights):
    """Clicks of one time have no order, so what would depend on theirs is None, and is not compared."""
    column = feature.content.column
    clicks = [(click.time, weights_of(getattr(click, column))) for click in seen.clicks(user=row.user)]
    clicks = [(time, weights) for time, weights in reversed(clicks) if weights]
    times = [time for time, _ in clicks]
    kept = [weights for _, weights in clicks[: feature.length]]
    mean, greatest, latest = pooled(weights_of(getattr(row, column)), kept)
    if len(times) > feature.length and times[feature.length - 1] == times[feature.length]:
        mean = greatest = None
    return [mean, greatest, None if len(times) > 1 and times[0] == times[1] else latest]


def to_clicks_and_rows(feature, row, seen):
    rows = [other for other in reversed(seen.rows(user=row.user)) if other.tags]
    kept = [as_weights(other.tags) for other in rows[: feature.shown]]
    cuts_a_request = len(rows) > feature.shown and rows[feature.shown - 1].time == rows[feature.shown].time
    mean, _, _ = pooled(as_weights(row.tags), kept)
    return [*to_clicks(feature, row, seen), None if cuts_a_request else mean]


def to_sequence(feature, row, seen, weights_of=as_weights):
    column = feature.content.column
    listed = [
        seen.log.cells_of_item(item)[column] if feature.table else item for item in reversed(row.viewed)
    ]
    return pooled(weights_of(getattr(row, column)), map(weights_of, listed))


def likes_the_tags_of_the_last_click(row, seen):
    clicks = seen.clicks(user=row.user)
    return 2.0 * bool(clicks and set(row.tags) & set(clicks[-1].tags)) - 0.8


def likes_the_categories_viewed(row, seen):
    categories = [seen.log.cells_of_item(item)["category"] for item in row.viewed]
    return 2.0 * bool(row.category and row.category in categories) - 0.8


def of_clicks(content):
    return lambda design, encoder: ClickLikeness("user", content, length=5)


def of_sequence(content):
    def feature(design, encoder):
        tables = [table.link.name for table in encoder.joins.tables if content.column in table.columns]
        return SequenceLikeness("viewed", "|", "item", content, *tables)

    return feature


CLICKS = "likeness.clicks"
SEQUENCE = "likeness.sequence"
CASES = [
    Case("clicked categories", CLICKS, of_clicks(CATEGORY), to_clicks),
    Case("clicked tags", CLICKS, of_clicks(TAGS), to_clicks, likes_the_tags_of_the_last_click),
    Case("shown tags", CLICKS, lambda *_: ClickLikeness("user", TAGS, 5, shown=12), to_clicks_and_rows),
    Case("clicked vectors", CLICKS, of_clicks(VECTOR), to_clicks, tolerance=ROUNDED),
    Case(
        "viewed categories", SEQUENCE, of_sequence(CATEGORY), to_sequence, likes_the_categories_viewed, False
    ),
    Case("viewed tags", SEQUENCE, of_sequence(TAGS), to_sequence, needs_time=False),
    Case("viewed vectors", SEQUENCE, of_sequence(VECTOR), to_sequence, needs_time=False, tolerance=ROUNDED),
    Case("viewed ids", SEQUENCE, of_sequence(Content("item")), to_sequence, needs_time=False),
]
