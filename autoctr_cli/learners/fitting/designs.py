"""What fits a member of any kind, as a value."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import LINEAR, TREES, Fitted, Member
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.fitting import Learner
from autoctr_cli.learners.fitting.linear import STRENGTH, fit_logistic
from autoctr_cli.learners.fitting.trees import TREE_COUNT, fit_given_trees
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

_SET_UP, _ROUND, _ROUND_CELL = 1.5e-7, 8e-8, 2.5e-9  # seconds on a reference core: a cell, a row, a cell
_LINEAR_CELL, _USUAL_TREES = 6e-7, 150


class OtherDesign(NamedTuple):
    """Trees under some `options`, or the linear model, on a feature set and for one label."""

    kind: str
    features: FeatureSet
    options: Mapping[str, Any]
    label: int | None = None  # as in `Member.label`

    @classmethod
    def of(cls, member: Member, settled: bool = False) -> "OtherDesign":
        """If `settled`, with its number of trees or its penalty, so that it needs no validation rows."""
        assert isinstance(member, DerivedMember)
        options = {
            name: value for name, value in member.options.items() if name not in (TREE_COUNT, STRENGTH)
        }
        if isinstance(member.core, TreeMember):
            count = {TREE_COUNT: member.core.booster.num_trees()} if settled else {}
            return cls(TREES, member.derivation.features, options | count, member.label)
        return cls(LINEAR, member.derivation.features, member.options if settled else options, member.label)

    def on(self, data: TrainingData) -> list["OtherDesign"]:
        """Return this design for data that may have other labels than the data that it was found on.

        A design that had the only label is repeated for each label. One whose label is gone gives none.
        """
        labels = data.store.encoder.member_labels
        if self.label is None:
            return [self._replace(label=label) for label in labels]
        return [self._replace(label=labels[self.label])] if self.label < len(labels) else []

    @property
    def learner(self) -> Learner:
        return functools.partial(_fit, self)

    def seconds(self, data: TrainingData, rows_seen: int | None = None) -> float:
        """Roughly, and the same on any machine."""
        encoder = (data := data.of_label(self.label).under(self.features)).encoder
        columns = encoder.widths[0] + encoder.slots
        if self.kind != TREES:
            return data.train_rows * columns * _LINEAR_CELL
        rows_seen = rows_seen or _USUAL_TREES * data.train_rows
        return data.train_rows * columns * _SET_UP + rows_seen * (_ROUND + columns * _ROUND_CELL)


def _fit(design: OtherDesign, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> Fitted:
    data, options = data.of_label(design.label).under(design.features), dict(design.options)
    if design.kind == TREES:
        return fit_given_trees(options, data, hardware, seed, seconds)
    return fit_logistic(data, hardware, seed, seconds, options.get(STRENGTH))
