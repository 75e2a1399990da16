"""Read a file of labelled rows for a ledger to count."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events, outcome_values
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.logged import LoggedRows, Marks
from autoctr_cli.features.identity.scheme import IdentityScheme, is_among
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future


class FileRows(NamedTuple):
    """The rows of one file, as `EntryReader.read` returns them.

    An *aggregated* row, which stands for many impressions, is here once for each outcome that it holds, such
    as its clicks and its non-clicks.
    """

    logged: LoggedRows
    numbers: np.ndarray  # of the row that each came from, as `Chunk.rows` numbers it
    is_unresolved: np.ndarray  # a mask of those whose outcomes may be still to come; they count as they stand
    columns: list[str]  # the columns that identified the rows, under the model's names


@dataclass(frozen=True)
class EntryReader:
    """A reader of labelled files that takes in every identifying column, including those that no model reads.

    Example::

        reader = EntryReader(ledger.scheme, encoder, joins, dialect, outcomes)
        file = reader.read(Path("monday.csv"), prepare=lambda chunk: chunk)
        if file:
            counted = count_rows(ledger, file.logged)
    """

    scheme: IdentityScheme
    encoder: Encoder
    joins: Joins  # the side tables, in which a label may lie
    dialect: Dialect
    outcomes: Outcomes  # the columns in which the files have their labels and weights
    memory: Memory | None = None  # that the rows are meant for; those dated far beyond it are refused

    def read(self, path: Path, prepare: Callable[[Chunk], Chunk]) -> FileRows | None:
        """Return the rows of a file, or None if it has none.

        `prepare` is applied to each chunk before side tables are joined. It may correct the spelling of cells
        or leave out rows.
        """
        derived = self.encoder.derived
        of_memory = [*derived.reads, *derived.memory_inputs.ids] if self._reads_memory_cells else []
        needed = list(dict.fromkeys([*self.encoder.columns, *self.outcomes.columns, *of_memory]))
        names = column_names(path, self.dialect, self.joins.sources(needed))
        needed += optional_columns(self.encoder, self.scheme, names, beside=needed)
        folded_needed = set(map(fold_name, needed))
        identifying = self.scheme.identifying(names)
        extra = [name for name in identifying if fold_name(name) not in folded_needed]
        try:
            return self._read(path, needed, extra, prepare)
        except UserError:
            # A fault in a column that the model does not read is no reason to refuse a file.
            return self._read(path, needed, [], prepare)

    def _read(
        self, path: Path, needed: list[str], extra: list[str], prepare: Callable[[Chunk], Chunk]
    ) -> FileRows | None:
        """Read a file's `needed` columns, and the `extra` ones that only help to identify its rows."""
        # These lists get one item for each chunk. The first two are by row, and the others by outcome.
        impressions = []
        row_numbers = []
        marks = []
        events = []
        click_weights = []
        are_unresolved = []
        numbers_of_parts = []
        attribution = self.dialect.attribution
        for chunk in self._chunks(path, needed, extra, prepare):
            impressions.append(Impressions.of(self.scheme, chunk, self.outcomes.labels))
            row_numbers.append(chunk.rows)
            labelled = _with_open_labels_as_zero(chunk)
            parts = self.outcomes.by_outcome(labelled)
            weights = self.outcomes.weights(parts)
            marks.append(Marks.of(self.scheme, parts))
            events.append(self._events(labelled, parts))
            click_weights.append(np.ones(len(parts)) if weights is None else weights)
            are_unresolved.append(
                attribution.is_unresolved(parts) if attribution else np.zeros(len(parts), bool)
            )
            numbers_of_parts.append(parts.rows)
        if not row_numbers:
            return None
        numbers = np.concatenate(numbers_of_parts)
        row_positions = np.concatenate(row_numbers).searchsorted(numbers)
        logged = LoggedRows(
            Impressions.join(impressions).as_one_input().take(row_positions),
            Marks.join(marks),
            Events.join(events),
            np.concatenate(click_weights, dtype=np.float32),
        )
        columns = list(self.scheme.identifying([*needed, *extra]).values())
        return FileRows(logged, numbers, np.concatenate(are_unresolved), columns)

    @property
    def _reads_memory_cells(self) -> bool:
        """Whether the cells that the memory reads will be used, by the memory or to remember the rows."""
        return bool(self.encoder.derived.kept_memory and (self.memory or self.scheme.outcome_keys))

    def _events(self, chunk: Chunk, parts: Chunk) -> Events:
        """Return the events of a chunk, whose rows have been cut into these `parts`."""
        encoder = self.encoder
        if self._reads_memory_cells:
            events = labelled_events(encoder, chunk, self.outcomes)
            if self.memory:
                refuse_future(self.memory, parts, events.times)
            return events
        labels = encoder.read_labels(parts, self.outcomes.labels)
        count = len(parts)
        no_values = np.empty((count, 0), np.uint64)
        no_items = np.empty((count, 0), np.int32)
        events = Events.unlabelled(np.zeros(count, np.int64), no_values, no_items, len(encoder.labels))
        events = events._replace(outcome_values=outcome_values(encoder, parts))
        return events.labelled(labels, self.outcomes.weights(parts), self.outcomes.negative_rate)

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


def optional_columns(
    encoder: Encoder, scheme: IdentityScheme, names: Sequence[str], beside: Sequence[str]
) -> list[str]:
    """Return the columns of the request, the position, the outcome keys and the aggregated outcomes.

    They are those among a file's `names`, and not among the columns `beside` which they are read.
    """
    columns = [encoder.position.column] if encoder.position else []
    for name in (*scheme.marked_columns, *scheme.outcome_columns):
        if not is_among(name, [*columns, *beside]):
            columns.append(name)
    return [name for name in columns if is_among(name, names) and name not in beside]


def _with_open_labels_as_zero(chunk: Chunk) -> Chunk:
    """Return the chunk with a 0 for each label whose attribution window is still open."""
    attribution = chunk.dialect.attribution
    labels = [name for name in chunk.columns if attribution and is_among(name, attribution.labels)]
    return replace(chunk, columns=chunk.columns | {name: chunk.columns[name].fill_null(0) for name in labels})


def _has_any_cell(chunk: Chunk, columns: list[str]) -> np.ndarray:
    """Return a mask [rows] of the rows in which at least one of `columns` is not empty."""
    is_filled = np.zeros(len(chunk), bool)
    for name in reversed(columns):  # the labels come last and are nearly always filled, so this ends early
        if is_filled.all():
            break
        keys, codes = cells.by_value(chunk, name, cells.keys)
        is_filled |= pc.not_equal(keys, "").to_numpy(zero_copy_only=False)[codes]
    return is_filled
