"""The 64-bit hashes of cells and keys. They never change: stored memories and side tables hold them."""

import numpy as np

from autoctr_cli.core.compiled import compiled


@compiled
def hash_texts(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """FNV-1a of each text's UTF-8 bytes, and 0 for an empty text."""
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        if offsets[text] < offsets[text + 1]:
            value = np.uint64(0xCBF29CE484222325)
            for at in range(offsets[text], offsets[text + 1]):
                value = (value ^ np.uint64(content[at])) * np.uint64(0x100000001B3)
            hashes[text] = value
    return hashes


@compiled
def combine(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each row, one hash of its hashes in these columns, or 0 if one of them is 0."""
    hashes = np.ones(len(values), np.uint64)
    for row in range(len(values)):
        for column in columns:
            if not values[row, column]:
                hashes[row] = 0
                break
            mixed = (hashes[row] ^ values[row, column]) * np.uint64(0x9E3779B97F4A7C15)
            mixed += np.uint64(0x2545F4914F6CDD1D)
            hashes[row] = mixed ^ (mixed >> np.uint64(29))
    return hashes
