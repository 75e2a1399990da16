"""Widen a flat store by what is derived from its log: crosses, sequences and the memory's features."""

import logging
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
from autoctr_cli.store.groups import among
from autoctr_cli.store.keys import named_column
from autoctr_cli.store.remembering import Remembered, remember

log = logging.getLogger(__name__)

_MAX_CROSS_SIZE = 1 << 20
_PIECE_ROWS = 1 << 16
_SAMPLE_ROWS = 1_000_000
_KNOWN_ITEMS = 0.05  # the least share of a sequence's items that its column must know


def derive_store(
    flat: Store, source: Log, design: MemoryDesign | None, fingerprint: str, draft: Path, spill: Spill
) -> None:
    """Write into `draft` the flat store's rows with their sequences, and with a memory of this design."""
    encoder = replace(flat.encoder, derived=Derived(_crosses(flat, source), _sequences(flat.encoder, source)))
    sequences, warnings = _sequence_ids(encoder, source, spill)
    remembered = remember(flat, source, design, draft, spill) if design else None
    if remembered:
        encoder = replace(encoder, derived=replace(encoder.derived, memory=remembered.design))
    encoder = replace(encoder, joins=source.joins.only(encoder.read))
    notices = replace(flat.summary.notices, warnings=(*flat.summary.notices.warnings, *warnings))
    facts = replace(flat.summary, fingerprint=fingerprint, notices=notices)
    write_store(draft, encoder, _widened(flat, sequences, remembered), facts, source.spec.name)
    for array in (TIMES, users_array(flat.user)):
        for path in flat.folder.glob(f"*.{array}"):
            shutil.copyfile(path, draft / path.name)


def _widened(
    flat: Store, sequences: dict[str, list[Spilled[np.ndarray]]], remembered: Remembered | None
) -> Iterator[dict[str, Rows]]:
    """Yield the store's rows in pieces. The sequences and the memory were read in the same chunks."""
    for split in SPLITS:
        sequence_pieces = (piece.get() for piece in sequences[split])
        memory_pieces = remembered.values(split) if remembered else iter(())
        size = flat.summary.splits[split].rows
        start = 0
        while start < size:
            ids = next(sequence_pieces, None)
            seen = next(memory_pieces, None)
            piece = seen.ids if seen else ids
            count = min(_PIECE_ROWS, size - start) if piece is None else len(piece)
            positions = np.arange(start, start + count)
            start += count
            rows = flat.rows(split)  # mapped anew, so that no pages stay in memory
            encoded = rows.take(positions)
            if ids is not None:
                encoded = encoded._replace(ids=np.hstack([encoded.ids, ids]))
            yield {split: rows.stored_with(encoded.with_memory(seen) if seen else encoded, positions)}


def _category(encoder: Encoder, source: Log, name: str, key: str) -> str:
    (found,) = among([name], encoder.features)[:1] or [named_column(source, name, key)]
    if encoder.category(found) is None:
        raise UserError(
            f"dataset.{key}: {name!r} is not a categorical column. Name it in dataset.categorical."
        )
    return found


def _crosses(flat: Store, source: Log) -> tuple[Cross, ...]:
    """Each has two table rows for every pair of values in a sample of the training rows."""
    found, encoder, train = [], flat.encoder, flat.rows("train")
    for pair in source.spec.crosses:
        names = [_category(encoder, source, name, "crosses") for name in pair]
        first, second = (train.ids(encoder.slot(name))[:: 1 + len(train) // _SAMPLE_ROWS] for name in names)
        pairs = len(np.unique(first.astype(np.int64) << 32 | second))
        found.append(Cross.sized(names[0], names[1], pairs, _MAX_CROSS_SIZE))
    return tuple(found)


def _sequences(encoder: Encoder, source: Log) -> tuple[Sequence, ...]:
    """Items are split at `dataset.list_separator`, or if no cell has that, at spaces or else at commas."""
    spec, found = source.spec, []
    for name, of in spec.sequences.items():
        name, of = named_column(source, name, "sequences"), _category(encoder, source, of, "sequences")
        filled = (cells.keys(chunk, name) for chunk, _ in source.chunks([name], train_only=True))
        marks = (
            m for x in filled for m in (spec.list_separator, " ", ",") if pc.match_substring(x, m).true_count
        )
        found.append(Sequence(name, of, spec.max_items, next(marks, spec.list_separator)))
    return tuple(found)


def _sequence_ids(
    encoder: Encoder, source: Log, spill: Spill
) -> tuple[dict[str, list[Spilled[np.ndarray]]], list[str]]:
    """Each split's pieces, and warnings."""
    pieces: dict[str, list[Spilled[np.ndarray]]] = {split: [] for split in SPLITS}
    sequences = encoder.derived.sequences
    known, items = np.zeros((2, len(sequences)))
    for chunk, splits in source.chunks([each.name for each in sequences]) if sequences else ():
        ids = encoder.sequence_ids(chunk)
        known, items = (
            known + [(x >= RESERVED).sum() for x in ids],
            items + [(x != MISSING).sum() for x in ids],
        )
        for number in np.unique(splits):
            pieces[SPLITS[number]].append(spill.put(np.hstack(ids)[splits == number]))
    return pieces, [
        f"Hardly any item of {each.name!r} is a value of {each.of!r}. Check dataset.sequences and "
        "dataset.list_separator."
        for each, share in zip(sequences, known / np.maximum(items, 1), strict=True)
        if share < _KNOWN_ITEMS
    ]
