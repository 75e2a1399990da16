"""Fit the weights of some members for one label, by logistic regression on their held-out logits.

Let x[i] be the members' logits of row i, and c[i] that row's weight. Stacking minimises the *objective*

    sum over the rows of c[i] * logloss(label[i], w . x[i] + b)  +  ridge / 2 * |w|^2

over the weights w >= 0 and an intercept b. The ridge is a Gaussian prior, which spreads the weight over
members that predict alike. The loss is a sum and not a mean, so the prior matters less as the rows grow in
number. That assumes that the rows' weights add up to the number of independent rows, and that no member was
trained on them.

The weights are returned as shares that add up to 1. Their scale and the intercept are left to the
calibration. On few rows the ridge shrinks that scale a lot, which no model inherits. So a stack is scored
under the best scale for its shares, and the loglosses of fits with and without a ridge can be compared.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from autoctr_cli.core.metrics import row_losses

_MAX_NEWTON_STEPS = 12
_MAX_STEP_TRIES = 8  # a step that raises the objective is halved and tried again
_CONVERGED_GAIN = 0.01  # in nats of the summed loss; a step that gains less is the last
_SOLVER_STEPS_PER_MEMBER = 100  # SciPy's default of 3 is too tight for members that predict nearly alike
# The next two keep the Hessian positive definite, even if two members are equal or a prediction is 0 or 1.
_MIN_RIDGE = 1e-6
_JITTER = 1e-9


class Target(NamedTuple):
    """The held-out rows on which one label's weights are fitted.

    >>> target = Target(labels=np.array([0, 1]), row_weights=np.ones(2))
    >>> round(float(target.loss(np.zeros(2))), 3)  # 2 * ln 2
    1.386
    """

    labels: np.ndarray  # [rows] of 0 and 1
    row_weights: np.ndarray  # [rows], which add up to the number of independent rows
    weight: float = 1.0  # the importance of this label among the model's labels

    def loss(self, logits: np.ndarray) -> float:
        """Return the weighted sum, not the mean, of the rows' logloss in nats."""
        return self.row_weights @ row_losses(self.labels, logits)


class _Quadratic(NamedTuple):
    """The approximation `w . hessian . w / 2 - linear . w` of the objective, up to a constant.

    The intercept does not appear, because it is taken to be the best one for each `w`.
    """

    hessian: np.ndarray  # [members, members]
    linear: np.ndarray  # [members]

    def minimise(self, members: list[int]) -> tuple[np.ndarray, float]:
        """Return the best non-negative weights if only these members have any, and the value there."""
        hessian = self.hessian[np.ix_(members, members)]
        linear = self.linear[members]
        # With hessian = U'U, the value is |U w - inv(U') linear|^2 / 2 plus a constant: least squares.
        upper = cholesky(hessian)
        max_steps = _SOLVER_STEPS_PER_MEMBER * len(members)
        weights = nnls(upper, solve_triangular(upper, linear, "T"), maxiter=max_steps)[0]
        return weights, float(weights @ hessian @ weights / 2 - linear @ weights)


@dataclass(frozen=True)
class Stack:
    """The weights that `stack` has fitted for one label, and how well they do.

    Attributes:
        weights: The share of every member that was offered, in that order. The shares add up to 1.
        logloss: The mean logloss of `logits`.
        logits: The stacked logits [rows] of the held-out rows, with their best scale and intercept.
        objective: The summed loss plus the ridge penalty, in nats.
        quadratic: The shape of the objective near its minimum, from which `estimate_subset` estimates.

    >>> target = Target(labels=np.array([0, 1, 0, 1]), row_weights=np.ones(4))
    >>> right = np.array([-1.0, 1.0, -1.0, 1.0])
    >>> stack(target, {"right": right, "wrong": -right}, ridge=1.0).weights
    {'right': 1.0, 'wrong': 0.0}
    """

    weights: dict[str, float]
    logloss: float
    logits: np.ndarray
    objective: float
    quadratic: _Quadratic

    def estimate_subset(self, names: Sequence[str]) -> tuple[dict[str, float], float]:
        """Estimate the weights and the objective if only the named members were stacked.

        This makes no pass over the rows. The weights are not scaled to add up to 1, and the objective is off
        by a constant, so only differences between two estimates mean anything.
        """
        positions = {name: position for position, name in enumerate(self.weights) if name in names}
        weights, objective = self.quadratic.minimise(list(positions.values()))
        return dict(zip(positions, weights.tolist(), strict=True)), objective


