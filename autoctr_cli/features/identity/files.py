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
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.scheme import Scheme
from autoctr_cli.features.memory.events import counted_weights


class FileEntries(NamedTuple):
    """A file's entries: one for each row, or for each part of an aggregated row."""

    entries: Entries
    rows: np.ndarray  # each entry's row, as `Chunk.rows` numbers it
    columns: list[str]  # the columns that identified the rows, under the model's names


@dataclass(frozen=True)
class EntryReader:
    """Reads every column that identifies a row, and not only those that the model reads."""

    scheme: Scheme
    encoder: Encoder
    joins: Joins  # a label may lie in a side table
    dialect: Dialect
    outcomes: Outcomes

    def read(self, path: Path, prepare: Callable[[Chunk], Chunk]) -> FileEntries | None:
        """Return None for a file without rows. `prepare` may respell a chunk, or leave out some rows."""
        needed = list(dict.fromkeys([*self.encoder.columns, *self.outcomes.columns]))
        taken = set(map(fold, needed))
        names = self.scheme.identifying(column_names(path, self.dialect, self.joins.sources(needed)))
        others = [name for name in names if fold(name) not in taken]
        try:
            return self._read(path, needed, others, prepare)
        except UserError:
            # A column that the model does not read is no reason to refuse a file.
            return self._read(path, needed, [], prepare)

    def _read(
        self, path: Path, needed: list[str], others: list[str], prepare: Callable[[Chunk], Chunk]
    ) -> FileEntries | None:
        impressions, labels, weights, rows, parts = [], [], [], [], []
        for chunk in self._chunks(path, needed, others, prepare):
            impressions.append(Impressions.of(self.scheme, chunk, self.outcomes.labels))
            rows.append(chunk.rows)
            cut = self.outcomes.by_outcome(chunk)
            labels.append(self.encoder.read_labels(cut, self.outcomes.labels))
            weights.append(
                counted_weights(labels[-1], self.outcomes.weights(cut), self.outcomes.negative_rate)
            )
            parts.append(cut.rows)
        if not rows:
            return None
        part_rows = np.concatenate(parts)
        of_parts = (
            Impressions.join(impressions).as_one_input().take(np.concatenate(rows).searchsorted(part_rows))
        )
        entries = Entries.of(of_parts, np.concatenate(labels), np.concatenate(weights))
        return FileEntries(entries, part_rows, list(self.scheme.identifying([*needed, *others]).values()))

    def _chunks(
        self, path: Path, needed: list[str], others: list[str], prepare: Callable[[Chunk], Chunk]
    ) -> Iterator[Chunk]:
        joins = self.joins.only(needed)
        for chunk in self.joins.unjoined([path], self.dialect, [*needed, *others], keep_blank=False):
            # Other readers skip a row that has cells only in columns which they do not read.
            filled = chunk.where(_has_any(chunk, self.joins.sources(needed)))
            if filled and (prepared := prepare(filled)):
                yield joins.complete(prepared, needed)


def _has_any(chunk: Chunk, columns: list[str]) -> np.ndarray:
    filled = np.zeros(len(chunk), bool)
    for name in reversed(columns):  # the labels come last, and are nearly always filled
        if filled.all():
            break
        keys, codes = cells.by_value(chunk, name, cells.keys)
        filled |= pc.not_equal(keys, "").to_numpy(zero_copy_only=False)[codes]
    return filled
