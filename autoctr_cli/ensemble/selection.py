"""Choose the members of an ensemble on validation rows."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.metrics import Weights, row_losses
from autoctr_cli.ensemble.calibration import calibrate

_MAX_ROWS = 200_000


def choose_members(
    labels: np.ndarray,
    logits: Sequence[np.ndarray],
    costs: Sequence[Cost],
    size: int,
    limits: Limits,
    weights: Weights = None,
) -> list[int]:
    """Add the member that helps the mean logit most, up to `size` and while the total meets `limits`.

    Of the ensembles on that path, the largest wins among those within one standard error of the
    best: on few validation rows, a small ensemble that scores better is mostly lucky.
    """
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    rows = rows[:: max(1, len(rows) // _MAX_ROWS)]
    labels, logits = labels[rows], [each[rows] for each in logits]
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    chosen: list[int] = []
    path: list[np.ndarray] = []  # each ensemble's loss on each row
    total, cost = np.zeros(len(labels)), Cost()
    while len(chosen) < size:
        allowed = [i for i in range(len(logits)) if i not in chosen and limits.allow(cost + costs[i])]
        if not allowed:
            break
        means = {i: (total + logits[i]) / (len(chosen) + 1) for i in allowed}
        losses = {i: _calibrated_losses(labels, mean, weights) for i, mean in means.items()}
        best = min(allowed, key=lambda i: losses[i].mean())
        chosen.append(best)
        path.append(losses[best])
        total, cost = total + logits[best], cost + costs[best]
    lowest = min(path, key=np.mean)
    gaps = (each - lowest for each in path)
    return chosen[: max(n for n, gap in enumerate(gaps, 1) if gap.mean() <= gap.std() / len(gap) ** 0.5)]


def _calibrated_losses(labels: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights * row_losses(labels, calibrate(labels, logits, weights).apply(logits))
