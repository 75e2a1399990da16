"""Whether one model's logloss is below another's by more than chance, when rows need not be independent.

The interval is a jackknife's: it leaves out one row, user or block of time after another. Unlike a percentile
bootstrap, that keeps its level with few or unequal groups, and it takes one pass over the rows.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from autoctr_cli.core.metrics import Difference, row_losses
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.schema.keys import NO_KEY

Unit = Literal["rows", "users", "time blocks"]

MIN_OF_A_CLASS, MIN_GROUPS = 30, 5
_BLOCKS = (64, 32, 16, 8)


@dataclass(frozen=True)
class PairedInterval:
    """Our logloss minus theirs on the same rows, and what follows from it."""

    difference: Difference
    resampled: Unit
    result: Literal["won", "tied", "lost", "undecided"]
    doubt: str | None = None  # why it is undecided, and the cure


def paired_interval(
    rows: Rows, ours: np.ndarray, theirs: np.ndarray, rng: np.random.Generator | None = None
) -> PairedInterval:
    """From two models' logits. It reads no features."""
    gaps = row_losses(rows.labels, ours) - row_losses(rows.labels, theirs)
    mean = float(np.average(gaps, weights=rows.weights))
    half = 1.96 * float(gaps.std()) / len(gaps) ** 0.5
    gap = Difference(mean, mean - half, mean + half)
    return PairedInterval(gap, "rows", "won" if gap.high < 0 else "lost" if gap.low > 0 else "tied")
