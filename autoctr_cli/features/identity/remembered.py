"""Remember the latest impressions by one outcome key, and the outcomes that wait for their impression."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.features.identity.logged import LoggedRows, LoneOutcomes, Marks
from autoctr_cli.features.identity.segments import MAX_RECENT_ROWS, positions_of
from autoctr_cli.features.memory.events import BEFORE_ALL


@dataclass(frozen=True, eq=False)
class Remembered:
    """The part of a ledger in which an outcome finds its impression, or the other way round. It is immutable.

    Attributes:
        key: The position of its key in `IdentityScheme.outcome_keys`.
        by_request: Whether that key is the request and the item. The rows are then sorted by their request
            alone, so that the rest of a request can be found too. Otherwise they are sorted by the key.
        main: The impressions as they were first counted, or None before the first merge.
        recent: The same for the latest few, so that adding a request does not copy them all.
        waiting: The outcomes that have found no impression yet, with the oldest first.

    Example::

        known = remembered.like(marks)
        positions = outcomes.find(known.marks.keys[:, remembered.key], known.marks.moments)
    """

    key: int
    by_request: bool
    main: LoggedRows | None = None
    recent: LoggedRows | None = None
    waiting: LoneOutcomes = field(default_factory=LoneOutcomes.none)

    @property
    def latest(self) -> int:
        """The time of the latest impression, or BEFORE_ALL if there is none."""
        segments = (rows for rows in (self.main, self.recent) if rows is not None)
        return max((int(rows.marks.moments.max(initial=BEFORE_ALL)) for rows in segments), default=BEFORE_ALL)

    def like(self, marks: Marks) -> LoggedRows | None:
        """Return the impressions that share a key with some rows, or a request if it goes `by_request`."""
        wanted = np.unique(self._groups(marks))
        parts = [
            rows.take(positions_of(self._groups(rows.marks), wanted))
            for rows in (self.main, self.recent)
            if rows is not None
        ]
        found = [part for part in parts if part.size]
        return LoggedRows.join(found) if found else None

    def with_rows(self, rows: LoggedRows) -> "Remembered":
        """Remember those of the rows that have the key, unless an equal one is remembered already."""
        _, first_rows = np.unique(rows.impressions.cells, return_index=True)
        # A row without weight gets no entry in the ledger, so it would never make the ledger drop old rows.
        is_new = (rows.marks.keys[first_rows, self.key] != NO_KEY) & (rows.events.weights[first_rows] > 0)
        if known := self.like(rows.marks):
            is_new &= ~np.isin(rows.impressions.cells[first_rows], known.impressions.cells)
        if not is_new.any():
            return self
        without_outcomes = rows.events._replace(delays=None, outcome_values=None)
        new_rows = rows._replace(events=without_outcomes).take(first_rows[is_new])
        recent = self._merged(self.recent, new_rows)
        if recent.size <= MAX_RECENT_ROWS:
            return replace(self, recent=recent)
        return replace(self, main=self._merged(self.main, recent), recent=None)

    def with_waiting(self, outcomes: LoneOutcomes, most: int) -> "Remembered":
        """Let the outcomes wait, beside the latest of those that do. Of earlier ones, at most `most` stay."""
        if not len(outcomes.keys):
            return self
        room = max(most - len(outcomes.keys), 0)
        kept = self.waiting.take(slice(max(len(self.waiting.keys) - room, 0), None))
        return replace(self, waiting=LoneOutcomes.join([kept, outcomes]))

    def changed(self, change: Callable[[LoggedRows], LoggedRows]) -> "Remembered":
        """Return this with `change` applied to each segment. It must keep the order of the rows."""
        main, recent = (None if rows is None else change(rows) for rows in (self.main, self.recent))
        return replace(self, main=main, recent=recent)

    def _groups(self, marks: Marks) -> np.ndarray:
        """Return the hash [rows] by which rows are sorted."""
        return marks.requests if self.by_request else marks.keys[:, self.key]

    def _merged(self, earlier: LoggedRows | None, later: LoggedRows) -> LoggedRows:
        rows = later if earlier is None else LoggedRows.join([earlier, later])
        return rows.take(np.argsort(self._groups(rows.marks), kind="stable"))
