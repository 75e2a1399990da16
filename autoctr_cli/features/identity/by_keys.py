"""Match rows that a ledger cannot recognise, by comparing how many there are for each value of the keys.

When a server swaps in an updated model, it has to add those of the rows that it accepted which the update
lacks. In a log without time, a row may say too little to be found among the rows of the update. But the
memory counts only by its keys, so equal numbers are enough. If the server accepted three rows of some user
and item, and the updates since then brought two, then the updated model lacks one.
"""

import numpy as np

from autoctr_cli.features.identity.gains import Entries, Gains
from autoctr_cli.features.identity.ledger import Ledger

# The two sides are given different layouts and the keys as their anchor. A ledger then does the comparison,
# because across layouts it keeps the greater total of each anchor.
_COUNTED_LAYOUT = 0  # the rows that the model has counted
_ACCEPTED_LAYOUT = 1  # the rows that the server has accepted


class MatchByKeys:
    """A running comparison of a server's accepted rows with the rows that a newer model has counted.

    Args:
        ledger: The newer model's ledger.
        since: `Ledger.inputs` of the model under which the server accepted the rows. What had been counted by
            then is left out of the comparison.

    Example::

        matcher = MatchByKeys(new_ledger, since=old_ledger.inputs)
        for observed in accepted_requests:
            memory, new_ledger, _ = observed.count_once(memory, new_ledger, matcher)
    """

    def __init__(self, ledger: Ledger, since: int) -> None:
        counted = _anchored_by_keys(ledger.counted_since(since), _COUNTED_LAYOUT)
        self._ledger = ledger.with_only(counted)

    def gains(self, accepted: Entries) -> Gains:
        """Return what the rows of one request add, and remember them. A repeated request adds nothing."""
        self._ledger, gains = self._ledger.admit(_anchored_by_keys(accepted, _ACCEPTED_LAYOUT))
        return gains


def _anchored_by_keys(entries: Entries, layout: int) -> Entries:
    """Return the entries under the given layout, with the hash of the memory's keys as their anchor."""
    rows = entries.impressions
    # Accepted rows keep their identity, so that a repeated request is recognised. Counted rows lose theirs,
    # so that they match accepted rows by their number alone.
    cells = rows.cells if layout == _ACCEPTED_LAYOUT else rows.keys
    layouts = np.full(len(cells), layout, np.uint64)
    return Entries(rows._replace(cells=cells, layouts=layouts, anchors=rows.keys), entries.amounts)
