"""Choose a model's members on held-out rows. The labels share the members, and each has its own weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.metrics import overall_loss
from autoctr_cli.model.stacking import Stack, Target, stack

_MAX_OTHERS = 4  # members that are no networks, for each label
# In nats of the summed loss: a prior on the weights, which shares them out among alike members, what a
# member must be worth to stay, and what a blend must gain to replace another.
_RIDGE, _WORTH, _EVIDENCE = 40.0, 0.25, 1.0
_LEAST_WEIGHT = 0.02  # for less, a member is not worth scoring


class Offer(NamedTuple):
    """A fitted member, as far as blending is concerned."""

    logits: Mapping[int, np.ndarray]  # by label. A network has them all
    cost: Cost
    is_network: bool


@dataclass(frozen=True)
class Blend:
    """A model's members."""

    weights: dict[str, float]  # by member, as the mean over the labels, in the falling order of the main one
    logloss: float  # overall
    objective: float  # the penalised loss in nats
    stacks: list[Stack]  # of each label

    @property
    def label_weights(self) -> list[list[float]]:
        """For each member, its weight in each label."""
        return [[each.weights.get(name, 0.0) for each in self.stacks] for name in self.weights]


class Blender:
    """Blends of at least one and at most `size` networks, whose members together meet `limits`.

    With a size of 1, that network is the only member.
    """

    def __init__(self, targets: Sequence[Target], size: int, limits: Limits) -> None:
        self._targets, self._size, self._limits = targets, size, limits
        self._shares = np.array([each.weight for each in targets]) / max(each.weight for each in targets)
        self._most_others = _MAX_OTHERS * len(targets) * (size > 1)

    def best(self, offers: Mapping[str, Offer], incumbent: Collection[str] = ()) -> Blend | None:
        """An `incumbent` stays unless others do better beyond chance, so that many tries do no harm.

        It is never behind the best members that could stand alone. None if no allowed offer has every label.
        """
        usable = {name: each for name, each in offers.items() if self._allows([each])}
        if not any(len(each.logits) == len(self._targets) for each in usable.values()):
            return None
        losses = [
            {name: target.loss(each.logits[label]) for name, each in usable.items() if label in each.logits}
            for label, target in enumerate(self._targets)
        ]
        behind = {n: np.mean([x[n] / (min(x.values()) or 1) for x in losses if n in x]) for n in usable}
        offers = {name: usable[name] for name in sorted(usable, key=behind.__getitem__)}
        networks = [name for name, each in offers.items() if each.is_network]
        alone = self._fit(offers, networks[:1] or [*offers][:1], 0.0)
        if self._size == 1:
            return alone
        chosen = self._fit(offers, self._thinned(offers), _RIDGE)
        kept = [name for name in offers if name in incumbent]
        if kept and self._allows([offers[n] for n in kept]) and bool({*kept} & {*networks}) == bool(networks):
            before = self._fit(offers, kept, _RIDGE)
            chosen = chosen if chosen.objective < before.objective - _EVIDENCE else before
        # The best members join if the prior or the incumbent has left the blend behind them.
        first = list(dict.fromkeys([*(min(each, key=each.__getitem__) for each in losses), *networks[:1]]))
        floor = self._fit(offers, first, 0.0) if self._allows([offers[name] for name in first]) else alone
        bars = [
            min(own[name] for name in floor.weights if name in own) / target.row_weights.sum()
            for own, target in zip(losses, self._targets, strict=True)
        ]
        if chosen.logloss > overall_loss(bars, self._shares.tolist()):
            return min(self._fit(offers, [*chosen.weights], 0.0), floor, key=lambda blend: blend.logloss)
        return chosen

    def cheapened(self, offers: Mapping[str, Offer], blend: Blend, most: float) -> Blend:
        """With fewer networks or a cheaper one, as long as its logloss is at `most` that."""
        while len(networks := [name for name in blend.weights if offers[name].is_network]) > 1:
            kept, stacks = list(blend.weights), blend.stacks
            rests = {name: [each for each in kept if each != name] for name in networks}
            now = self._value(stacks, kept)
            missed = {name: self._value(stacks, rests[name]) - now for name in networks}
            spare = min(networks, key=lambda name: missed[name] / offers[name].cost.macs)
            if (lighter := self._fit(offers, rests[spare], _RIDGE)).logloss > most:
                break
            blend = lighter
        others = [name for name in blend.weights if name not in networks]
        macs = {name: each.cost.macs for name, each in offers.items() if each.is_network}
        cheaper = sorted((own, name) for name, own in macs.items() if own < sum(macs[n] for n in networks))
        allowed = (name for _, name in cheaper if self._allows([offers[n] for n in (name, *others)]))
        blends = (self._fit(offers, [name, *others], _RIDGE) for name in allowed)
        return next((each for each in blends if each.logloss <= most), blend)

    def _value(self, stacks: Sequence[Stack], names: Sequence[str]) -> float:
        """About the objective of these members alone, up to a constant."""
        return self._shares @ [each.among(names)[1] for each in stacks]

    def _allows(self, members: Sequence[Offer]) -> bool:
        networks = sum(each.is_network for each in members)
        counts = networks <= self._size and len(members) - networks <= self._most_others
        return counts and self._limits.allow(sum((each.cost for each in members), Cost()))

    def _thinned(self, offers: Mapping[str, Offer]) -> list[str]:
        """From all of them, leave out one at a time the member that is missed least for what it frees."""
        kept, whole = list(offers), self._fit(offers, list(offers), _RIDGE).stacks
        while len(kept) > 1:
            networks, members = [n for n in kept if offers[n].is_network], [offers[name] for name in kept]
            able, now, weights = (
                [n for n in kept if [n] != networks],
                self._value(whole, kept),
                [x.among(kept)[0] for x in whole],
            )
            slight = {n: all(x[n] < _LEAST_WEIGHT * sum(x.values()) for x in weights if n in x) for n in able}
            missed = {
                n: 0.0 if slight[n] else self._value(whole, [k for k in kept if k != n]) - now for n in able
            }
            if min(missed.values()) >= _WORTH:
                if self._allows(members):
                    break
                missed = {n: each / max(self._frees(offers[n], members), 1e-9) for n, each in missed.items()}
            kept.remove(min(reversed(able), key=missed.__getitem__))
        return kept

    def _frees(self, member: Offer, members: Sequence[Offer]) -> float:
        """Its share of each bound that they break."""
        total = sum((m.cost for m in members), Cost())
        alike = sum(m.is_network == member.is_network for m in members)
        shares = [
            getattr(member.cost, name) / getattr(total, name)
            for name in ("macs", "params")
            if getattr(total, name) > (getattr(self._limits, name) or np.inf)
        ]
        return sum(shares) + (alike > (self._size if member.is_network else self._most_others)) / alike

    def _fit(self, offers: Mapping[str, Offer], names: Sequence[str], ridge: float) -> Blend:
        stacks = [
            stack(target, {n: offers[n].logits[label] for n in names if label in offers[n].logits}, ridge)
            for label, target in enumerate(self._targets)
        ]
        means = {name: sum(each.weights.get(name, 0.0) for each in stacks) / len(stacks) for name in names}
        ranked = sorted(names, key=lambda name: (-stacks[0].weights.get(name, 0.0), -means[name]))
        network = max(
            (name for name in ranked if offers[name].is_network), key=means.__getitem__, default=None
        )
        weights = {name: means[name] for name in ranked if means[name] or name == network}
        loss = overall_loss([each.logloss for each in stacks], self._shares.tolist())
        return Blend(weights, loss, self._shares @ [each.objective for each in stacks], stacks)
