"""Read a file of labelled rows as entries for a ledger."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.events import counted_weights


class FileEntries(NamedTuple):
    """The ledger entries of one file, as `EntryReader.read` returns them.

    A row has one entry. An *aggregated* row, which stands for many impressions, has one for each outcome that
    it holds, such as its clicks and its non-clicks.
    """

    entries: Entries
    rows: np.ndarray  # [entries]: the row that each came from, as `Chunk.rows` numbers it
    columns: list[str]  # the columns that identified the rows, under the model's names


@dataclass(frozen=True)
class EntryReader:
    """A reader of labelled files that takes in every identifying column, including those that no model reads.

    Example::

        reader = EntryReader(ledger.scheme, encoder, joins, dialect, outcomes)
        file = reader.read(Path("monday.csv"), prepare=lambda chunk: chunk)
        if file:
            ledger, gains = ledger.admit(file.entries)
    """

    scheme: IdentityScheme
    encoder: Encoder
    joins: Joins  # the side tables, in which a label may lie
    dialect: Dialect
    outcomes: Outcomes  # the columns in which the files have their labels and weights

    def read(self, path: Path, prepare: Callable[[Chunk], Chunk]) -> FileEntries | None:
        """Return the entries of a file, or None if it has no rows.

        `prepare` is applied to each chunk before side tables are joined. It may correct the spelling of cells
        or leave out rows.
        """
        needed = list(dict.fromkeys([*self.encoder.columns, *self.outcomes.columns]))
        folded_needed = set(map(fold_name, needed))
        identifying = self.scheme.identifying(column_names(path, self.dialect, self.joins.sources(needed)))
        extra = [name for name in identifying if fold_name(name) not in folded_needed]
        try:
            return self._read(path, needed, extra, prepare)
        except UserError:
            # A fault in a column that the model does not read is no reason to refuse a file.
            return self._read(path, needed, [], prepare)

    def _read(
        self, path: Path, needed: list[str], extra: list[str], prepare: Callable[[Chunk], Chunk]
    ) -> FileEntries | None:
        """Read a file's `needed` columns, and the `extra` ones that only help to identify its rows."""
        # These lists get one array for each chunk. The first two are by row, and the others by entry.
        impressions = []
        row_numbers = []
        labels = []
        weights = []
        rows_of_entries = []
        for chunk in self._chunks(path, needed, extra, prepare):
            impressions.append(Impressions.of(self.scheme, chunk, self.outcomes.labels))
            row_numbers.append(chunk.rows)
            parts = self.outcomes.by_outcome(chunk)
            part_labels = self.encoder.read_labels(parts, self.outcomes.labels)
            part_weights = self.outcomes.weights(parts)
            labels.append(part_labels)
            weights.append(counted_weights(part_labels, part_weights, self.outcomes.negative_rate))
            rows_of_entries.append(parts.rows)
        if not row_numbers:
            return None
        entry_rows = np.concatenate(rows_of_entries)
        row_positions = np.concatenate(row_numbers).searchsorted(entry_rows)
        entry_impressions = Impressions.join(impressions).as_one_input().take(row_positions)
        entries = Entries.of(entry_impressions, np.concatenate(labels), np.concatenate(weights))
        return FileEntries(entries, entry_rows, list(self.scheme.identifying([*needed, *extra]).values()))

    def _chunks(
        self, path: Path, needed: list[str], extra: list[str], prepare: Callable[[Chunk], Chunk]
    ) -> Iterator[Chunk]:
        """Yield the file's chunks that have rows, prepared and joined with their side tables."""
        joins = self.joins.only(needed)
        for chunk in self.joins.read_unjoined([path], self.dialect, [*needed, *extra], keep_blank=False):
            # To other readers, a row that has cells only in the extra columns is blank. They skip it, and
            # this reader has to see the same rows.
            filled = chunk.where(_has_any_cell(chunk, self.joins.sources(needed)))
            if not filled:
                continue
            if prepared := prepare(filled):
                yield joins.complete(prepared, needed)


def _has_any_cell(chunk: Chunk, columns: list[str]) -> np.ndarray:
    """Return a mask [rows] of the rows in which at least one of `columns` is not empty."""
    is_filled = np.zeros(len(chunk), bool)
    for name in reversed(columns):  # the labels come last and are nearly always filled, so this ends early
        if is_filled.all():
            break
        keys, codes = cells.by_value(chunk, name, cells.keys)
        is_filled |= pc.not_equal(keys, "").to_numpy(zero_copy_only=False)[codes]
    return is_filled
