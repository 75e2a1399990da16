"""Training rows labelled by a teacher, for distilling an ensemble into one network."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.features.rows import Rows

_SWAP_SHARE = 0.15


def teaching_rows(
    train: Rows, teacher: Callable[[Encoded], np.ndarray], copies: int, rng: np.random.Generator
) -> Rows:
    """The training rows, and `copies` of them in which some cells come from other rows.

    On its own training rows a teacher repeats the labels. What it knows beyond them shows on the
    altered rows.
    """
    real = train.take()
    parts = [real, *(_altered(real, rng) for _ in range(copies))]
    features = Encoded(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
    unlabelled = Rows(features, np.empty(len(features.ids), np.uint8))
    weights = None if train.weights is None else np.tile(train.weights, len(parts))
    return Rows(features, expit(unlabelled.predict(teacher)).astype(np.float32), None, weights)


def _altered(rows: Encoded, rng: np.random.Generator) -> Encoded:
    count = len(rows.ids)
    donors = rng.permutation(count)
    numeric, categorical = (
        rng.random(array.shape, np.float32) < _SWAP_SHARE for array in (rows.dense, rows.ids)
    )
    swaps = (numeric, numeric, categorical)
    return Encoded(*(np.where(swap, array[donors], array) for swap, array in zip(swaps, rows, strict=True)))
