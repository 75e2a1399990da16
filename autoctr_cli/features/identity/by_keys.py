"""Match rows that a ledger cannot recognise, by how many of them each value of the memory's keys has.

In a log without time, a server may have accepted rows that say too little to be found again among the rows of
an update. The memory only counts by its keys, however. If the server took three rows of some user and item,
and the updates since then brought two, then the updated model lacks one.
"""

import numpy as np

from autoctr_cli.features.identity.gains import Entries, Gains
from autoctr_cli.features.identity.ledger import Ledger

_COUNTED, _ACCEPTED = 0, 1  # two layouts, so that the greater of their sums stands


class MatchByKeys:
    """Holds a server's rows against those that a model has counted since some earlier model."""

    def __init__(self, ledger: Ledger, since: int) -> None:
        """`since` is the earlier model's `Ledger.inputs`."""
        self._ledger = ledger.holding(_by_keys(ledger.counted_since(since), _COUNTED))

    def gains(self, accepted: Entries) -> Gains:
        """Return what the rows of one request add. A request that was given before adds nothing."""
        self._ledger, gains = self._ledger.admit(_by_keys(accepted, _ACCEPTED))
        return gains


def _by_keys(entries: Entries, layout: int) -> Entries:
    rows = entries.impressions
    cells = rows.cells if layout == _ACCEPTED else rows.keys
    layouts = np.full(len(cells), layout, np.uint64)
    return Entries(rows._replace(cells=cells, layouts=layouts, anchors=rows.keys), entries.amounts)
