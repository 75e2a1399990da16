"""Hold the rows of one call of `observe`, and add what is new in them to a memory."""

from typing import NamedTuple

import numpy as np

from autoctr_cli.features.identity.by_keys import MatchByKeys
from autoctr_cli.features.identity.counting import count_outcomes, count_rows
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.logged import LoggedRows, LoneOutcomes, Marks
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory


class ObservedRows(NamedTuple):
    """Impressions in the two forms that counting them needs: identities for a ledger, events for a memory.

    Attributes:
        impressions: The identity of each row.
        marks: The request and the outcome keys of each row.
        events: One event for each row. An aggregated row, which stands for many impressions, has one for each
            outcome that it holds.
        rows: The position of each event's row in `impressions`. The shape is [events], and they ascend.
        has_all_labels: Whether the call had a column for every label.

    Example::

        observed = reader.of_dicts(rows, memory, Remarks())  # `reader` is a `LabelledReader`
        memory, ledger, new_rows = observed.count_once(memory, ledger)
    """

    impressions: Impressions
    marks: Marks
    events: Events
    rows: np.ndarray
    has_all_labels: bool

    def where(self, keep: np.ndarray) -> "ObservedRows":
        """Return only the events of the rows that the mask `keep` [rows] selects. No row is renumbered."""
        kept_events = keep[self.rows]
        return self._replace(events=self.events.take(kept_events), rows=self.rows[kept_events])

    def between(self, start: int, stop: int) -> "ObservedRows":
        """Return only the events of the rows in `range(start, stop)`. No row is renumbered."""
        kept_events = slice(*self.rows.searchsorted([start, stop]))
        return self._replace(events=self.events.take(kept_events), rows=self.rows[kept_events])

    def count_once(
        self, memory: Memory, ledger: Ledger, matcher: MatchByKeys | None = None
    ) -> tuple[Memory, Ledger, int]:
        """Add to the memory what the ledger has not seen of these rows, and record them in the ledger.

        If a `matcher` is given, it decides what the rows add, and the ledger only records them.

        Returns:
            The new memory, the new ledger, and the number of rows that added anything. The memory and the
            ledger that were given do not change.
        """
        impressions = self.impressions.take(self.rows)
        rows = LoggedRows(impressions, self.marks.take(self.rows), self.events, self.events.weights)
        counted = count_rows(ledger, rows)
        if matcher:
            counted = counted._replace(gains=matcher.gains(counted.rows.entries))
        new_row_count = len(np.unique(self.rows[counted.gains.adds_anything]))
        if new_row_count:
            memory = memory.observe(counted.events)
        return memory, counted.ledger.trimmed(), new_row_count


class ObservedOutcomes(NamedTuple):
    """Outcomes that came by themselves, with only a key to their impressions.

    Attributes:
        key: The position of that key in `IdentityScheme.outcome_keys`.
        outcomes: The outcomes. A row has one for each label of which it says something new.
        marks: The key and the time of each row.

    Example::

        observed = reader.of_dicts([{"request_id": "r1", "item": "i7", "click": 1}], memory, Remarks())
        memory, ledger, credited_rows = observed.count_once(memory, ledger)
    """

    key: int
    outcomes: LoneOutcomes
    marks: Marks

    def count_once(self, memory: Memory, ledger: Ledger) -> tuple[Memory, Ledger, int]:
        """Credit the outcomes to their impressions, and return what `ObservedRows.count_once` does."""
        ledger, counted, _ = count_outcomes(ledger, self.key, self.outcomes, self.marks)
        new_row_count = int(counted.gains.adds_anything.sum()) if counted else 0
        if counted and new_row_count:
            memory = memory.observe(counted.events)
        return memory, ledger.trimmed(), new_row_count


Observed = ObservedRows | ObservedOutcomes
