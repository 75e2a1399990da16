"""How the click rate moves over time, and how much of its latest move is likely to pass."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, stdtrit

from autoctr_cli.features.encoding.rows import Rows

_MIN_WINDOWS, _MAX_WINDOWS = 5, 16
_USUAL_MOVES = 3.0  # a move that is larger than so many of the usual ones is more than a passing one
_NOTABLE = 0.1  # in log-odds
_CHANCE_ERRORS = 4.0


@dataclass(frozen=True)
class Drift:
    """The click rate in windows of time that are as large as the validation split, which is the last."""

    rates: tuple[float, ...]
    persistence: float  # the share of a window's departure from the past that the next one surely kept
    passing: float  # in log-odds: the part of the validation window's departure that is not expected to last
    notable: bool  # whether the rates differ by enough to matter, and by more than chance


def find_drifts(train: Rows, valid: Rows) -> list[Drift | None]:
    """Of each label, among the rows that it could follow."""
    return list(map(find_drift, train.each_label(conditional=True), valid.each_label(conditional=True)))


def find_drift(train: Rows, valid: Rows) -> Drift | None:
    """None unless the validation rows follow the training rows in time. It never reads the test rows."""
    if (
        (times := train.times) is None
        or (later := valid.times) is None
        or np.isnan(times + later.min()).any()
    ):
        return None
    if np.mean(times > np.median(later)) > 0.01:
        return None
    count = min(max(len(train) // len(valid), _MIN_WINDOWS), _MAX_WINDOWS)
    share = min(len(valid) / len(train), 1 / count)
    edges = np.unique(np.quantile(times[:: 1 + len(times) // 1_000_000], 1 - share * np.arange(1, count)))
    windows = np.searchsorted(edges, times, "right")
    weights, held = train.given_weights, valid.given_weights
    rows = np.append(np.bincount(windows, weights), held.sum())
    clicks = np.append(np.bincount(windows, weights * train.clicks), held @ valid.clicks)
    worth = sum(len(part) if part.weights is None else float(part.weights.sum()) for part in (train, valid))
    unit = worth / rows.sum()
    rows, clicks = unit * rows[rows > 0], unit * clicks[rows > 0]
    return _drift(rows, clicks) if len(rows) > _MIN_WINDOWS else None


def _drift(rows: np.ndarray, clicks: np.ndarray) -> Drift:
    levels, past = (logit((c + 0.5) / (n + 1)) for c, n in ((clicks, rows), (clicks.cumsum(), rows.cumsum())))
    # A model that was trained up to some window is calibrated on the next, and used on the one after.
    moves, then = levels[1:] - past[:-1], levels[2:] - past[:-2]
    before = moves[:-1]
    slope = float(before @ then) / (spread := max(float(before @ before), 1e-12))
    error = math.sqrt(float(np.sum((then - slope * before) ** 2)) / (len(then) - 1) / spread)
    margin = float(stdtrit(len(then) - 1, 0.975)) * error
    persistence, usual = min(max(slope - margin, 0.0), 1.0), _USUAL_MOVES * math.sqrt(spread / len(before))
    passing = float(np.clip((1 - persistence) * moves[-1], -usual, usual))
    chance = np.sqrt(1 / (clicks + 0.5) + 1 / (rows - clicks + 0.5))
    notable = bool((np.abs(levels - past[-1]) > np.maximum(_NOTABLE, _CHANCE_ERRORS * chance)).any())
    return Drift(tuple((clicks / rows).tolist()), persistence, passing, notable)
