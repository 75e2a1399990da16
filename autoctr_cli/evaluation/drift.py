"""Measure how the click rate drifts over time, and how much of its latest move is transient.

A model is calibrated on the validation rows and then used on later ones. If the validation period had an
unusual click rate, following it fully would miscalibrate the model once the rate has returned. The log's own
history shows how far such moves last.

The rows are cut into consecutive windows, of which the validation split is the last. Let r[t] be the log-odds
of the click rate in window t, and p[t] that of all the windows up to and including t. Had a model been
trained up to window t, it would have been calibrated on window t+1 and used on window t+2. So the regression

    r[t+2] - p[t] = slope * (r[t+1] - p[t]) + noise

tells which share of a departure from the past was still there one window later. The *persistence* is the
lower end of the slope's 95% interval, clipped to [0, 1]: a departure counts as lasting only as far as the
history shows it. That interval treats the residuals as independent and of equal variance, which holds only
roughly.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, stdtrit

from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.recency import is_split_by_time

_MIN_WINDOWS = 5  # of training rows; with fewer, the regression has too few points
_MAX_WINDOWS = 16
_SAMPLE_ROWS = 1_000_000  # are enough to place the edges of the windows
_MAX_TRANSIENT_SIZE = 3.0  # in typical departures; whatever goes beyond that is taken for a lasting change
_NOTABLE_LOG_ODDS = 0.1  # about 10% of a small click rate
_NOTABLE_STANDARD_ERRORS = 4.0  # so many that none of the windows should get there by chance
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_TINY = 1e-12  # keeps the slope finite if the rate never moves


@dataclass(frozen=True)
class Drift:
    """How the click rate moved from the first training rows to the validation rows.

    Attributes:
        rates: The click rate in each window of time, from the oldest on. The last is the validation split.
        persistence: The share, from 0 to 1, of a window's departure from the past that the next window can be
            trusted to keep.
        passing: The transient drift, in log-odds: the part of the validation split's departure from the
            training rows that is not expected to last. It is positive if the validation rate was high.
        notable: Whether some window's rate differs from the overall rate by enough to matter, and by more
            than chance.

    Example::

        drift = find_drift(store.rows("train"), store.rows("valid"))
        if drift and drift.notable:
            print(f"The click rate went from {drift.rates[0]:.1%} to {drift.rates[-1]:.1%}.")
    """

    rates: tuple[float, ...]
    persistence: float
    passing: float
    notable: bool


def find_drifts(train: Rows, valid: Rows) -> list[Drift | None]:
    """Return `find_drift` for each label. A label that follows another is measured given the earlier one."""
    return list(map(find_drift, train.each_label(conditional=True), valid.each_label(conditional=True)))


def find_drift(train: Rows, valid: Rows) -> Drift | None:
    """Measure the drift of a single label from the training and validation rows.

    Return None unless all the rows have times, the validation rows come after the training rows, and the
    training rows have enough distinct times to fill five windows.
    """
    train_times = train.times
    if train_times is None or not is_split_by_time(train, valid):
        return None
    windows = _training_windows(train_times, len(valid))
    train_weights = train.given_weights
    valid_weights = valid.given_weights
    weights = np.append(np.bincount(windows, train_weights), valid_weights.sum())
    clicks = np.append(np.bincount(windows, train_weights * train.clicks), valid_weights @ valid.clicks)
    is_filled = weights > 0
    if is_filled.sum() <= _MIN_WINDOWS:
        return None
    # The log's weights may have any unit, but smoothing and standard errors need counts of observations.
    rows_per_weight = (_observations(train) + _observations(valid)) / weights.sum()
    return _drift(rows_per_weight * weights[is_filled], rows_per_weight * clicks[is_filled])


def _training_windows(times: np.ndarray, valid_rows: int) -> np.ndarray:
    """Return the number of each training row's window, counted from the oldest.

    The windows are laid out backwards from the newest row. Each has as many rows as the validation split, or
    fewer if five such windows would not fit. The oldest window takes all the rows that remain.
    """
    window_count = min(max(len(times) // valid_rows, _MIN_WINDOWS), _MAX_WINDOWS)
    window_share = min(valid_rows / len(times), 1 / window_count)
    sample = times[:: 1 + len(times) // _SAMPLE_ROWS]
    edges = np.unique(np.quantile(sample, 1 - window_share * np.arange(1, window_count)))
    return np.searchsorted(edges, times, "right")


def _observations(rows: Rows) -> float:
    """Return the number of rows, or in an aggregated log the number of independent impressions."""
    return len(rows) if rows.weights is None else float(rows.weights.sum())


def _drift(rows: np.ndarray, clicks: np.ndarray) -> Drift:
    """Return the drift of windows that have these numbers of rows and of clicks, each as [windows]."""
    window_log_odds = _smoothed_log_odds(clicks, rows)
    cumulative_log_odds = _smoothed_log_odds(clicks.cumsum(), rows.cumsum())
    departures = window_log_odds[1:] - cumulative_log_odds[:-1]
    earlier_departures = departures[:-1]  # all but the validation split's, whose sequel is not known
    one_window_later = window_log_odds[2:] - cumulative_log_odds[:-2]
    squares = max(float(earlier_departures @ earlier_departures), _TINY)

    slope = float(earlier_departures @ one_window_later) / squares
    residuals = one_window_later - slope * earlier_departures
    degrees_of_freedom = len(residuals) - 1
    standard_error = math.sqrt(float(np.sum(residuals**2)) / degrees_of_freedom / squares)
    margin = float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE)) * standard_error
    persistence = min(max(slope - margin, 0.0), 1.0)

    largest_transient = _MAX_TRANSIENT_SIZE * math.sqrt(squares / len(earlier_departures))
    transient = float(np.clip((1 - persistence) * departures[-1], -largest_transient, largest_transient))

    sampling_errors = np.sqrt(1 / (clicks + 0.5) + 1 / (rows - clicks + 0.5))  # of each window's log-odds
    thresholds = np.maximum(_NOTABLE_LOG_ODDS, _NOTABLE_STANDARD_ERRORS * sampling_errors)
    is_notable = bool((np.abs(window_log_odds - cumulative_log_odds[-1]) > thresholds).any())
    return Drift(tuple((clicks / rows).tolist()), persistence, transient, is_notable)


def _smoothed_log_odds(clicks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the log-odds of click rates. Half a click and half a non-click are added to keep them finite."""
    return logit((clicks + 0.5) / (rows + 1))
