"""The 64-bit hashes of text cells, and of keys that are made of several cells.

Stored memories and side tables hold these hashes, so they must never change. The hash 0 means "missing".
"""

import numpy as np

from autoctr_cli.core.compiled import compiled

# The published constants of 64-bit FNV-1a.
_FNV_OFFSET_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
# The constants of the mixing step in `hash_keys`. A product carries each bit only upwards, so the shift
# brings the high bits back down.
_MIX_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 divided by the golden ratio
_MIX_INCREMENT = np.uint64(0x2545F4914F6CDD1D)  # keeps a product of 0 from becoming the hash of "missing"
_MIX_SHIFT = np.uint64(29)


@compiled
def hash_texts(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the FNV-1a hash of each text as uint64 [texts]. An empty text has the hash 0.

    The texts are laid out as in an Arrow string array. `content` holds all their UTF-8 bytes as uint8, and
    text i is `content[offsets[i] : offsets[i + 1]]`, so `offsets` has the shape [texts + 1].

    >>> [hex(value) for value in hash_texts(np.frombuffer(b"a", np.uint8), np.array([0, 1, 1]))]
    ['0xaf63dc4c8601ec8c', '0x0']
    """
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        if offsets[text] < offsets[text + 1]:
            value = _FNV_OFFSET_BASIS
            for position in range(offsets[text], offsets[text + 1]):
                value = (value ^ np.uint64(content[position])) * _FNV_PRIME
            hashes[text] = value
    return hashes


@compiled
def hash_keys(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the hash of each row's key as uint64 [rows], or 0 where a cell of the key is missing.

    `values` holds the hashes of cells as uint64 [rows, all columns]. `columns` lists the positions of the
    key's columns in it, and their order matters.
    """
    hashes = np.ones(len(values), np.uint64)
    for row in range(len(values)):
        for column in columns:
            if not values[row, column]:
                hashes[row] = 0
                break
            mixed = (hashes[row] ^ values[row, column]) * _MIX_MULTIPLIER
            mixed += _MIX_INCREMENT
            hashes[row] = mixed ^ (mixed >> _MIX_SHIFT)
    return hashes
