"""What a final fit measures while it has the data, so that a report needs only the model's folder."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import load_document, write_document
from autoctr_cli.core.metrics import Difference, row_losses
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.schema.roles import Notices

FORMAT = 1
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
class Diagnostics:
    """The content of diagnostics.json."""

    notices: Notices
    calibration: tuple[Bin, ...]
    importance: PermutationImportance | None  # None if it would have cost too much

    def save(self, folder: Path) -> None:
        write_document(folder / _FILE, FORMAT, plain(self))

    @classmethod
    def load(cls, folder: Path) -> "Diagnostics | None":
        """None for a model of an earlier release."""
        path = folder / _FILE
        return load_document(cls, path, FORMAT) if path.exists() else None


def calibration_curve(rows: Rows, logits: np.ndarray) -> tuple[Bin, ...]:
    """Bins of about equally many rows, with Wilson intervals. Equal predictions share a bin."""
    count = min(max(int(rows.labels.sum()) // _BIN_CLICKS, 2), _BINS)
    edges = np.quantile(logits[:: 1 + len(logits) // _EDGE_ROWS], np.arange(1, count) / count)
    places, weights = np.searchsorted(edges, logits), _weights(rows)
    sums = (np.bincount(places, weights * each) for each in (1, weights, expit(logits), rows.labels))
    bins = []
    for weight, squares, predicted, clicks in zip(*sums, strict=True):
        if weight > 0:
            rate = min(clicks / weight, 1)
            pull = _Z**2 * squares / weight**2  # uneven weights give the evidence of fewer rows
            middle, half = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
            ends = ((middle + sign * half) / (1 + pull) for sign in (-1, 1))
            bins.append(Bin(*map(float, (predicted / weight, rate, *ends))))
    return tuple(bins)


def shuffled_rises(
    predict: Callable[[Encoded], np.ndarray],
    rows: Rows,
    encoder: Encoder,
    names: Iterable[str],
    rng: np.random.Generator,
) -> dict[str, Difference]:
    """All that was made of a column moves together, so the model sees only values that could occur."""
    encoded, order = rows.take(), rng.permutation(len(rows))
    numeric = np.array([column.name for column in encoder.numeric], object)
    fields = encoder.categorical
    slots = np.array([v.name for v in fields], object).repeat([v.reading.slots for v in fields])
    before, shares = row_losses(rows.labels, predict(encoded)), _weights(rows) / len(rows)
    rises = {}
    for name in names:
        parts = [
            (a, at := o == name, a[:, at]) for a, o in zip(encoded, (numeric, numeric, slots), strict=True)
        ]
        for array, at, values in parts:
            array[:, at] = values[order]
        gaps = row_losses(rows.labels, predict(encoded)) - before
        for array, at, values in parts:
            array[:, at] = values
        mean = float(shares @ gaps)
        half = _Z * float(np.linalg.norm(shares * (gaps - mean)))
        rises[name] = Difference(mean, mean - half, mean + half)
    return rises


def _weights(rows: Rows) -> np.ndarray:
    return np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
