"""What a final fit measures while it has the data, so that a report needs only the model's folder."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from autoctr_cli import formats
from autoctr_cli.core.checked import plain
from autoctr_cli.core.metrics import Difference
from autoctr_cli.data.schema.roles import Notices
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.evaluation.segments import Breakdown
from autoctr_cli.features.encoding.rows import Rows

_FILE = "diagnostics.json"
_Z = 1.96  # of a 95% interval
_BINS, _BIN_CLICKS, _EDGE_ROWS = 10, 10, 100_000


@dataclass(frozen=True)
class Bin:
    """Test rows with similar predictions."""

    predicted: float
    observed: float
    low: float  # with `high`, the 95% interval of `observed`
    high: float


@dataclass(frozen=True)
class PermutationImportance:
    """How much a model relies on each column."""

    rows: int  # of the validation split
    networks: int  # the first of the model's
    rises: dict[str, Difference]  # in logloss, when the column is shuffled


@dataclass(frozen=True)
class MemoryScore:
    """How one small network scores with one kind of memory."""

    refresh: str | None  # None for no memory
    valid_logloss: float
    test_logloss: float
    test_gauc: float | None = None


@dataclass(frozen=True)
class LabelDiagnostics:
    """What is measured for each label."""

    calibration: tuple[Bin, ...]
    breakdowns: tuple[Breakdown, ...]
    drift: Drift | None


@dataclass(frozen=True)
class Diagnostics:
    """The content of diagnostics.json. But for `labels`, it is of the main label."""

    notices: Notices
    calibration: tuple[Bin, ...]
    importance: PermutationImportance | None  # None if it would have cost too much
    breakdowns: tuple[Breakdown, ...] = ()  # of the test rows
    drift: Drift | None = None
    memory: tuple[MemoryScore, ...] = ()
    labels: dict[str, LabelDiagnostics] = field(default_factory=dict)  # empty unless the model is multi-label

    def save(self, folder: Path) -> None:
        formats.DIAGNOSTICS.write(folder / _FILE, plain(self))

    @classmethod
    def load(cls, folder: Path) -> "Diagnostics | None":
        """Return None if the folder lacks the file, which a model does not need in order to score."""
        path = folder / _FILE
        return formats.DIAGNOSTICS.load(cls, path) if path.exists() else None


def calibration_curve(rows: Rows, logits: np.ndarray) -> tuple[Bin, ...]:
    """Bins of about equally many rows, with Wilson intervals. Equal predictions share a bin."""
    count = min(max(int(rows.clicks.sum()) // _BIN_CLICKS, 2), _BINS)
    edges = np.quantile(logits[:: 1 + len(logits) // _EDGE_ROWS], np.arange(1, count) / count)
    places, weights = np.searchsorted(edges, logits), _weights(rows)
    probabilities = expit(logits)
    positions = np.arange(len(rows)) if rows.subset is None else rows.subset
    sums = (np.bincount(places, weights * each) for each in (1, probabilities, rows.clicks))
    bins = []
    for place, (weight, predicted, clicks) in enumerate(zip(*sums, strict=True)):
        if weight > 0:
            rate = min(clicks / weight, 1)
            pull = _Z**2 / replace(rows, subset=positions[places == place]).evidence().sum()
            middle, half = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
            ends = ((middle + sign * half) / (1 + pull) for sign in (-1, 1))
            bins.append(Bin(*map(float, (predicted / weight, rate, *ends))))
    return tuple(bins)


def _weights(rows: Rows) -> np.ndarray:
    return np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
