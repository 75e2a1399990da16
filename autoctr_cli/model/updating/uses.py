"""Split an update's rows by time for their three uses. All the rows of a request get the same one."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows

log = logging.getLogger(__name__)

# What a row is used for, from the oldest rows to the newest.
LEARN = 0
CALIBRATE = 1
SCORE = 2
UNUSED = 3  # a row that is only counted in the memory
_USE_ENDS = (0.75, 0.85)  # so 75% of the rows are learnt from, 10% calibrate, and 15% are scored


def assign_uses(rows: Rows, traffic: np.ndarray, has_news: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's use as uint8 [rows].

    Args:
        rows: The rows of the update.
        traffic: A mask [rows] of the new impressions, which are split by time. The other rows of their
            requests go with them.
        has_news: A mask [rows] of the rows with anything to learn, such as a late click. A request that has
            one, but no new impression, is learnt from.
        seed: The seed that divides rows of the same time.
    """
    units = rows.units
    uses_by_unit = np.full(units.max() + 1, UNUSED, np.uint8)
    uses_by_unit[units[has_news]] = LEARN
    uses_by_unit[units[traffic]] = _uses_by_time(rows.select(traffic), seed)
    return uses_by_unit[units]


def _uses_by_time(rows: Rows, seed: int) -> np.ndarray:
    """Return each row's use [rows]: `LEARN` for the oldest, then `CALIBRATE`, and `SCORE` for the newest.

    Rows of the same time get the same use, unless that would shrink some use to half its size. In that case
    they are divided at random. If any row lacks a time, the order of the input stands for the order in time.
    """
    times = rows.times
    if times is None or np.isnan(times).any():
        log.info("The rows have no times, so the last ones of the input count as the newest.")
        return rows.same_within_unit(_uses_in_order(np.arange(len(rows))))
    tie_breakers = stream(seed, "update").random(len(rows))
    uses = _uses_in_order(np.lexsort((tie_breakers, times)))
    start_times = [times[uses == use].min(initial=np.inf) for use in (CALIBRATE, SCORE)]
    uses_by_time = np.searchsorted(start_times, times, "right").astype(np.uint8)
    keeps_over_half = 2 * np.bincount(uses_by_time, minlength=3) > np.bincount(uses, minlength=3)
    return rows.same_within_unit(uses_by_time if keeps_over_half.all() else uses)


def _uses_in_order(order: np.ndarray) -> np.ndarray:
    """Return each row's use as uint8 [rows], given the rows' positions from the oldest to the newest."""
    uses = np.empty(len(order), np.uint8)
    uses[order] = np.searchsorted(np.multiply(_USE_ENDS, len(order)), np.arange(len(order)), "right")
    return uses


@dataclass(frozen=True)
class HeldOut:
    """Whole requests, of which only the new impressions are judged. A model is still shown all their rows.

    Example::

        scored = HeldOut(rows.select(uses == SCORE), traffic[uses == SCORE])
        logloss = scored.rows.logloss(scored.predict(predict))
    """

    requests: Rows
    is_judged: np.ndarray  # a mask [rows]

    @functools.cached_property
    def rows(self) -> Rows:
        """The rows that are judged."""
        return self.requests.select(self.is_judged)

    def predict(self, predict: Callable[[Encoded], np.ndarray]) -> np.ndarray:
        """Return what `predict` gives for the judged rows, each among the others of its request."""
        return self.requests.predict(predict)[self.is_judged]
