"""The 64-bit hash of a cell's text. Stored memories and side tables depend on it, so it never changes."""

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
