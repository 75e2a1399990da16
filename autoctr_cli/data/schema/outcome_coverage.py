"""Decide which stretch of time a file of outcomes covers, and so which impressions it resolves.

A file does not say when it was exported. It surely reaches to its last outcome, whether that lies before or
after the last impression. Only a silence that is usual between its outcomes is taken for no outcomes.
"""

from typing import NamedTuple

import numpy as np

_EARLIEST = -(2**62)  # a moment before any real one
# Silences are measured in the mean gap between outcomes. At a steady rate, 1 in 150 is longer than five.
_USUAL_GAPS_AT_END = 5
# Outcomes take time to begin arriving, so the start of a file is doubted only on stronger evidence.
_USUAL_GAPS_AT_START = 20
_STRAY_SHARE = 0.01  # of the outcomes, at either end, that may have a wrong time


class Span(NamedTuple):
    """The moments of a log's first and last impressions."""

    first: int
    last: int


class Coverage(NamedTuple):
    """The moments between which a file has all the outcomes, and the window that it is joined within.

    >>> clicks = np.arange(0, 500, 10)
    >>> Coverage.of(clicks, 60, Span(0, 500)).end, Coverage.of(clicks, 60, Span(0, 1000)).end
    (500, 490)
    """

    start: int
    end: int
    window: int

    @classmethod
    def of(cls, moments: np.ndarray, window: int, log: Span) -> "Coverage":
        """Return the coverage of a file whose outcomes happened at these `moments`."""
        if not len(moments):
            return cls(_EARLIEST, log.last, window)
        moments = _without_strays(np.unique(moments), window)
        first = int(moments[0])
        last = int(moments[-1])
        gap_since_log_began = (last - min(first, log.first)) / len(moments)
        ends_with_log = log.last - last <= _USUAL_GAPS_AT_END * gap_since_log_began
        gap = (last - first) / len(moments)
        has_rate = len(moments) >= _USUAL_GAPS_AT_START
        begins_late = has_rate and first - window - log.first > _USUAL_GAPS_AT_START * gap
        return cls(
            first if begins_late else _EARLIEST, max(last, log.last) if ends_with_log else last, window
        )

    def resolves(self, moments: np.ndarray) -> np.ndarray:
        """Return a mask of the impressions at these moments whose whole window is covered."""
        return (moments >= self.start) & (moments <= self.end - self.window)


class Silences:
    """Counts the impressions whose whole window lies between two successive outcomes of a file.

    Very many in one gap suggest that a part of the file is missing. They may also be traffic that nobody
    clicks, such as a crawler's, so they stay negatives.

    >>> silences = Silences(np.array([0, 10, 500]), window=60)
    >>> silences.add(np.array([5, 100, 200, 450]))
    >>> silences.longest
    (10, 2)
    """

    def __init__(self, outcome_moments: np.ndarray, window: int) -> None:
        self._moments = np.unique(outcome_moments)
        self._window = window
        self._counts = np.zeros(len(self._moments) + 1, int)  # by the position of the next outcome

    def add(self, moments: np.ndarray) -> None:
        """Count the impressions at these moments."""
        next_outcomes = self._moments.searchsorted(moments)
        is_silent = next_outcomes == self._moments.searchsorted(moments + self._window, "right")
        np.add.at(self._counts, next_outcomes[is_silent], 1)

    @property
    def longest(self) -> tuple[int, int]:
        """The moment at which the gap with the most impressions begins, and their number."""
        inner_counts = self._counts[1:-1]
        if not len(inner_counts):
            return 0, 0
        return int(self._moments[inner_counts.argmax()]), int(inner_counts.max())


def _without_strays(moments: np.ndarray, window: int) -> np.ndarray:
    """Leave out the few sorted moments that lie far from all others, as those of a wrong clock do."""
    early = np.quantile(moments, _STRAY_SHARE, method="higher")
    late = np.quantile(moments, 1 - _STRAY_SHARE, method="lower")
    reach = abs(int(late - early)) + window
    return moments[(moments >= min(early, late) - reach) & (moments <= max(early, late) + reach)]
