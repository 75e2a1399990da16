"""The rows that a memory settled last, which it keeps so that a late row can take its place among them.

A state may depend on the order of its rows, as a history does. So the memory walks through the recent rows
again whenever one arrives late.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.table import Table
from autoctr_cli.features.memory.walking import states_after

KEPT_ROWS = 200_000
_SLACK = 1.25  # so that the oldest rows leave in bulk


class Recent(NamedTuple):
    """Settled rows in order of time, and for each table the states that their values had before them."""

    rows: Events
    before: tuple[Table, ...]

    def with_rows(self, design: MemoryDesign, tables: Sequence[Table], rows: Events) -> "Recent":
        """Add rows that the memory's `tables` do not count yet."""
        before = []
        for feature, table, known in zip(design.all_features, tables, self.before, strict=True):
            hashes = design.inputs.key_hashes(rows.values, feature.reads().key)
            before.append(table.only(hashes).updated(known))
        return Recent(Events.join([self.rows, rows]).in_order(), tuple(before))

    def trimmed(self, design: MemoryDesign) -> "Recent":
        """Move the oldest rows into the states, if there are too many."""
        if len(self.rows.times) <= _SLACK * KEPT_ROWS:
            return self
        oldest = self.rows.take(slice(-KEPT_ROWS))
        kept = self.rows.take(np.arange(-KEPT_ROWS, 0))
        moved = states_after(design, self.before, oldest)
        before = []
        for feature, table, newer in zip(design.all_features, self.before, moved, strict=True):
            hashes = design.inputs.key_hashes(kept.values, feature.reads().key)
            before.append(table.updated(newer).only(hashes))
        return Recent(kept, tuple(before))
