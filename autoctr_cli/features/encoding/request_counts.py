"""Count a field's keys by the requests that have them, and not by the rows.

A user who had one long request has not recurred. If the rows were counted, that user would get an embedding,
which could learn the request's labels by heart, and no row would train the embedding of unknown users.

A request that is whole in one chunk is counted there. The others wait until all the chunks are scanned, so
the counts depend neither on the chunks nor on the order of the rows.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.core.spill import Spilled
from autoctr_cli.data.io.text import dictionary_encode
from autoctr_cli.data.schema.fields import Keys
from autoctr_cli.data.schema.keys import key_hashes
from autoctr_cli.features.encoding.counting import Part


class Waiting(NamedTuple):
    """The keys that a chunk's cut requests have in one field, as one entry for each request and key."""

    requests: np.ndarray  # uint64 [entries]
    positions: np.ndarray  # [entries]: in the chunk's `Keys.values`


class ChunkRequests(NamedTuple):
    """The requests of a chunk's training rows.

    >>> import pyarrow as pa
    >>> requests = ChunkRequests.of(np.uint64([7, 7, 8]), full_sizes=np.array([2, 2, 5]))
    >>> keys = Keys(pa.array(["ann", "bob"]))
    >>> counts, waiting = requests.count_keys(keys, np.array([0, 0, 1]), big=False)
    >>> counts.tolist(), waiting.requests.tolist()
    ([1, 0], [8])
    """

    numbers: np.ndarray  # [rows]: as in `RequestGroups`
    ids: np.ndarray  # uint64 [requests]
    is_cut: np.ndarray  # [requests]: whether other chunks have rows of it too

    @classmethod
    def of(cls, ids: np.ndarray, full_sizes: np.ndarray) -> "ChunkRequests":
        """Group rows by their requests' `ids` [rows], which have `full_sizes` [rows] in the whole log."""
        groups = RequestGroups.of(ids)
        first_rows = groups.first_rows
        return cls(groups.numbers, ids[first_rows], groups.sizes < full_sizes[first_rows])

    def count_keys(self, keys: Keys, codes: np.ndarray, big: bool) -> tuple[np.ndarray, Waiting]:
        """Return how many whole requests have each of `keys.values`, and the keys of the cut requests.

        `codes` [rows] says which cell of `keys` each row has. A key that repeats is counted at one position.
        """
        requests, positions = _distinct_pairs(self.numbers, codes)
        if keys.lengths is not None:
            lengths = keys.lengths[positions]
            shifts = (keys.lengths.cumsum() - keys.lengths)[positions] - (lengths.cumsum() - lengths)
            requests = requests.repeat(lengths)
            positions = shifts.repeat(lengths) + np.arange(len(requests))
        # Different cells may have one key, as two lists with the same item do.
        key_numbers = dictionary_encode(keys.values, big).indices.to_numpy()
        _, first_positions = np.unique(key_numbers, return_index=True)
        if len(first_positions) < len(key_numbers):
            requests, positions = _distinct_pairs(requests, first_positions[key_numbers[positions]])
        is_cut = self.is_cut[requests]
        counts = np.bincount(positions[~is_cut], minlength=len(keys.values)).astype(np.int32)
        return counts, Waiting(self.ids[requests[is_cut]], positions[is_cut].astype(np.int32))


def with_cut_requests(parts: Sequence[Part], waiting: Mapping[int, Spilled[Waiting]]) -> list[Part]:
    """Return a field's `parts`, with each cut request counted once for each of its keys.

    `waiting` is keyed by a chunk's position in `parts`. In a shuffled log, this holds a hash for each row.
    """
    pair_hashes = []
    for number, entries in waiting.items():
        requests, positions = entries.get()
        keys, _ = parts[number].get()
        distinct_positions, inverse = np.unique(positions, return_inverse=True)
        # Both hashes are well mixed, so their sum will do. `combine_hashes` would void an empty key.
        pair_hashes.append(requests + key_hashes(keys.take(distinct_positions))[inverse])
    ends = np.cumsum([len(hashes) for hashes in pair_hashes], dtype=int)
    all_hashes = np.concatenate([np.empty(0, np.uint64), *pair_hashes])
    is_first = np.zeros(len(all_hashes), bool)
    is_first[np.unique(all_hashes, return_index=True)[1]] = True
    completed = list(parts)
    for (number, entries), is_counted in zip(waiting.items(), np.split(is_first, ends), strict=False):
        if is_counted.any():
            keys, counts = parts[number].get()
            added = np.bincount(entries.get().positions[is_counted], minlength=len(keys))
            completed[number] = entries.spill.put((keys, counts + added))
    return completed


def _distinct_pairs(requests: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of two arrays of small numbers, as two arrays again."""
    pairs = np.sort(requests.astype(np.int64) << 32 | codes.astype(np.int64))
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return pairs >> 32, pairs & 0xFFFFFFFF
