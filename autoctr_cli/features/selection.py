"""The one feature selector. It tests features of any family, without training, against held-out errors.

It first chooses the memory's keys, against the errors that the columns' own click rates leave. During a
search it runs again, against the errors of the best blend so far.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from scipy.special import chdtri, logit

from autoctr_cli.features.base import BaseFeature, whole_family
from autoctr_cli.features.layout import NumberColumn
from autoctr_cli.features.residuals import Residuals
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection_record import RejectedFamily, SelectedFeature, Selection

T = TypeVar("T")

MAX_SELECTED = 8  # features in one selection
_MAX_TESTED = 300
_MAX_TESTED_AT_FIRST = 100  # every run waits for the first selection, which scores twice as many rows
_FIRST_ROUND_SHARE = 0.75  # of the features that are tested; the rest is kept for refinements
_FALSE_SELECTION = 0.01  # the chance of selecting any feature from noise
_FALSE_ADDITION = 0.05  # the chance of adding a feature from noise, in a family that has given a real one
_HOPELESS = 0.25  # a feature that explains less than this share of what it needs is not tested again
_PRICE = 1e-4  # the share of the logloss that a feature has to gain for each unit of its serving cost
_MAX_OVERFITTED = 5
# In standard errors. Below this, a value's earlier clicks truly make its later ones less likely.
_INVERSE_ASSOCIATION = -(chdtri(1, _FALSE_SELECTION / _MAX_TESTED) ** 0.5)


def select_features(
    sample: Sample,
    logits: np.ndarray,
    families: Sequence[type[BaseFeature]],
    known: Iterable[BaseFeature] = (),
) -> Selection:
    """Select what the `families` propose, by the errors that a model's `logits` have on the scored rows.

    `logits` has a value for each row that the sample was offered, with the term of the row's position. The
    model has the `known` features already.

    Example::

        sample = Sample.of_held_out(encoder, [(train, valid)], design=None)
        selection = select_features(sample, valid_logits, [KeyCounts])
    """
    residuals = Residuals(sample.labels, sample.evidence, logits[sample.positions], sample.requests)
    overfitted = _overfitted_columns(sample, residuals)
    selector = _ForwardSelector(sample, residuals, _MAX_TESTED, known)
    selected = selector.run([family.propose(sample.schema) for family in families], MAX_SELECTED)
    successful = {type(chosen.feature) for chosen in selected}
    rejections = (selector.rejection(family) for family in families if family not in successful)
    # Any other built-in family either never proposes, or has proposed only what the model has already.
    rejected = tuple(each for each in rejections if each.tested or each.lacks or not each.is_built_in)
    return Selection(selector.tested, selected, overfitted, rejected=rejected)


def select_first_features(
    sample: Sample, families: Sequence[type[BaseFeature]], required: Sequence[BaseFeature]
) -> Selection:
    """Select features before there is a model. The `required` ones come first, and are not tested.

    The model's place is taken by the frozen click rates of all the columns, which any model would learn.
    """
    logits = logit(sample.click_rate) + sample.offsets
    residuals = Residuals(sample.labels, sample.evidence, logits, sample.requests)
    baseline = list(sample.column_rates.values())
    testable = [feature for feature in required if set(feature.reads().columns) <= set(sample.schema.ranking)]
    baseline += [feature.sample_values(sample) for feature in testable]
    if baseline:
        residuals.remove(residuals.scaled(np.column_stack(baseline)))
    proposals = [family.propose(sample.schema) for family in families]
    proposals += [feature.refinements(sample.schema) for feature in testable]
    selector = _ForwardSelector(sample, residuals, _MAX_TESTED_AT_FIRST, required)
    selected = selector.run(proposals, MAX_SELECTED - len(required))
    return Selection(selector.tested, (*(SelectedFeature(feature, 0.0) for feature in required), *selected))


def merge_selections(selections: Sequence[Selection]) -> Selection:
    """Merge the selections of a model's labels: their features in turns, and the columns that all doubt."""
    distinct: dict[object, SelectedFeature] = {}
    for selected in _in_turns(selection.found for selection in selections):
        distinct.setdefault(selected.feature.identity(), selected)
    first, *others = selections
    found = tuple(distinct.values())[:MAX_SELECTED]
    successful = {selected.feature.family() for selected in found}
    return Selection(
        tested=sum(selection.tested for selection in selections),
        found=found,
        doubted=tuple(name for name in first.doubted if all(name in other.doubted for other in others)),
        rejected=tuple(family for family in first.rejected if family.family not in successful),
    )


