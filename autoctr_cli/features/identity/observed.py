"""The labelled rows of one call of `observe`, and how a memory takes in what is new in them."""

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


class Observed(NamedTuple):
    """Labelled rows as a memory and a ledger see them."""

    impressions: Impressions  # one for each row
    events: Events  # one for each row, or for each part of an aggregated row
    rows: np.ndarray  # the position of each event's row

    @classmethod
    def of(cls, encoder: Encoder, memory: Memory, chunk: Chunk, impressions: Impressions) -> "Observed":
        """Read a joined chunk of whole traffic, whose rows are numbered from 0. It may lack the weights."""
        weight = encoder.weight if encoder.weight in chunk.columns else None
        outcomes = Outcomes(encoder.label_names, weight, 1.0, encoder.impressions)
        parts = outcomes.by_outcome(chunk)
        events = labelled_events(encoder, parts, outcomes)
        refuse_future(memory, parts, events.times)
        return cls(impressions, events, parts.rows)

    def where(self, keep: np.ndarray) -> "Observed":
        """Return only the events of the rows that the mask keeps."""
        kept = keep[self.rows]
        return Observed(self.impressions, self.events.take(kept), self.rows[kept])

    def between(self, start: int, stop: int) -> "Observed":
        """Return only the events of the rows from position `start` to before `stop`."""
        kept = slice(*self.rows.searchsorted([start, stop]))
        return Observed(self.impressions, self.events.take(kept), self.rows[kept])

    def count_once(
        self, memory: Memory, ledger: Ledger, matcher: MatchByKeys | None = None
    ) -> tuple[Memory, Ledger, int]:
        """Return the memory and the ledger with what these rows add, and how many rows added anything.

        With a `matcher`, that decides what they add, and the ledger only records them.
        """
        entries = Entries.of(self.impressions.take(self.rows), self.events.labels, self.events.weights)
        ledger, gains = ledger.admit(entries)
        if matcher:
            gains = matcher.gains(entries)
        adding = len(np.unique(self.rows[gains.adding]))
        if adding:
            memory = memory.observe(gains.events(self.events))
        return memory, ledger.trimmed(), adding
