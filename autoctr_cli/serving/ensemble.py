"""Choose the networks of an ensemble on validation rows."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.blocks.base import Cost
from autoctr_cli.serving.calibration import calibrated_logloss
from autoctr_cli.space.plan import Limits

_MAX_ROWS = 200_000
_TOLERANCE = 1.0  # in summed log-likelihood: less than this between two sizes is noise


def choose_members(
    labels: np.ndarray, logits: Sequence[np.ndarray], costs: Sequence[Cost], size: int, limits: Limits
) -> list[int]:
    """Add the network that helps the mean logit most, up to `size` and while the total meets `limits`.

    Of the ensembles on that path, the largest wins among those that validate about as well as the
    best, since averaging is more reliable than selection.
    """
    stride = max(1, len(labels) // _MAX_ROWS)
    labels, logits = labels[::stride], [each[::stride] for each in logits]
    chosen: list[int] = []
    losses: list[float] = []
    total, cost = np.zeros(len(labels)), Cost()
    while len(chosen) < size:
        allowed = [i for i in range(len(logits)) if i not in chosen and limits.allow(cost + costs[i])]
        if not allowed:
            break
        loss, best = min(
            (calibrated_logloss(labels, (total + logits[i]) / (len(chosen) + 1)), i) for i in allowed
        )
        chosen.append(best)
        losses.append(loss)
        total, cost = total + logits[best], cost + costs[best]
    return chosen[
        : max(n for n, loss in enumerate(losses, 1) if loss <= min(losses) + _TOLERANCE / len(labels))
    ]