class _ForwardSelector:
    """Takes the feature that explains most for its cost, removes its part of the errors, and repeats."""

    def __init__(
        self, sample: Sample, residuals: Residuals, max_tested: int, known: Iterable[BaseFeature]
    ) -> None:
        self.tested = 0
        self._sample = sample
        self._residuals = residuals
        self._max_tested = max_tested
        self._proven: set[type[BaseFeature]] = set()  # the classes of the features that have been selected
        self._seen = {feature.identity() for feature in known}
        self._hopeful: dict[BaseFeature, np.ndarray] = {}  # the unexplained part of the numbers of each
        self._scores: dict[BaseFeature, float] = {}  # the latest chi-square of each tested feature
        self._evidence: dict[BaseFeature, float] = {}  # the same, as a share of what the feature needs

    def run(self, proposals: Iterable[Iterable[BaseFeature]], most: int) -> tuple[SelectedFeature, ...]:
        """Select up to `most` features. The lists of `proposals` take turns, so that each gets its share."""
        self._test(_in_turns(proposals), until=int(_FIRST_ROUND_SHARE * self._max_tested))
        selected: list[SelectedFeature] = []
        while len(selected) < most:
            clear = [feature for feature in self._hopeful if self._evidence[feature] >= 1]
            best = max(clear, key=self._net_gain, default=None)
            if best is None or self._net_gain(best) <= 0:
                break
            selected.append(SelectedFeature(best, round(self._gain(best), 7)))
            self._proven.add(type(best))
            directions = self._residuals.remove(self._hopeful.pop(best))
            for feature, numbers in list(self._hopeful.items()):
                self._score(feature, self._residuals.unexplained(numbers, directions))
            self._test(best.refinements(self._sample.schema), until=self._max_tested)
        return tuple(selected)

    def rejection(self, family: type[BaseFeature]) -> RejectedFamily:
        """Return how near a family came in the finished `run`."""
        evidence = {feature: share for feature, share in self._evidence.items() if type(feature) is family}
        if not evidence:
            schema = self._sample.schema
            has_proposals = any(True for _ in family.propose(schema))
            return RejectedFamily(family.family(), lacks=() if has_proposals else tuple(family.lacks(schema)))
        best = max(evidence, key=evidence.__getitem__)
        return RejectedFamily(family.family(), len(evidence), best.describe(), round(evidence[best], 3))

    def _gain(self, feature: BaseFeature) -> float:
        """Return the logloss that a tested feature would save."""
        return self._scores[feature] / (2 * self._residuals.rows)

    def _net_gain(self, feature: BaseFeature) -> float:
        """Return a tested feature's gain, less the price of serving it."""
        return self._gain(feature) - _PRICE * feature.serving_cost * self._residuals.logloss

    def _test(self, features: Iterable[BaseFeature], until: int) -> None:
        """Score the features that are new, until that many have been tested in all."""
        for feature in features:
            if self.tested >= until:
                return
            if feature.identity() not in self._seen:
                self._seen.add(feature.identity())
                self.tested += 1
                scaled = self._residuals.scaled(feature.sample_values(self._sample))
                self._score(feature, self._residuals.unexplained(scaled))

    def _score(self, feature: BaseFeature, unexplained: np.ndarray) -> None:
        needed = float(chdtri(len(unexplained), self._significance_level(feature)))
        self._scores[feature] = self._residuals.explained(unexplained, self._is_one_sided(feature))
        self._evidence[feature] = self._scores[feature] / needed
        if self._evidence[feature] >= _HOPELESS:
            self._hopeful[feature] = unexplained
        else:
            self._hopeful.pop(feature, None)

    def _significance_level(self, feature: BaseFeature) -> float:
        """Return the chance with which a feature that is only noise may pass.

        At first that allows for as many tests as a selection may make. Once a family has given one feature,
        its others are likely to be real too, and have to stand out only among themselves.
        """
        family = whole_family(feature.family())
        if family not in (whole_family(proven.family()) for proven in self._proven):
            return _FALSE_SELECTION / _MAX_TESTED
        relatives = sum(whole_family(tested.family()) == family for tested in self._scores)
        return _FALSE_ADDITION / (relatives + 1)

    def _is_one_sided(self, feature: BaseFeature) -> bool:
        """Tell whether it gives one column's click rate, which a model can learn and overfit by itself."""
        reads = feature.reads().columns
        gives_rate = any(isinstance(column, NumberColumn) and column.is_rate for column in feature.columns())
        if len(reads) != 1 or not gives_rate:
            return False
        return self._sample.association(self._sample.column_rates[reads[0]]) > _INVERSE_ASSOCIATION


def _overfitted_columns(sample: Sample, residuals: Residuals) -> tuple[str, ...]:
    """Return the columns whose training rates the model follows too far, the worst first."""
    leanings = {
        name: residuals.leaning(residuals.scaled(rates[:, None])[0])
        for name, rates in sample.column_rates.items()
    }
    overfitted = [name for name in sorted(leanings, key=leanings.__getitem__) if leanings[name] < 0]
    return tuple(overfitted[:_MAX_OVERFITTED])


def _in_turns(lists: Iterable[Iterable[T]]) -> Iterable[T]:
    """Yield the first entry of each list, then the second of each, and so on."""
    entries = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return (entry for entry in entries if entry is not None)
