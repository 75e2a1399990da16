"""Hold the labelled rows of one call of `observe`, and add what is new in them to a memory."""

from typing import NamedTuple

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events
from autoctr_cli.features.identity.by_keys import MatchByKeys
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future

_UNSAMPLED = 1.0  # the `negative_rate` of live traffic, which has all its non-clicks


class Observed(NamedTuple):
    """Labelled rows in the two forms that counting them needs: identities for a ledger, events for a memory.

    Attributes:
        impressions: The identity of each row.
        events: One event for each row. An aggregated row, which stands for many impressions, has one for each
            outcome that it holds.
        rows: The position of each event's row in `impressions`. The shape is [events], and they ascend.

    Example::

        observed = reader.of_dicts(rows, memory, Remarks())  # `reader` is a `LabelledReader`
        memory, ledger, new_rows = observed.count_once(memory, ledger)
    """

    impressions: Impressions
    events: Events
    rows: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder, memory: Memory, chunk: Chunk, impressions: Impressions) -> "Observed":
        """Read the events of a chunk whose rows have these `impressions`.

        The chunk must be joined with its side tables, and its rows must be numbered from 0. It may lack the
        weight column. Rows that are dated far beyond the `memory` raise a `UserError`.
        """
        weight = encoder.weight if encoder.weight in chunk.columns else None
        outcomes = Outcomes(encoder.label_names, weight, _UNSAMPLED, encoder.impressions)
        parts = outcomes.by_outcome(chunk)
        events = labelled_events(encoder, parts, outcomes)
        refuse_future(memory, parts, events.times)
        memory.rehearse(events)
        return cls(impressions, events, parts.rows)

    def where(self, keep: np.ndarray) -> "Observed":
        """Return only the events of the rows that the mask `keep` [rows] selects. No row is renumbered."""
        kept_events = keep[self.rows]
        return Observed(self.impressions, self.events.take(kept_events), self.rows[kept_events])

    def between(self, start: int, stop: int) -> "Observed":
        """Return only the events of the rows in `range(start, stop)`. No row is renumbered."""
        kept_events = slice(*self.rows.searchsorted([start, stop]))
        return Observed(self.impressions, self.events.take(kept_events), self.rows[kept_events])

    def count_once(
        self, memory: Memory, ledger: Ledger, matcher: MatchByKeys | None = None
    ) -> tuple[Memory, Ledger, int]:
        """Add to the memory what the ledger has not seen of these rows, and record them in the ledger.

        If a `matcher` is given, it decides what the rows add, and the ledger only records them.

        Returns:
            The new memory, the new ledger, and the number of rows that added anything. The memory and the
            ledger that were given do not change.
        """
        entries = Entries.of(self.impressions.take(self.rows), self.events.labels, self.events.weights)
        ledger, gains = ledger.admit(entries)
        if matcher:
            gains = matcher.gains(entries)
        new_row_count = len(np.unique(self.rows[gains.adds_anything]))
        if new_row_count:
            memory = memory.observe(gains.events(self.events))
        return memory, ledger.trimmed(), new_row_count
