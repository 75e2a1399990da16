"""A key's smoothed click rate. Every family and learner that uses one computes it here."""

from typing import Any

import numpy as np


def prior_counts(click_rate: Any) -> tuple[Any, Any]:
    """Return the clicks and the non-clicks that are added to each value's own, for one rate or an array.

    They have the overall click rate, and hold one row of the rarer class.

    >>> [float(count) for count in prior_counts(0.2)]
    [1.0, 4.0]
    """
    rows = 1 / np.minimum(click_rate, 1 - click_rate)
    return click_rate * rows, (1 - click_rate) * rows


def smoothed_odds(rows: Any, clicks: Any, prior_clicks: Any, prior_misses: Any) -> Any:
    """Return (clicks + prior clicks) / (non-clicks + prior non-clicks), with no fewer than 0 non-clicks.

    It is plain arithmetic, so it serves NumPy arrays, tensors in an exported graph and compiled loops alike.

    >>> smoothed_odds(10, 3, 1.0, 4.0) == 4 / 11
    True
    """
    misses = rows - clicks
    return (clicks + prior_clicks) / (misses * (misses > 0) + prior_misses)
