"""Merge a data set's three splits into one set of training rows, on which a scored model is refitted."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.splits import SPLITS, TRAIN, Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import NEW_COUNT, with_new_values
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.store.arrays import TIMES, Store, write_store

_CHECKED_ROWS = 2000  # that stand in for the held-out splits, which a training expects to have


def store_of_all_rows(store: Store, source: Log, folder: Path) -> Store:
    """Write into `folder` a store whose training rows are all the rows of `store`, and return it.

    Its encoder also has ids for the values that recur in the held-out rows, which are therefore read again
    from the `source`. Each row keeps the features that the memory gave it. The new validation and test
    splits only repeat a few of the rows, so they can judge nothing.
    """
    source = source.cut_by_time()
    held_out = (chunk for chunk, _ in _held_out_chunks(source, store.encoder))
    grown = with_new_values(store.encoder, held_out, NEW_COUNT, source.spec.max_values)
    written: list[tuple[str, np.ndarray]] = []  # the split and the positions of each piece of training rows

    def pieces() -> Iterator[dict[str, Rows]]:
        for split, positions, chunk in _all_pieces(store, source, grown):
            written.append((split, positions))
            yield {"train": _piece(store.rows(split), positions, grown, chunk)}
        valid = store.rows("valid")
        sample = valid.sample(_CHECKED_ROWS, np.random.default_rng(0)).subset
        checked = np.arange(len(valid)) if sample is None else sample
        yield dict.fromkeys(SPLITS[1:], _piece(valid, checked, grown, None))

    write_store(folder, grown, pieces(), store.summary, source.spec.name)
    times = {split: store.rows(split).times for split in SPLITS}
    if times["valid"] is not None:
        merged_times = [np.asarray(times[split])[positions] for split, positions in written]
        np.concatenate(merged_times).tofile(folder / f"train.{TIMES}")
    return Store(folder)


def _all_pieces(
    store: Store, source: Log, encoder: Encoder
) -> Iterator[tuple[str, np.ndarray, Chunk | None]]:
    """Yield (split, positions in it, raw cells) for all the rows. Training rows need no raw cells."""
    for positions in store.rows("train").pieces():
        yield "train", positions, None
    rows_done = dict.fromkeys(SPLITS, 0)
    for chunk, split in _held_out_chunks(source, encoder):
        yield split, rows_done[split] + np.arange(len(chunk)), chunk
        rows_done[split] += len(chunk)


def _piece(rows: Rows, positions: np.ndarray, encoder: Encoder, chunk: Chunk | None) -> Rows:
    """Return some stored rows. If their raw `chunk` is given, their columns' ids are encoded anew from it."""
    encoded = rows.take(positions)
    if chunk:
        ids = encoder.encode(chunk).ids
        encoded.ids[:, : ids.shape[1]] = ids
    return rows.stored_with(encoded, positions)


def _held_out_chunks(source: Log, encoder: Encoder) -> Iterator[tuple[Chunk, str]]:
    """Yield the log's validation and test rows with their split's name, in the order of the store."""
    for chunk, splits in source.chunks([*encoder.joined_columns, *filter(None, [source.spec.weight])]):
        for number in np.unique(splits[splits != TRAIN]):
            yield chunk.where(splits == number), SPLITS[number]
