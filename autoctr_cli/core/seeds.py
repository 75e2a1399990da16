"""Independent random streams, each derived from a run's seed and a purpose.

No stream depends on how much was drawn from another. So the draws for one purpose are the same whatever ran
before them, in whichever process they are made, and after a run is resumed.
"""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a seed for one purpose, which is the same in every process and on every machine.

    The purpose is any sequence of strings and Python ints, as in `derive_seed(seed, "refit", 3)`. It is
    hashed through `repr`, so a NumPy integer gives another seed than the equal int. The result has 31 bits,
    which suits libraries that take a signed 32-bit seed.
    """
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a new random generator for one purpose, seeded by `derive_seed`.

    >>> stream(42, "tune", 0).random() == stream(42, "tune", 0).random()
    True
    >>> stream(42, "tune", 0).random() == stream(42, "tune", 1).random()
    False
    """
    return np.random.default_rng(derive_seed(seed, *purpose))
