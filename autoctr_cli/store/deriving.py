"""Build a derived store: a flat store's rows, plus crosses, sequences and the memory's features."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.spill import Spill, Spilled
from autoctr_cli.data.io import cells
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.derived import Derived, Sequence
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.crosses import Cross
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.store.arrays import TIMES, Store, users_array, write_store
from autoctr_cli.store.groups import matching_columns
from autoctr_cli.store.keys import named_column
from autoctr_cli.store.remembering import Remembered, remember

_MAX_CROSS_SIZE = 1 << 20  # the most embedding rows of one of `dataset.crosses`
_CROSS_SAMPLE_ROWS = 1_000_000  # a cross is sized by its pairs of values in at most so many training rows
_PIECE_ROWS = 1 << 16  # so many rows are copied at a time, unless the memory dictates the pieces
_LEAST_KNOWN_SHARE = 0.05  # a sequence gets a warning if a smaller share of its items is in the vocabulary

_SequenceIds = dict[str, list[Spilled[np.ndarray]]]  # each split's pieces, as [rows, slots of all sequences]


def derive_store(
    flat: Store, source: Log, design: MemoryDesign | None, fingerprint: str, draft: Path, spill: Spill
) -> None:
    """Write a store with the flat store's rows and their derived features.

    Args:
        flat: The store of the log's own columns.
        source: The log that `flat` was encoded from. Its spec names the crosses and the sequences.
        design: The memory to build, or None for none.
        fingerprint: The fingerprint of the new store.
        draft: The empty folder to write into.
        spill: A file for scratch data.
    """
    encoder = replace(flat.encoder, derived=Derived(_crosses(flat, source), _sequences(flat.encoder, source)))
    sequence_ids, warnings = _encode_sequences(encoder, source, spill)
    remembered = remember(flat, source, design, draft, spill) if design else None
    if remembered:
        encoder = replace(encoder, derived=replace(encoder.derived, memory=remembered.design))
    encoder = replace(encoder, joins=source.joins.only(encoder.joined_columns))
    notices = replace(flat.summary.notices, warnings=(*flat.summary.notices.warnings, *warnings))
    facts = replace(flat.summary, fingerprint=fingerprint, notices=notices)
    write_store(draft, encoder, _derived_rows(flat, sequence_ids, remembered), facts, source.spec.name)
    for array in (TIMES, users_array(source.spec.user)):
        for path in flat.folder.glob(f"*.{array}"):
            shutil.copyfile(path, draft / path.name)


def _derived_rows(
    flat: Store, sequence_ids: _SequenceIds, remembered: Remembered | None
) -> Iterator[dict[str, Rows]]:
    """Yield the flat store's rows in pieces, with the columns of the sequences and the memory appended."""
    for split in SPLITS:
        sequences = _RowQueue(piece.get() for piece in sequence_ids[split])
        memory_pieces = remembered.values(split) if remembered else iter(())
        size = flat.summary.splits[split].rows
        start = 0
        while start < size:
            memory_values = next(memory_pieces, None)
            count = min(_PIECE_ROWS, size - start) if memory_values is None else len(memory_values.ids)
            positions = np.arange(start, start + count)
            start += count
            rows = flat.rows(split)  # mapped anew each time, so that the pages read do not stay in memory
            encoded = rows.take(positions)
            if sequence_ids[split]:
                encoded = encoded._replace(ids=np.hstack([encoded.ids, sequences.take(count)]))
            if memory_values is not None:
                encoded = encoded.with_memory(memory_values)
            yield {split: rows.stored_with(encoded, positions)}


class _RowQueue:
    """Hands out the rows of some arrays in pieces of other sizes.

    The sequences and the memory read different columns, and a log's chunks may depend on which are read.
    """

    def __init__(self, pieces: Iterator[np.ndarray]) -> None:
        self._pieces = pieces
        self._waiting: list[np.ndarray] = []

    def take(self, count: int) -> np.ndarray:
        """Return the next `count` rows, of which there must be at least one."""
        while sum(map(len, self._waiting)) < count:
            self._waiting.append(next(self._pieces))
        rows = np.concatenate(self._waiting)
        self._waiting = [rows[count:]]
        return rows[:count]


