"""Estimate the log-odds that each slot adds to one label."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from autoctr_cli.core.metrics import intercept_shift
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows

_ROUNDS = 15


@dataclass(frozen=True)
class Bias:
    """What the slots do to one label."""

    log_odds: np.ndarray  # [groups]


def estimate_bias(rows: Rows, encoder: Encoder, groups: int) -> Bias:
    """Fit a term for each group of slots beside one for each value of each column."""
    if not (len(rows) and rows.has_both_classes):
        return Bias(np.zeros(groups))
    features = rows.take()
    weights = rows.evidence()
    keys = [features.positions - 1, *features.bins.T, *features.ids.T]
    tables = [np.zeros(max(groups, int(key.max()) + 1)) for key in keys]
    logits = np.full(len(rows), np.log(rows.click_rate / (1 - rows.click_rate)))
    for _ in range(_ROUNDS):
        for key, table in zip(keys, tables, strict=True):
            expected = expit(logits)
            slope = np.bincount(key, weights * (rows.clicks - expected), len(table)) - table
            curvature = np.bincount(key, weights * expected * (1 - expected), len(table)) + 1
            step = np.clip(slope / curvature, -1, 1)
            table += step
            logits += step[key]
    relevance = logits - tables[0][keys[0]]
    return Bias(tables[0][:groups] - intercept_shift(rows.clicks, relevance, weights))
