"""One categorical column of a scanned log: count its values, and then number them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.spill import Spilled
from autoctr_cli.data.io.text import dictionary_encode
from autoctr_cli.features.encoding.columns import Vocabulary

Part = Spilled[tuple[pa.Array, np.ndarray]]

_BATCH = 1_000_000  # keys that are merged or looked up together, since each time builds a hash table


def count_values(parts: Sequence[Part], limit: int, big: bool = False) -> tuple[pa.Array, np.ndarray, int]:
    """The values that recur, commonest first, with their counts, and the count of empty cells.

    Counts are exact up to twice `limit` distinct values. Beyond that, the rarest are forgotten.
    """
    values, counts = pa.array([], pa.string()), np.empty(0, np.int64)
    for batch in _batches(parts):
        if len(values) > 2 * limit:
            # Among equals the latest stay, which have had the least time to recur.
            kept = np.sort(np.argsort(counts, kind="stable")[-limit:])
            values, counts = values.take(kept), counts[kept]
        seen = (keys.filter(weights > 0) for keys, weights in batch)
        coded = dictionary_encode(pa.concat_arrays([values, *seen]), big)
        weights = np.concatenate([counts, *(weights[weights > 0] for _, weights in batch)])
        values, counts = coded.dictionary, np.bincount(coded.indices.to_numpy(), weights).astype(np.int64)
    missing = int(counts[pc.equal(values, "").to_numpy(zero_copy_only=False)].sum())
    # Values seen once stay unknown. They are what trains the row that unseen values will use.
    table = pa.table({"value": values, "count": counts})
    table = table.filter(pc.and_(pc.greater(table["count"], 1), pc.not_equal(table["value"], "")))
    table = table.sort_by([("count", "descending"), ("value", "ascending")])[:limit]
    return table["value"].combine_chunks(), table["count"].to_numpy(), missing


def number_values(vocabulary: Vocabulary, parts: Sequence[Part]) -> list[Spilled[np.ndarray]]:
    """The ids of each part's keys."""
    numbered = []
    for batch in _batches(parts):
        ids = vocabulary.ids_in_bulk(pa.chunked_array([keys for keys, _ in batch]))
        ends = np.cumsum([len(keys) for keys, _ in batch])
        numbered += [parts[0].spill.put(each) for each in np.split(ids, ends[:-1])]
    return numbered


def _batches(parts: Sequence[Part]) -> Iterator[list[tuple[pa.Array, np.ndarray]]]:
    batch, size = [], 0
    for part in parts:
        batch.append(part.get())
        if (size := size + len(batch[-1][0])) >= _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
