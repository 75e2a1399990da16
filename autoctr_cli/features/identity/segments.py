"""What the ledger's sorted tables share. Each has a main segment, and a small one that takes new rows."""

import numpy as np

MAX_RECENT_ROWS = 16_384  # so many are worth a merge, which takes a pass over the whole main segment


def positions_of(hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the positions of all those of the ascending `hashes` that are among the distinct `wanted` ones.

    >>> positions_of(np.array([3, 5, 5, 8]), wanted=np.array([4, 5, 8])).tolist()
    [1, 2, 3]
    """
    starts = hashes.searchsorted(wanted, "left")
    counts = hashes.searchsorted(wanted, "right") - starts
    # This concatenates range(start, start + count) for all the wanted hashes, without a Python loop.
    starts_in_result = np.cumsum(counts) - counts
    return np.repeat(starts - starts_in_result, counts) + np.arange(counts.sum())
