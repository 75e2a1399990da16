"""Measure how fast a log moves, and choose the half-lives and windows that suit it.

A news article is shown for some hours, and a film for years. How long the log is tells neither.
"""

import math
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.checked import Checked, Natural, Omitted, Positive
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.data.schema.keys import SECOND

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_ROUND_COUNTS = {
    "second": (1, 2, 5, 10, 20, 30),
    "minute": (1, 2, 5, 10, 20, 30),
    "hour": (1, 2, 3, 6, 12),
    "day": (1, 2, 4, 7, 14, 30, 60, 90, 180, 365),
}
_ROUND_SECONDS = [count * _UNITS[unit] for unit, counts in _ROUND_COUNTS.items() for count in counts]

_MEASURED_ROWS = 200_000
_FEWEST_GAPS = 100  # that show a pace
_VISIT_QUANTILE = 0.25  # of the gaps between a user's rows; the longer ones lie between visits

# In turnovers. On news, a turnover is about three hours, and ten minutes to six hours matter most.
_SHORTEST_HALF_LIFE = 1 / 20
_LONGEST_HALF_LIFE = 2
_LONGEST_AGE = 16
_TIME_SCALE = 40

# The most that each may be as a share of the span. A count or an age means the same at any date only once the
# memory is older than its window, and that has to hold for most of the training rows.
_SHORTEST_HALF_LIFE_SHARE = 1 / 600
_LONGEST_HALF_LIFE_SHARE = 1 / 10
_LONGEST_AGE_SHARE = 1 / 4

_LEAST_RANGE = 16  # the longest half-life is about so many times the shortest, or more


@dataclass(frozen=True)
class Pace(Checked):
    """How fast the training rows of a log move, in seconds.

    >>> news = Pace(span=30 * 86_400, turnover=3 * 3600)
    >>> news.half_lives(of_user=False), news.time_scale / 86_400
    ((600, 3600, 21600), 5.0)
    """

    span: Natural = 0  # of the training rows
    turnover: Omitted[Positive] = None  # the median time between any two impressions of one item
    user_gap: Omitted[Positive] = None  # the usual time from a user's row to the next one of that visit

    @classmethod
    def measure(
        cls, span: int, times: np.ndarray, users: np.ndarray | None, items: np.ndarray | None
    ) -> "Pace":
        """Return the pace of rows with these `times` and ids. Like the times, `span` is in microseconds."""
        turnover = None if items is None else _quantile_seconds(_gaps_within_items(times, items), 0.5)
        user_gap = None if users is None else _quantile_seconds(_gaps_of_users(times, users), _VISIT_QUANTILE)
        return cls(round(span / SECOND), turnover, user_gap)

    @property
    def time_scale(self) -> float | None:
        """How far back the rows still resemble today's, or None if all the training rows do."""
        if self.turnover and _TIME_SCALE * self.turnover < self.span:
            return _TIME_SCALE * self.turnover
        return None

    @property
    def longest_age(self) -> int:
        """The time since its first impression beyond which a value is simply old."""
        return round_duration(min(_LONGEST_AGE * self._turnover, _LONGEST_AGE_SHARE * self.span))

    def half_lives(self, of_user: bool) -> tuple[int, ...]:
        """Return three ascending half-lives for counts, or fewer in a log of a few seconds."""
        if not self.span:
            return ()
        shortest = _SHORTEST_HALF_LIFE * self._turnover
        if of_user and self.user_gap:
            shortest = self.user_gap
        shortest = min(shortest, _SHORTEST_HALF_LIFE_SHARE * self.span)
        longest = max(_LONGEST_HALF_LIFE * self._turnover, _LEAST_RANGE * shortest)
        longest = min(longest, _LONGEST_HALF_LIFE_SHARE * self.span)
        return tuple(sorted(set(map(round_duration, (shortest, math.sqrt(shortest * longest), longest)))))

    @property
    def _turnover(self) -> float:
        return self.turnover or self.span


def round_duration(seconds: float) -> int:
    """Return the nearest duration that people would name.

    >>> round_duration(3300), round_duration(0.01)
    (3600, 1)
    """
    return min(_ROUND_SECONDS, key=lambda candidate: abs(math.log(candidate / max(seconds, 1))))


def duration_name(seconds: float) -> str:
    """Return a duration exactly, in the largest unit of which it has a whole number.

    >>> duration_name(600), duration_name(86_400), duration_name(0.5)
    ('10 minutes', '1 day', '0.5 seconds')
    """
    unit = next((unit for unit, length in _UNITS.items() if seconds % length == 0), "second")
    count = seconds / _UNITS[unit]
    return f"1 {unit}" if count == 1 else f"{count:.9g} {unit}s"


def _gaps_within_items(times: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the gaps between random pairs of one item's rows. A sample of the rows has the same gaps."""
    # The rows are put in order first, so that the order of the file makes no difference.
    rows = np.lexsort((items, times))
    rows = rows[stream(0, "pace").choice(len(rows), min(len(rows), _MEASURED_ROWS), replace=False)]
    rows = rows[np.argsort(items[rows], kind="stable")]
    return _gaps_between_neighbours(times[rows], items[rows])


def _gaps_of_users(times: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return the gaps between successive rows of one user. Of a long log, some users are taken whole."""
    rows = np.flatnonzero(users % math.ceil(len(users) / _MEASURED_ROWS) == 0)
    rows = rows[np.lexsort((times[rows], users[rows]))]
    return _gaps_between_neighbours(times[rows], users[rows])


def _gaps_between_neighbours(times: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the positive times between neighbouring rows that have the same known value."""
    gaps = np.abs(np.diff(times))
    return gaps[(np.diff(ids) == 0) & (ids[1:] >= RESERVED) & (gaps > 0)]


def _quantile_seconds(gaps: np.ndarray, share: float) -> float | None:
    if len(gaps) < _FEWEST_GAPS:
        return None
    return float(f"{np.quantile(gaps, share) / SECOND:.3g}")
