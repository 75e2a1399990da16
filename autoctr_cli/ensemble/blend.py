"""Choose a model's members and their weights on held-out rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.metrics import row_losses

_MAX_OTHERS = 4  # members that are no networks
# In nats of the summed loss: a prior on the weights, which shares them out among alike members, what a
# member must be worth to stay, and what a blend must gain to replace another.
_RIDGE, _WORTH, _EVIDENCE = 40.0, 0.25, 1.0
_LEAST_WEIGHT = 0.02  # for less, a member is not worth scoring
_NEWTON_STEPS = 12


class Offer(NamedTuple):
    """A fitted member, as far as blending is concerned."""

    logits: np.ndarray
    cost: Cost
    is_network: bool


@dataclass(frozen=True)
class Blend:
    """A weighted sum of logits."""

    weights: dict[str, float]  # by member, falling; they add up to 1
    logloss: float
    logits: np.ndarray


class Blender:
    """Blends of at least one and at most `size` networks, whose members together meet `limits`.

    With a size of 1, that network is the only member.
    """

    def __init__(self, labels: np.ndarray, row_weights: np.ndarray, size: int, limits: Limits) -> None:
        self._labels, self._rows, self._size, self._limits = labels, row_weights, size, limits

    def best(self, offers: Mapping[str, Offer], incumbent: Collection[str] = ()) -> Blend | None:
        """An `incumbent` stays unless others do better beyond chance, so that many tries do no harm.

        It is never behind the best member that could stand alone. None if no offer is allowed.
        """
        usable = {name: each for name, each in offers.items() if self._allows([each])}
        losses = {name: self._rows @ row_losses(self._labels, each.logits) for name, each in usable.items()}
        offers = {name: usable[name] for name in sorted(usable, key=losses.__getitem__)}
        networks = [name for name, each in offers.items() if each.is_network]
        if not offers:
            return None
        alone = self._fit(offers, networks[:1] or [*offers][:1], 0.0)
        if self._size == 1:
            return alone.blend
        chosen = self._fit(offers, self._thinned(offers), _RIDGE)
        kept = [name for name in offers if name in incumbent]
        if kept and self._allows([offers[n] for n in kept]) and bool({*kept} & {*networks}) == bool(networks):
            before = self._fit(offers, kept, _RIDGE)
            chosen = chosen if chosen.objective < before.objective - _EVIDENCE else before
        # The best member joins if the prior or the incumbent has left the blend behind it.
        first = list(dict.fromkeys([next(iter(offers)), *networks[:1]]))
        floor = self._fit(offers, first, 0.0) if self._allows([offers[name] for name in first]) else alone
        if chosen.blend.logloss * self._rows.sum() > min(losses[name] for name in floor.blend.weights):
            return min(self._fit(offers, [*chosen.blend.weights], 0.0).blend, floor.blend, key=_logloss)
        return chosen.blend

    def _allows(self, members: Sequence[Offer]) -> bool:
        networks = sum(each.is_network for each in members)
        counts = networks <= self._size and len(members) - networks <= _MAX_OTHERS * (self._size > 1)
        return counts and self._limits.allow(sum((each.cost for each in members), Cost()))

    def _thinned(self, offers: Mapping[str, Offer]) -> list[str]:
        """From all of them, leave out one at a time the member that is missed least for what it frees."""
        names, whole = list(offers), self._fit(offers, list(offers), _RIDGE)
        members, kept = list(offers.values()), list(range(len(names)))
        while len(kept) > 1:
            (weights, value), networks = (
                _solve(whole.quadratic, kept),
                [n for n in kept if members[n].is_network],
            )
            able, slight = (
                [n for n in kept if [n] != networks],
                dict(zip(kept, weights < _LEAST_WEIGHT * weights.sum(), strict=True)),
            )
            missed = {
                n: 0.0 if slight[n] else _solve(whole.quadratic, [k for k in kept if k != n])[1] - value
                for n in able
            }
            if min(missed.values()) >= _WORTH:
                if self._allows([members[n] for n in kept]):
                    break
                frees = {n: self._frees(members[n], [members[k] for k in kept]) for n in able}
                missed = {n: each / max(frees[n], 1e-9) for n, each in missed.items()}
            kept.remove(min(reversed(able), key=missed.__getitem__))
        return [names[n] for n in kept]

    def _frees(self, member: Offer, members: Sequence[Offer]) -> float:
        """Its share of each bound that they break."""
        total, alike = (
            sum((m.cost for m in members), Cost()),
            sum(m.is_network == member.is_network for m in members),
        )
        shares = [
            getattr(member.cost, name) / getattr(total, name)
            for name in ("macs", "params")
            if getattr(total, name) > (getattr(self._limits, name) or np.inf)
        ]
        return sum(shares) + (alike > (self._size if member.is_network else _MAX_OTHERS)) / alike

    def _fit(self, offers: Mapping[str, Offer], names: Sequence[str], ridge: float) -> "_Fitted":
        """Logistic regression with weights of at least zero, by damped Newton steps from the first member."""
        x, labels, rows = (
            np.array([offers[name].logits for name in names], np.float64),
            self._labels,
            self._rows,
        )
        ridge = max(ridge, 1e-6)

        def objective(point: np.ndarray) -> float:
            return rows @ row_losses(labels, point[:-1] @ x + point[-1]) + ridge / 2 * point[:-1] @ point[:-1]

        point = np.eye(len(names) + 1)[0]
        value = objective(point)
        for _ in range(_NEWTON_STEPS):
            predicted = expit(logits := point[:-1] @ x + point[-1])
            curvature = rows * (predicted * (1 - predicted) + 1e-9)
            pull = curvature * logits + rows * (labels - predicted)
            centred = x - (means := x @ curvature / curvature.sum())[:, None]
            gram = (centred * curvature) @ centred.T
            quadratic = gram + np.diag(ridge + 1e-9 * gram.diagonal()), centred @ pull
            weights = _solve(quadratic, list(range(len(names))))[0]
            step = np.append(weights, pull.sum() / curvature.sum() - weights @ means) - point
            tries = ((objective(point + step / 2**n), point + step / 2**n) for n in range(8))
            lower, point = next((each for each in tries if each[0] <= value), (value, point))
            value, gain = lower, value - lower
            if gain < 0.01:
                break
        logits, weights = (
            point[:-1] @ x + point[-1],
            point[:-1] if point[:-1].any() else np.eye(len(names))[0],
        )
        shares = {names[n]: float(weights[n] / weights.sum()) for n in np.argsort(-weights, kind="stable")}
        network = next((name for name in shares if offers[name].is_network), None)
        shares = {name: share for name, share in shares.items() if share or name == network}
        loss = float(np.average(row_losses(labels, logits), weights=rows))
        return _Fitted(Blend(shares, loss, logits), value, quadratic)


_Quadratic = tuple[np.ndarray, np.ndarray]  # H and g of w H w / 2 - g w


class _Fitted(NamedTuple):
    """A blend, its penalised loss in nats, and that loss's shape around its weights."""

    blend: Blend
    objective: float
    quadratic: _Quadratic


def _solve(quadratic: _Quadratic, kept: list[int]) -> tuple[np.ndarray, float]:
    """The best weights of at least zero for some of the members, and their value."""
    gram, pull = quadratic[0][np.ix_(kept, kept)], quadratic[1][kept]
    upper = cholesky(gram)
    weights = nnls(upper, solve_triangular(upper, pull, "T"), maxiter=100 * len(kept))[0]
    return weights, float(weights @ gram @ weights / 2 - pull @ weights)


def _logloss(blend: Blend) -> float:
    return blend.logloss