def _categorical_column(encoder: Encoder, source: Log, name: str, key: str) -> str:
    """Return the encoder's spelling of a column that `dataset.KEY` names. It must be a plain category."""
    matches = matching_columns([name], encoder.features)
    column = matches[0] if matches else named_column(source, name, key)
    if encoder.category(column) is None:
        raise UserError(
            f"dataset.{key}: {name!r} is not a categorical column. Name it in dataset.categorical."
        )
    return column


def _crosses(flat: Store, source: Log) -> tuple[Cross, ...]:
    """Return `dataset.crosses`, each sized for the pairs of values in a sample of the training rows."""
    encoder = flat.encoder
    train = flat.rows("train")
    step = 1 + len(train) // _CROSS_SAMPLE_ROWS
    crosses = []
    for pair in source.spec.crosses:
        first, second = (_categorical_column(encoder, source, name, "crosses") for name in pair)
        first_ids = train.ids(encoder.slot(first))[::step]
        second_ids = train.ids(encoder.slot(second))[::step]
        pair_count = len(np.unique(first_ids.astype(np.int64) << 32 | second_ids))
        crosses.append(Cross.sized(first, second, pair_count, _MAX_CROSS_SIZE))
    return tuple(crosses)


def _sequences(encoder: Encoder, source: Log) -> tuple[Sequence, ...]:
    """Return `dataset.sequences`, each with the separator that its cells use."""
    sequences = []
    for name, item_name in source.spec.sequences.items():
        column = named_column(source, name, "sequences")
        item_column = _categorical_column(encoder, source, item_name, "sequences")
        sequences.append(Sequence(column, item_column, source.spec.max_items, _separator(source, column)))
    return tuple(sequences)


def _separator(source: Log, column: str) -> str:
    """Return the text between a column's items: `dataset.list_separator`, or else a space, or else a comma.

    The first chunk that has any of them decides.
    """
    default = source.spec.list_separator
    for chunk, _ in source.chunks([column], train_only=True):
        texts = cells.keys(chunk, column)
        for separator in (default, " ", ","):
            if pc.match_substring(texts, separator).true_count:
                return separator
    return default


def _encode_sequences(encoder: Encoder, source: Log, spill: Spill) -> tuple[_SequenceIds, list[str]]:
    """Return the ids of all the sequences, and a warning for each sequence whose items are hardly known."""
    pieces: _SequenceIds = {split: [] for split in SPLITS}
    sequences = encoder.derived.sequences
    if not sequences:
        return pieces, []
    known_items = np.zeros(len(sequences))
    all_items = np.zeros(len(sequences))
    for chunk, splits in source.chunks([sequence.name for sequence in sequences]):
        matrices = encoder.sequence_ids(chunk)
        known_items += [(ids >= RESERVED).sum() for ids in matrices]
        all_items += [(ids != MISSING).sum() for ids in matrices]
        for number in np.unique(splits):
            pieces[SPLITS[number]].append(spill.put(np.hstack(matrices)[splits == number]))
    warnings = [
        f"Hardly any item of the sequence {sequence.name!r} is a value of column {sequence.of!r}. Check "
        "dataset.sequences and dataset.list_separator."
        for sequence, known_share in zip(sequences, known_items / np.maximum(all_items, 1), strict=True)
        if known_share < _LEAST_KNOWN_SHARE and not _has_side_rows(sequence, source)
    ]
    return pieces, warnings


def _has_side_rows(sequence: Sequence, source: Log) -> bool:
    """Tell whether a side table knows a sequence's items, by the first chunk that lists any.

    The log itself need not know them, since the news that a user read last week is no longer shown.
    """
    tables = [table for table in source.joins.tables if table.linked_by == [sequence.of]]
    if not tables:
        return False
    for chunk, _ in source.chunks([sequence.name]):
        dialect = replace(chunk.dialect, list_separator=sequence.separator)
        items, rows = cells.items(replace(chunk, dialect=dialect), sequence.name)
        if len(rows):
            listed = replace(chunk, rows=chunk.rows[rows], columns={sequence.of: items})
            least_missing = min(table.find(listed).null_count for table in tables)
            return 1 - least_missing / len(rows) >= _LEAST_KNOWN_SHARE
    return False
