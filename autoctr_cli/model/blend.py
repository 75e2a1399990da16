"""Choose the members of a model's ensemble, which is called its *blend*, on held-out rows.

All the labels share the members, and each label has its own weights, which `stacking` fits. The choice is a
backward elimination: it starts from every member on offer, and drops one at a time until each of the others
is worth keeping and together they meet the limits. Blends are compared by stacking's *objective*, which is
the summed logloss plus the ridge penalty, in nats.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.metrics import overall_loss
from autoctr_cli.model.stacking import Stack, Target, stack

_Losses = Sequence[Mapping[str, float]]  # for each label, the summed loss of each member that predicts it

_MAX_OTHERS_PER_LABEL = 4  # trees and linear models; a blend may hold this many times the number of labels
_MIN_SHARE = 0.02  # of a label's weight; a member that has less in every label is not worth scoring
_TINY = 1e-9  # avoids dividing by 0 for a member whose removal frees nothing

# The next four are in nats of the summed loss.
_RIDGE = 40.0  # the strength of the prior that spreads the weight over members that predict alike
_MIN_MEMBER_GAIN = 0.25  # by which a member must lower the objective in order to stay
_MIN_BLEND_GAIN = 1.0  # by which a new blend must lower the objective in order to replace the incumbent
_MAX_LOSS_RISE = 3.0  # that it may cost all the same; more is a likelihood ratio above 20, and hardly chance


class Offer(NamedTuple):
    """What the blender needs to know about a fitted member. `Blender` has an example."""

    logits: Mapping[int, np.ndarray]  # its held-out logits [rows] by label position; a network has all labels
    cost: Cost
    is_network: bool


@dataclass(frozen=True)
class Blend:
    """The members that `Blender` has chosen, with their weights. `Blender` has an example.

    Attributes:
        weights: Each member's mean weight over the labels, by name. The members are in descending order of
            their weight in the main label. One network is listed even if it has no weight.
        logloss: The held-out logloss, as `overall_loss` combines it over the labels.
        objective: The labels' stacking objectives in nats, summed under the labels' relative importance.
        stacks: The fitted weights of each label.
    """

    weights: dict[str, float]
    logloss: float
    objective: float
    stacks: list[Stack]

    @property
    def label_weights(self) -> list[list[float]]:
        """The weights as [members, labels], with the members in the order of `weights`."""
        return [[label_stack.weights.get(name, 0.0) for label_stack in self.stacks] for name in self.weights]


class Blender:
    """Chooses which of the offered members to blend. A blend has at least one network, if any is allowed.

    Args:
        targets: The held-out rows of each label.
        size: The most networks that a blend may have. With 1, that network is also the only member.
        limits: The most that all the members together may cost.

    Two networks that each see half of the signal are both kept, and one that sees only noise is not:

    >>> rng = np.random.default_rng(0)
    >>> first, second, noise = rng.normal(size=(3, 2000))
    >>> labels = (rng.logistic(size=2000) < first + second).astype(np.uint8)
    >>> logits = {"first": first, "second": second, "noise": noise}
    >>> offers = {name: Offer({0: logits[name]}, Cost(macs=100), is_network=True) for name in logits}
    >>> blend = Blender([Target(labels, np.ones(2000))], size=2, limits=Limits()).best(offers)
    >>> sorted(blend.weights)
    ['first', 'second']
    """

    def __init__(self, targets: Sequence[Target], size: int, limits: Limits) -> None:
        self._targets = targets
        self._limits = limits
        self._max_networks = size
        self._max_others = _MAX_OTHERS_PER_LABEL * len(targets) if size > 1 else 0
        importances = [target.weight for target in targets]
        self._label_importances = np.array(importances) / max(importances)

    def best(self, offers: Mapping[str, Offer], incumbent: Collection[str] = ()) -> Blend | None:
        """Return the best blend, or None if no member within the limits predicts all the labels.

        Its logloss is never above that of the best single member of each label, if those fit the limits.

        Args:
            offers: The members to choose from, by name.
            incumbent: The members of the previous blend. They stay unless others do better by more than
                chance, so that blending again after every trial does not overfit the held-out rows.
        """
        allowed = {name: offer for name, offer in offers.items() if self._allows([offer])}
        if not any(len(offer.logits) == len(self._targets) for offer in allowed.values()):
            return None
        losses = [
            {
                name: target.loss(offer.logits[label])
                for name, offer in allowed.items()
                if label in offer.logits
            }
            for label, target in enumerate(self._targets)
        ]
        ranked = _best_first(allowed, losses)
        single = self._fit(ranked, _networks(ranked, ranked)[:1] or list(ranked)[:1], ridge=0.0)
        if self._max_networks == 1:
            return single
        chosen = self._fit(ranked, self._eliminate(ranked), _RIDGE)
        chosen = self._unless_incumbent_holds(ranked, chosen, incumbent)
        return self._no_worse_than_leaders(ranked, chosen, losses, single)

    def cheapened(self, offers: Mapping[str, Offer], blend: Blend, most: float) -> Blend:
        """Return the blend with fewer or cheaper networks, as far as its logloss stays at or below `most`.

        First, networks are dropped one by one. Then the remaining ones are replaced by the cheapest single
        network that is good enough, if there is any. The trees and linear models stay.
        """
        blend = self._with_fewer_networks(offers, blend, most)
        networks = _networks(offers, blend.weights)
        others = [name for name in blend.weights if name not in networks]
        current_macs = sum(offers[name].cost.macs for name in networks)
        cheapest_first = sorted((offers[name].cost.macs, name) for name in _networks(offers, offers))
        for macs, network in cheapest_first:
            names = [network, *others]
            if macs < current_macs and self._allows([offers[name] for name in names]):
                cheaper = self._fit(offers, names, _RIDGE)
                if cheaper.logloss <= most:
                    return cheaper
        return blend

    def _with_fewer_networks(self, offers: Mapping[str, Offer], blend: Blend, max_logloss: float) -> Blend:
        """Keep dropping the network that gains least per multiply-add, while the logloss allows it."""
        while True:
            networks = _networks(offers, blend.weights)
            if len(networks) <= 1:
                return blend
            names = list(blend.weights)
            gains = self._gains(blend.stacks, names, networks)
            gains_per_mac = {name: gain / offers[name].cost.macs for name, gain in gains.items()}
            names.remove(min(networks, key=gains_per_mac.__getitem__))
            lighter = self._fit(offers, names, _RIDGE)
            if lighter.logloss > max_logloss:
                return blend
            blend = lighter

    def _eliminate(self, offers: Mapping[str, Offer]) -> list[str]:
        """Return the members that remain after backward elimination. The `offers` have the best first.

        A member that gains too little goes first. Once all are worth keeping but break a limit, the one goes
        that gains least for what its removal frees. The rows are read only for the fit of all the members,
        and every smaller set is estimated from that fit.
        """
        kept = list(offers)
        stacks = self._fit(offers, kept, _RIDGE).stacks
        while len(kept) > 1:
            networks = _networks(offers, kept)
            removable = [name for name in kept if [name] != networks]  # the last network has to stay
            gains = dict.fromkeys(removable, 0.0)
            gains |= self._gains(stacks, kept, _with_enough_weight(stacks, kept, removable))
            if min(gains.values()) >= _MIN_MEMBER_GAIN:
                members = [offers[name] for name in kept]
                if self._allows(members):
                    break
                gains = {
                    name: gain / max(self._frees(offers[name], members), _TINY)
                    for name, gain in gains.items()
                }
            kept.remove(min(reversed(removable), key=gains.__getitem__))  # of equals, the worst alone goes
        return kept

    def _unless_incumbent_holds(
        self, offers: Mapping[str, Offer], challenger: Blend, incumbent: Collection[str]
    ) -> Blend:
        """Return the blend of the incumbent members if it is still allowed and not clearly beaten.

        A lower objective is not enough if the loss itself is clearly higher. On few rows, the ridge prefers a
        member with large logits to a better one with small logits, which needs a larger weight.
        """
        names = [name for name in offers if name in incumbent]
        lacks_a_network = _networks(offers, offers) and not _networks(offers, names)
        if not names or lacks_a_network or not self._allows([offers[name] for name in names]):
            return challenger
        previous = self._fit(offers, names, _RIDGE)
        has_lower_objective = challenger.objective < previous.objective - _MIN_BLEND_GAIN
        loss_rise = self._summed_loss(challenger) - self._summed_loss(previous)
        return challenger if has_lower_objective and loss_rise <= _MAX_LOSS_RISE else previous

    def _summed_loss(self, blend: Blend) -> float:
        """Return a blend's loss in nats, summed over the rows and, by their importance, over the labels."""
        pairs = zip(blend.stacks, self._targets, strict=True)
        losses = [label_stack.logloss * target.row_weights.sum() for label_stack, target in pairs]
        return self._label_importances @ losses

    def _no_worse_than_leaders(
        self, offers: Mapping[str, Offer], chosen: Blend, losses: _Losses, single: Blend
    ) -> Blend:
        """Return `chosen`, unless the ridge or the incumbent has left it behind the best single members.

        The leaders are the best member of each label and the best network, or `single` if those break a
        limit. A blend that is behind them is fitted again without the ridge, and gives way to theirs if that
        is better.
        """
        best_by_label = [min(label_losses, key=label_losses.__getitem__) for label_losses in losses]
        names = list(dict.fromkeys([*best_by_label, *_networks(offers, offers)[:1]]))
        leaders = single
        if self._allows([offers[name] for name in names]):
            leaders = self._fit(offers, names, ridge=0.0)
        best_loglosses = [
            min(label_losses[name] for name in leaders.weights if name in label_losses)
            / target.row_weights.sum()
            for label_losses, target in zip(losses, self._targets, strict=True)
        ]
        if chosen.logloss > overall_loss(best_loglosses, self._label_importances.tolist()):
            unpenalised = self._fit(offers, list(chosen.weights), ridge=0.0)
            return min(unpenalised, leaders, key=lambda blend: blend.logloss)
        return chosen

    def _gains(
        self, stacks: Sequence[Stack], names: Sequence[str], tested: Sequence[str]
    ) -> dict[str, float]:
        """Estimate how much the objective of the blend of `names` rises without each `tested` member."""

        def objective(members: Sequence[str]) -> float:
            return self._label_importances @ [
                label_stack.estimate_subset(members)[1] for label_stack in stacks
            ]

        with_all = objective(names)
        return {name: objective([other for other in names if other != name]) - with_all for name in tested}

    def _allows(self, members: Sequence[Offer]) -> bool:
        """Tell whether these members together meet the limits on their number and on their cost."""
        network_count = sum(member.is_network for member in members)
        if network_count > self._max_networks or len(members) - network_count > self._max_others:
            return False
        return self._limits.allow(sum((member.cost for member in members), Cost()))

    def _frees(self, member: Offer, members: Sequence[Offer]) -> float:
        """Return how much removing a member helps: its summed shares in the limits that `members` break."""
        total = sum((other.cost for other in members), Cost())
        freed = 0.0
        if self._limits.macs and total.macs > self._limits.macs:
            freed += member.cost.macs / total.macs
        if self._limits.params and total.params > self._limits.params:
            freed += member.cost.params / total.params
        same_kind = sum(other.is_network == member.is_network for other in members)
        if same_kind > (self._max_networks if member.is_network else self._max_others):
            freed += 1 / same_kind
        return freed

    def _fit(self, offers: Mapping[str, Offer], names: Sequence[str], ridge: float) -> Blend:
        """Stack the named members for each label. Those without weight are dropped, except one network."""
        stacks = []
        for label, target in enumerate(self._targets):
            logits = {name: offers[name].logits[label] for name in names if label in offers[name].logits}
            stacks.append(stack(target, logits, ridge))
        mean_weights = {
            name: sum(label_stack.weights.get(name, 0.0) for label_stack in stacks) / len(stacks)
            for name in names
        }
        ranked = sorted(names, key=lambda name: (-stacks[0].weights.get(name, 0.0), -mean_weights[name]))
        main_network = max(_networks(offers, ranked), key=mean_weights.__getitem__, default=None)
        importances = self._label_importances
        return Blend(
            weights={
                name: mean_weights[name] for name in ranked if mean_weights[name] or name == main_network
            },
            logloss=overall_loss([label_stack.logloss for label_stack in stacks], importances.tolist()),
            objective=importances @ [label_stack.objective for label_stack in stacks],
            stacks=stacks,
        )


def _networks(offers: Mapping[str, Offer], names: Iterable[str]) -> list[str]:
    """Return those of the `names` that are networks, in the same order."""
    return [name for name in names if offers[name].is_network]


def _best_first(offers: Mapping[str, Offer], losses: _Losses) -> dict[str, Offer]:
    """Sort the offers by their loss as a multiple of the best one, averaged over the labels that each has."""

    def relative_loss(name: str) -> float:
        predicted = (label_losses for label_losses in losses if name in label_losses)
        return float(
            np.mean([label_losses[name] / (min(label_losses.values()) or 1) for label_losses in predicted])
        )

    return {name: offers[name] for name in sorted(offers, key=relative_loss)}


def _with_enough_weight(stacks: Sequence[Stack], names: Sequence[str], tested: Sequence[str]) -> list[str]:
    """Return the `tested` members that get at least `_MIN_SHARE` of some label in a blend of `names`."""
    weighty: set[str] = set()
    for label_stack in stacks:
        weights, _ = label_stack.estimate_subset(names)
        threshold = _MIN_SHARE * sum(weights.values())
        weighty.update(name for name, weight in weights.items() if weight >= threshold)
    return [name for name in tested if name in weighty]
