"""Simulate the shop of the demo log. Each request shows a page of items, which an old ranker has sorted.

A click depends on things that no single column shows, so that there is something for a search to find:

- An item's appeal drifts, and each visit has a mood. Recent counts reveal both.
- Each user has a taste for categories, which counts by that pair reveal.
- Each user is a fan of a few themes, which only the titles name. An item's likeness in title to the user's
  earlier clicks reveals them.
- An item has a style, and a user likes one. Their match is a dot product of columns, none of which says
  anything by itself.
- A price is judged against the others on the page, and the items compete for the click.
- A high slot draws clicks. The old ranker fills it with good items, but knows no theme, style or page.

Items are on sale for about four weeks, so the latest rows show items that training has not seen.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

PAGE_SIZE = 8
CATEGORIES = ("books", "games", "garden", "kitchen", "music", "shoes", "sport", "toys")
STYLES = ("bright", "modern", "sporty", "luxury")
THEMES = (
    *("arctic fox", "castle knight", "circus clown", "desert camel", "dinosaur egg", "dragon fire"),
    *("forest owl", "galaxy rocket", "jungle parrot", "ocean whale", "orchard apple", "panda bamboo"),
    *("pirate ship", "railway engine", "rainbow unicorn", "robot factory", "safari lion", "viking helmet"),
)
DAY_SECONDS = 86_400
WEEK_SECONDS = 7 * DAY_SECONDS

_DAYS = 28
_VISIT_SECONDS = 1800
_REQUESTS_PER_VISIT = 3
_ON_SALE_SHARE = 0.5  # of the items, at any time
_DISCOUNTS = (0, 0, 10, 30)  # in percent
_FAN_SHARE = 0.15  # of the themes, for each user
_APPEAL_KEPT = 0.9  # of an item's appeal, from one day to the next

# The standard deviations of the hidden traits, in log-odds.
_TASTE_SCALE = 0.5
_DAILY_APPEAL_SCALE = 0.25
_MOOD_SCALE = 0.5
_OLD_RANKER_NOISE = 1.0

# The other terms of a click's log-odds.
_INTERCEPT = 0.2
_PER_PERCENT_OF_DISCOUNT = 0.02
_PER_YEAR_OF_AGE = -0.01
_PER_STYLE_MATCH = 0.6
_LIKED_THEME = 2.5
_PER_LOG_OF_RELATIVE_PRICE = -0.6
_CHEAPEST_ON_PAGE = 0.7
_PER_LOG_OF_PAGE_STRENGTH = -0.7
_PER_LOG_OF_POSITION = -0.6


class Pages(NamedTuple):
    """Some requests, in order of time."""

    seconds: np.ndarray  # [requests], since the shop opened
    users: np.ndarray  # [requests]
    items: np.ndarray  # [requests, PAGE_SIZE], from the top of the page
    clicks: np.ndarray  # bool [requests, PAGE_SIZE]


@dataclass(frozen=True)
class Shop:
    """The users and the items, with the traits that decide the clicks.

    >>> rng = np.random.default_rng(0)
    >>> Shop.draw(users=20, items=80, rng=rng).draw_pages(3, rng).clicks.shape
    (3, 8)
    """

    age: np.ndarray  # [users]
    tastes: np.ndarray  # [users, categories], as log-odds
    liked_style: np.ndarray  # [users, styles]
    is_fan: np.ndarray  # bool [users, themes]
    theme: np.ndarray  # [items]: positions in THEMES
    category: np.ndarray  # [items]: positions in CATEGORIES
    style: np.ndarray  # [items, styles]
    appeal: np.ndarray  # [items, days], as log-odds
    discount: np.ndarray  # [items, weeks], in percent
    price: np.ndarray  # [items, weeks]

    @classmethod
    def draw(cls, users: int, items: int, rng: np.random.Generator) -> "Shop":
        """Draw so many users and items. The items are numbered in the order in which they go on sale."""
        # Appeal is an AR(1) process: each day adds a shock, which then fades.
        days = np.arange(_DAYS + 1)  # the last visits run into one more day
        shocks = rng.normal(0, _DAILY_APPEAL_SCALE, (items, len(days)))
        discount = rng.choice(_DISCOUNTS, (items, _DAYS * DAY_SECONDS // WEEK_SECONDS + 1))
        (theme_rng,) = rng.spawn(1)
        return cls(
            age=rng.integers(18, 70, users),
            tastes=rng.normal(0, _TASTE_SCALE, (users, len(CATEGORIES))),
            liked_style=rng.normal(size=(users, len(STYLES))).round(2),
            is_fan=theme_rng.random((users, len(THEMES))) < _FAN_SHARE,
            theme=theme_rng.integers(len(THEMES), size=items),
            category=rng.integers(len(CATEGORIES), size=items),
            style=rng.normal(size=(items, len(STYLES))).round(2),
            appeal=shocks @ np.triu(_APPEAL_KEPT ** (days - days[:, None])),
            discount=discount,
            price=(rng.lognormal(3, 0.6, (items, 1)) * (1 - discount / 100)).round(2),
        )

    def draw_pages(self, requests: int, rng: np.random.Generator) -> Pages:
        """Draw so many requests, let the old ranker sort each, and draw the clicks."""
        visits = requests // _REQUESTS_PER_VISIT + 1
        visit = rng.integers(visits, size=requests)
        seconds = rng.integers(_DAYS * DAY_SECONDS, size=visits)[visit]
        seconds += rng.integers(_VISIT_SECONDS, size=requests)
        visit = visit[np.argsort(seconds, kind="stable")]
        seconds.sort()
        users = rng.integers(len(self.age), size=visits)[visit]
        moods = rng.normal(0, _MOOD_SCALE, visits)[visit]

        items = self._draw_candidates(seconds, rng)
        old_scores = self._plain_appeal(seconds, users, items) + rng.normal(0, _OLD_RANKER_NOISE, items.shape)
        items = np.take_along_axis(items, np.argsort(-old_scores), axis=1)

        strengths = self._strengths(seconds, users, items)
        page_strength = logsumexp(strengths, axis=1, b=1 / PAGE_SIZE)
        page_terms = moods + _PER_YEAR_OF_AGE * self.age[users] + _PER_LOG_OF_PAGE_STRENGTH * page_strength
        position_terms = _PER_LOG_OF_POSITION * np.log(np.arange(1, PAGE_SIZE + 1))
        logits = _INTERCEPT + strengths + page_terms[:, None] + position_terms
        return Pages(seconds, users, items, rng.random(items.shape) < expit(logits))

    def _draw_candidates(self, seconds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return distinct items [requests, PAGE_SIZE] that are on sale at each request's time."""
        on_sale = int(_ON_SALE_SHARE * len(self.category))
        oldest = (len(self.category) - on_sale) * seconds // (_DAYS * DAY_SECONDS + _VISIT_SECONDS)
        # The steps add up to no more than one round of the items on sale, so none is met twice.
        steps = rng.integers(1, on_sale // PAGE_SIZE + 1, (len(seconds), PAGE_SIZE))
        first = rng.integers(on_sale, size=(len(seconds), 1))
        return oldest[:, None] + (first + steps.cumsum(axis=1)) % on_sale

    def _plain_appeal(self, seconds: np.ndarray, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the log-odds [requests, PAGE_SIZE] of what the old ranker knows."""
        appeal = self.appeal[items, seconds[:, None] // DAY_SECONDS]
        discount = self.discount[items, seconds[:, None] // WEEK_SECONDS]
        taste = self.tastes[users[:, None], self.category[items]]
        return appeal + taste + _PER_PERCENT_OF_DISCOUNT * discount

    def _strengths(self, seconds: np.ndarray, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return how strongly each item [requests, PAGE_SIZE] draws its user, wherever it is on the page."""
        log_prices = np.log(self.price[items, seconds[:, None] // WEEK_SECONDS])
        relative_prices = log_prices - log_prices.mean(axis=1, keepdims=True)
        is_cheapest = log_prices == log_prices.min(axis=1, keepdims=True)
        price_terms = _PER_LOG_OF_RELATIVE_PRICE * relative_prices + _CHEAPEST_ON_PAGE * is_cheapest
        style_match = np.einsum("rs,rps->rp", self.liked_style[users], self.style[items])
        likes_theme = self.is_fan[users[:, None], self.theme[items]]
        liking = _PER_STYLE_MATCH * style_match + _LIKED_THEME * likes_theme
        return self._plain_appeal(seconds, users, items) + liking + price_terms
