"""A live memory that nobody feeds: how training prepares a model for it, and when it counts as stale.

A model that has only seen fresh counts takes decayed ones for a sign that nobody wants the item, and the
rates of the latest rows for today's. So some training rows are shown the memory as an outage would have left
it: they see no row of the outage, and their counts have decayed through it.
"""

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import SECOND, combine_hashes
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import Events

_SHORTEST_OUTAGE = 1 / 500  # as a share of the time that the training rows span
_LEAST_STALE = 600 * SECOND


def stale_after(times: np.ndarray, lag: int) -> int:
    """Return how long a memory may go without a row before it is stale, from the training rows' `times`.

    That is twice the longest pause that recurs in the log, such as its nights. A pause that happened only
    once may have been an outage itself.
    """
    longest_pauses = np.sort(np.diff(np.unique(times)))[-2:]
    recurring_pause = int(longest_pauses[0]) if len(longest_pauses) else 0
    return max(2 * recurring_pause, lag, _LEAST_STALE)


def simulated_outages(design: MemoryDesign, rows: Events) -> np.ndarray:
    """Return for each training row how long its memory has gone unfed, which for most rows is 0.

    The lengths are log-uniform. They come from a hash of the row's time and its request, so neither a label
    nor the order of the file decides, and a request's rows share their outage. A row without a request goes
    by its first key column, which is usually the user.
    """
    outages = np.zeros(len(rows.times), np.int64)
    if not design.longest_outage:
        return outages
    owners = list(rows.values.T[:1])
    if rows.requests is not None:
        owners = [np.where(rows.requests == ALONE, owners[0] if owners else ALONE, rows.requests)]
    nonzero_parts = (part << 1 | 1 for part in (rows.times.astype(np.uint64), *owners))  # a 0 voids a hash
    hashes = combine_hashes(len(outages), nonzero_parts)
    draws = hashes / 2.0**64 / design.stale_share
    chosen = draws < 1
    shortest = min(_SHORTEST_OUTAGE * design.span, design.stale_after)
    outages[chosen] = shortest * (design.longest_outage / shortest) ** draws[chosen]
    return outages