def stack(target: Target, offered: Mapping[str, np.ndarray], ridge: float) -> Stack:
    """Fit non-negative weights for the members by damped Newton steps.

    Args:
        target: The held-out rows.
        offered: Each member's logits [rows] by name. The search starts with all the weight on the first,
            which also gets all of it if no member is of any use.
        ridge: The strength of the penalty on the weights, in nats.
    """
    member_logits = np.array(list(offered.values()), np.float64)  # [members, rows]
    point, objective, quadratic = _minimise(target, member_logits, max(ridge, _MIN_RIDGE))
    logits = _stacked_logits(point, member_logits)
    if ridge:
        logits = _rescaled(target, logits)
    weights = point[:-1] if point[:-1].any() else np.eye(len(offered))[0]
    shares = dict(zip(offered, (weights / weights.sum()).tolist(), strict=True))
    mean_loss = float(np.average(row_losses(target.labels, logits), weights=target.row_weights))
    return Stack(shares, mean_loss, logits, objective, quadratic)


def _minimise(
    target: Target, member_logits: np.ndarray, ridge: float
) -> tuple[np.ndarray, float, _Quadratic]:
    """Return the best point, its objective, and the approximation there.

    A point holds the weights of `member_logits` [members, rows], and then the intercept.
    """

    def objective_at(point: np.ndarray) -> float:
        return target.loss(_stacked_logits(point, member_logits)) + ridge / 2 * point[:-1] @ point[:-1]

    point = np.eye(len(member_logits) + 1)[0]
    objective = objective_at(point)
    for _ in range(_MAX_NEWTON_STEPS):
        step, quadratic = _newton_step(target, member_logits, point, ridge)
        previous_objective = objective
        point, objective = _line_search(objective_at, point, objective, step)
        if previous_objective - objective < _CONVERGED_GAIN:
            break
    return point, objective, quadratic


def _rescaled(target: Target, logits: np.ndarray) -> np.ndarray:
    """Return the logits [rows] under the scale and the intercept that suit them best, without a penalty."""
    as_one_member = logits[None]
    point, _, _ = _minimise(target, as_one_member, _MIN_RIDGE)
    return _stacked_logits(point, as_one_member)


def _stacked_logits(point: np.ndarray, member_logits: np.ndarray) -> np.ndarray:
    return point[:-1] @ member_logits + point[-1]


def _newton_step(
    target: Target, member_logits: np.ndarray, point: np.ndarray, ridge: float
) -> tuple[np.ndarray, _Quadratic]:
    """Approximate the objective around `point`. Return the step to its minimum, and the approximation.

    This is one round of iteratively reweighted least squares. Centring the members' logits takes the
    intercept out of the problem, so that all the remaining unknowns are non-negative.
    """
    logits = _stacked_logits(point, member_logits)
    predicted = expit(logits)
    curvature = target.row_weights * (predicted * (1 - predicted) + _JITTER)  # each row's second derivative
    weighted_response = curvature * logits + target.row_weights * (target.labels - predicted)
    means = member_logits @ curvature / curvature.sum()
    centred = member_logits - means[:, None]
    gram = (centred * curvature) @ centred.T
    quadratic = _Quadratic(gram + np.diag(ridge + _JITTER * gram.diagonal()), centred @ weighted_response)
    weights, _ = quadratic.minimise(list(range(len(member_logits))))
    intercept = weighted_response.sum() / curvature.sum() - weights @ means
    return np.append(weights, intercept) - point, quadratic


def _line_search(
    objective_at: Callable[[np.ndarray], float], point: np.ndarray, objective: float, step: np.ndarray
) -> tuple[np.ndarray, float]:
    """Halve the step until it does not raise the objective. Return the point reached, and its objective."""
    for halvings in range(_MAX_STEP_TRIES):
        candidate = point + step / 2**halvings
        candidate_objective = objective_at(candidate)
        if candidate_objective <= objective:
            return candidate, candidate_objective
    return point, objective
