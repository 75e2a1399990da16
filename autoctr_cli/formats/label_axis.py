"""The migration of stored arrays of labels and logits."""

import numpy as np


def with_label_axis(stored: np.ndarray) -> np.ndarray:
    """Return a stored array of labels or logits as [rows, labels].

    Memories up to version 3, baselines up to version 2 and library entries of version 1 kept a single
    label's values as [rows]. Their checksums cover the bytes alone, which are the same in both shapes.
    """
    return stored[:, None] if stored.ndim == 1 else stored
