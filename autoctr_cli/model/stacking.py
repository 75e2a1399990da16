"""The weights of some members for one label: logistic regression on their held-out logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from autoctr_cli.core.metrics import row_losses

_NEWTON_STEPS = 12
_Quadratic = tuple[np.ndarray, np.ndarray]  # H and g of w H w / 2 - g w


class Target(NamedTuple):
    """One label's held-out rows."""

    labels: np.ndarray
    row_weights: np.ndarray
    weight: float = 1.0  # among the labels

    def loss(self, logits: np.ndarray) -> float:
        """Summed, in nats."""
        return self.row_weights @ row_losses(self.labels, logits)


@dataclass(frozen=True)
class Stack:
    """A weighted sum of logits."""

    weights: dict[str, float]  # of every member that was offered, in that order; they add up to 1
    logloss: float
    logits: np.ndarray
    objective: float  # the penalised loss in nats
    quadratic: _Quadratic  # that loss's shape around the weights

    def among(self, names: Sequence[str]) -> tuple[dict[str, float], float]:
        """About what the weights and the objective would be, up to a constant, with these members alone."""
        kept = {name: place for place, name in enumerate(self.weights) if name in names}
        weights, value = _solve(self.quadratic, [*kept.values()])
        return dict(zip(kept, weights.tolist(), strict=True)), value


def stack(target: Target, offered: Mapping[str, np.ndarray], ridge: float) -> Stack:
    """With weights of at least zero, by damped Newton steps from the first member."""
    x, (labels, rows, _), ridge = np.array([*offered.values()], np.float64), target, max(ridge, 1e-6)

    def objective(point: np.ndarray) -> float:
        return target.loss(point[:-1] @ x + point[-1]) + ridge / 2 * point[:-1] @ point[:-1]

    point = np.eye(len(x) + 1)[0]
    value = objective(point)
    for _ in range(_NEWTON_STEPS):
        predicted = expit(logits := point[:-1] @ x + point[-1])
        curvature = rows * (predicted * (1 - predicted) + 1e-9)
        pull = curvature * logits + rows * (labels - predicted)
        centred = x - (means := x @ curvature / curvature.sum())[:, None]
        gram = (centred * curvature) @ centred.T
        quadratic = gram + np.diag(ridge + 1e-9 * gram.diagonal()), centred @ pull
        weights = _solve(quadratic, list(range(len(x))))[0]
        step = np.append(weights, pull.sum() / curvature.sum() - weights @ means) - point
        tries = ((objective(point + step / 2**n), point + step / 2**n) for n in range(8))
        lower, point = next((each for each in tries if each[0] <= value), (value, point))
        value, gain = lower, value - lower
        if gain < 0.01:
            break
    logits, weights = point[:-1] @ x + point[-1], point[:-1] if point[:-1].any() else np.eye(len(x))[0]
    shares = dict(zip(offered, (weights / weights.sum()).tolist(), strict=True))
    return Stack(
        shares, float(np.average(row_losses(labels, logits), weights=rows)), logits, value, quadratic
    )


def _solve(quadratic: _Quadratic, kept: list[int]) -> tuple[np.ndarray, float]:
    """The best weights of at least zero for some of the members, and their value."""
    gram, pull = quadratic[0][np.ix_(kept, kept)], quadratic[1][kept]
    upper = cholesky(gram)
    weights = nnls(upper, solve_triangular(upper, pull, "T"), maxiter=100 * len(kept))[0]
    return weights, float(weights @ gram @ weights / 2 - pull @ weights)
