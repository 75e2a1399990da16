"""Build one field's vocabulary from a scanned log, and then replace the scanned keys by their ids."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.spill import Spilled
from autoctr_cli.data.io.text import dictionary_encode
from autoctr_cli.features.encoding.columns import Vocabulary

# One chunk's keys of a field, and how often each occurs in the chunk's training rows. A key may repeat.
Part = Spilled[tuple[pa.Array, np.ndarray]]

_BATCH = 1_000_000  # so many keys are merged or looked up together, since each such step builds a hash table


def count_values(parts: Sequence[Part], limit: int, big: bool = False) -> tuple[pa.Array, np.ndarray, int]:
    """Return the values that recur in the training rows, their counts, and the number of empty cells.

    The commonest value comes first, and at most `limit` are returned. Counts are exact up to twice `limit`
    distinct values. Beyond that, the rarest values are forgotten on the way, which bounds the memory.
    `big` says that the log is large enough to repay loading the compiled kernels.
    """
    values = pa.array([], pa.string())
    counts = np.empty(0, np.int64)
    for batch in _batches(parts):
        if len(values) > 2 * limit:
            # Among equally rare values the latest ones stay, since they have had the least time to recur.
            kept = np.sort(np.argsort(counts, kind="stable")[-limit:])
            values = values.take(kept)
            counts = counts[kept]
        new_keys = (keys.filter(key_counts > 0) for keys, key_counts in batch)
        new_counts = (key_counts[key_counts > 0] for _, key_counts in batch)
        merged = dictionary_encode(pa.concat_arrays([values, *new_keys]), big)
        values = merged.dictionary
        counts = np.bincount(merged.indices.to_numpy(), np.concatenate([counts, *new_counts]))
        counts = counts.astype(np.int64)
    missing = int(counts[pc.equal(values, "").to_numpy(zero_copy_only=False)].sum())
    # Values that occur once stay unknown. Their rows train the embedding that unseen values will use.
    table = pa.table({"value": values, "count": counts})
    table = table.filter(pc.and_(pc.greater(table["count"], 1), pc.not_equal(table["value"], "")))
    table = table.sort_by([("count", "descending"), ("value", "ascending")])[:limit]
    return table["value"].combine_chunks(), table["count"].to_numpy(), missing


def number_values(vocabulary: Vocabulary, parts: Sequence[Part]) -> list[Spilled[np.ndarray]]:
    """Return the ids of each part's keys, as int32 [keys] in the spill file that holds the parts."""
    ids_of_parts = []
    for batch in _batches(parts):
        ids = vocabulary.ids_in_bulk(pa.chunked_array([keys for keys, _ in batch]))
        ends = np.cumsum([len(keys) for keys, _ in batch])
        ids_of_parts += [parts[0].spill.put(part_ids) for part_ids in np.split(ids, ends[:-1])]
    return ids_of_parts


def _batches(parts: Sequence[Part]) -> Iterator[list[tuple[pa.Array, np.ndarray]]]:
    """Read the parts back in order, and yield them in lists of about `_BATCH` keys."""
    batch = []
    key_count = 0
    for part in parts:
        keys, counts = part.get()
        batch.append((keys, counts))
        key_count += len(keys)
        if key_count >= _BATCH:
            yield batch
            batch = []
            key_count = 0
    if batch:
        yield batch
