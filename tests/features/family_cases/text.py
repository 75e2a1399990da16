"""The match of a query with a title, and the likeness of titles, by TF-IDF."""

import functools
import math

from autoctr_cli.features.families.likeness import ClickLikeness
from autoctr_cli.features.families.text import TextMatch
from autoctr_cli.features.readings.content import Content
from family_cases.case import Case
from family_cases.likeness import ROUNDED, cosine, to_clicks

QUERY = Content("query", "words", 16)
TITLE = Content("title", "words", 16)


def words_of(text):
    return set((text or "").lower().split())


@functools.cache
def tf_idf(log, column):
    """A function from a text to its words' weights, by the side table's titles or the training queries."""
    rows = log.items.values() if column == "title" else log.rows[log.splits["train"]]
    texts = [words_of(text) for text in {getattr(row, column) for row in rows} if text]

    @functools.cache
    def weight(word):
        return 1 + math.log((1 + len(texts)) / (1 + max(sum(word in text for text in texts), 1)))

    return lambda text: {word: weight(word) for word in words_of(text)}


def match(feature, row, seen):
    query = tf_idf(seen.log, "query")(row.query)
    title = tf_idf(seen.log, "title")(row.title)
    return [cosine(query, title) if query and title else math.nan]


def to_clicked_titles(feature, row, seen):
    return to_clicks(feature, row, seen, tf_idf(seen.log, "title"))


def clicks_what_was_searched_for(row, seen):
    return 2.0 * bool(words_of(row.query) & words_of(row.title)) - 0.8


CASES = [
    Case(
        "query and title",
        "text.match",
        lambda design, encoder: TextMatch(QUERY, TITLE),
        match,
        clicks_what_was_searched_for,
        needs_time=False,
        tolerance=ROUNDED,
    ),
    Case(
        "clicked titles",
        "likeness.clicks",
        lambda design, encoder: ClickLikeness("user", TITLE, length=5),
        to_clicked_titles,
        tolerance=ROUNDED,
    ),
]
