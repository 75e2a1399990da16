"""Hold what a final fit measures while it has the data, so that a report needs only the model's folder."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import expit

from autoctr_cli import formats
from autoctr_cli.core.checked import plain
from autoctr_cli.core.metrics import Difference
from autoctr_cli.data.schema.roles import Notices
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.evaluation.findings import Findings
from autoctr_cli.evaluation.segments import Breakdown
from autoctr_cli.features.encoding.rows import Rows

_FILE = "diagnostics.json"
_Z_95 = 1.96  # the normal quantile of a two-sided 95% interval
_MIN_BINS = 2
_MAX_BINS = 10
_CLICKS_PER_BIN = 10  # on average; with fewer, the observed rates are mostly noise
_SAMPLE_ROWS = 100_000  # are enough to place the edges of the bins


@dataclass(frozen=True)
class Bin:
    """One point of a calibration curve: test rows with similar predictions.

    >>> point = Bin(predicted=0.10, observed=0.12, low=0.09, high=0.15)
    >>> point.low <= point.predicted <= point.high  # the gap may be chance
    True
    """

    predicted: float  # the mean predicted probability
    observed: float  # the click rate
    low: float  # the lower end of the 95% interval of `observed`
    high: float  # the upper end


@dataclass(frozen=True)
class PermutationImportance:
    """How much a model relies on each column, as `model.importance` measures it.

    Attributes:
        rows: How many rows were scored. A column whose result was clear early may have had fewer.
        networks: How many of the model's members were scored, from the first on. They may be of any kind.
        rises: By column, how much the logloss rises when that column is shuffled.

    Example::

        importance = Diagnostics.load(Path("runs/model")).importance
        top_column = max(importance.rises, key=lambda column: importance.rises[column].mean)
    """

    rows: int
    networks: int
    rises: dict[str, Difference]


@dataclass(frozen=True)
class MemoryScore:
    """How one small network scores with one kind of memory, that is, of point-in-time counts and histories.

    >>> without = MemoryScore(refresh=None, valid_logloss=0.62, test_logloss=0.63)
    >>> live = MemoryScore(refresh="60s", valid_logloss=0.58, test_logloss=0.58)
    >>> round(without.test_logloss - live.test_logloss, 2)  # what the memory is worth
    0.05
    """

    refresh: str | None  # the value of `dataset.refresh`, or None for no memory
    valid_logloss: float
    test_logloss: float
    test_gauc: float | None = None


@dataclass(frozen=True)
class LabelDiagnostics:
    """The diagnostics of one label of a multi-label model. The fields are as in `Diagnostics`.

    Example::

        curve = Diagnostics.load(Path("runs/model")).labels["purchase"].calibration
    """

    calibration: tuple[Bin, ...]
    breakdowns: tuple[Breakdown, ...]
    drift: Drift | None


@dataclass(frozen=True)
class Diagnostics:
    """The content of diagnostics.json. Every measurement outside `labels` is about the main label.

    Attributes:
        notices: What was noticed about the columns when the log was read.
        calibration: The calibration curve of the test rows.
        importance: The columns' importance, or None if there was no time to measure it.
        breakdowns: The test scores by period, and for new and known users and items.
        drift: How the click rate moved over time, or None if the split is not by time.
        memory: The scores of a small network with and without a memory, if those were compared.
        labels: The diagnostics of each label by name. It is empty unless the model is multi-label.
        features: The features that the search found, and the others that the model reads. A model of version
            0.3 or earlier has None.

    Example::

        diagnostics = Diagnostics.load(Path("runs/model"))
        if diagnostics and diagnostics.drift:
            print(diagnostics.drift.rates)
    """

    notices: Notices
    calibration: tuple[Bin, ...]
    importance: PermutationImportance | None
    breakdowns: tuple[Breakdown, ...] = ()
    drift: Drift | None = None
    memory: tuple[MemoryScore, ...] = ()
    labels: dict[str, LabelDiagnostics] = field(default_factory=dict)
    features: Findings | None = None

    def save(self, folder: Path) -> None:
        """Write diagnostics.json into a model's folder."""
        formats.DIAGNOSTICS.write(folder / _FILE, plain(self))

    @classmethod
    def load(cls, folder: Path) -> "Diagnostics | None":
        """Read a model's diagnostics. Return None if the file is missing, since a model scores without it."""
        path = folder / _FILE
        return formats.DIAGNOSTICS.load(cls, path) if path.exists() else None


def calibration_curve(rows: Rows, logits: np.ndarray) -> tuple[Bin, ...]:
    """Sort single-label rows by their `logits` [rows] into bins, and compare each bin's prediction and rate.

    There are at most 10 bins of about equally many rows, in ascending order. Equal predictions share a bin.
    Each rate has a Wilson interval, which allows for the rows' weights and for their requests.
    """
    bin_count = min(max(int(rows.clicks.sum()) // _CLICKS_PER_BIN, _MIN_BINS), _MAX_BINS)
    sample = logits[:: 1 + len(logits) // _SAMPLE_ROWS]
    edges = np.quantile(sample, np.arange(1, bin_count) / bin_count)
    bin_of_row = np.searchsorted(edges, logits)

    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    bin_weights = np.bincount(bin_of_row, weights)
    predicted_clicks = np.bincount(bin_of_row, weights * expit(logits))
    observed_clicks = np.bincount(bin_of_row, weights * rows.clicks)
    bins = []
    for number in np.flatnonzero(bin_weights > 0):
        predicted = predicted_clicks[number] / bin_weights[number]
        observed = min(observed_clicks[number] / bin_weights[number], 1)
        low, high = _wilson_interval(observed, _effective_rows(rows.select(bin_of_row == number)))
        bins.append(Bin(float(predicted), float(observed), low, high))
    return tuple(bins)


def _effective_rows(rows: Rows) -> float:
    """Return how many independent rows would give their click rate as precisely as these do.

    That is fewer than `Rows.evidence` says if the rows of a request tend to be clicked together.
    """
    count = float(rows.evidence().sum())
    if rows.requests is None:
        return count
    rate = rows.click_rate
    shares = rows.given_weights / rows.given_weights.sum(dtype=np.float64)
    request_errors = np.bincount(rows.units, shares * (rows.clicks - rate))
    variance = float(request_errors @ request_errors)
    return min(count, rate * (1 - rate) / variance) if variance and 0 < rate < 1 else count


def _wilson_interval(rate: float, trials: float) -> tuple[float, float]:
    """Return the ends of Wilson's 95% interval for a rate that was observed in independent trials.

    They are (rate + k/2 +- sqrt(k * rate * (1 - rate) + k^2/4)) / (1 + k), where k = z^2 / trials. Unlike the
    normal interval, this one stays within [0, 1] and has a width even at a rate of 0.
    """
    shrinkage = _Z_95**2 / trials
    centre = rate + shrinkage / 2
    half_width = math.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
    return float((centre - half_width) / (1 + shrinkage)), float((centre + half_width) / (1 + shrinkage))
