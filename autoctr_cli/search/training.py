"""Turn a trial into the learner that trains it, and a fitted member back into a trial."""

import math
import time
from dataclasses import dataclass, replace

from autoctr_cli.learners.base import LINEAR, NETWORK, TREES, Member
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.fitting.linear import STRENGTH, LinearLearner
from autoctr_cli.learners.fitting.network import NetworkLearner
from autoctr_cli.learners.fitting.tree_inputs import TREE_COUNT
from autoctr_cli.learners.fitting.trees import TreeLearner
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.model.entries import outcome_of
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.trial import StageName, Trial

_LEARNERS = {
    NETWORK: lambda trial: NetworkLearner(trial.candidate, trial.thresholds),
    TREES: lambda trial: TreeLearner(trial.options, trial.features, trial.label),
    LINEAR: lambda trial: LinearLearner(trial.features, trial.label, trial.options.get(STRENGTH)),
}


def learner_of(trial: Trial) -> Learner:
    """Return the learner that fits a trial of a network, of trees or of a linear model."""
    return _LEARNERS[trial.kind](trial)


def trial_of(member: Member, stage: StageName, is_settled: bool = False) -> Trial:
    """Return a trial that would fit a member again.

    If `is_settled`, trees keep their number and a linear model its penalty, so they need no validation rows.
    """
    core = member.core
    if isinstance(core, NetworkMember):
        return Trial.of_network(stage, core.candidate)
    assert isinstance(member, DerivedMember)
    options = dict(member.options)
    if isinstance(core, TreeMember):
        options[TREE_COUNT] = core.booster.num_trees()
    if not is_settled:
        options = {name: value for name, value in options.items() if name not in (TREE_COUNT, STRENGTH)}
    kind = TREES if isinstance(core, TreeMember) else LINEAR
    return Trial.of_kind(stage, kind, member.derivation.features, options=options, label=member.label)


def for_labels_of(data: TrainingData, trial: Trial) -> list[Trial]:
    """Move a trial of trees or of a linear model to data that may have other labels than it had.

    A trial that had the only label is repeated for each label. One whose label is gone gives none.
    """
    labels = data.store.encoder.member_labels
    if trial.label is not None:
        labels = labels[trial.label : trial.label + 1]
    return [replace(trial, label=label) for label in labels]


@dataclass(frozen=True)
class Evaluator:
    """Trains a trial only for its validation scores, and keeps no weights. It never reads the test rows.

    Example::

        outcome = Evaluator(data, hardware).evaluate(trial)
    """

    data: TrainingData
    hardware: Hardware
    seconds: float = math.inf  # into which a longer training is squeezed

    def evaluate(self, trial: Trial) -> Outcome:
        """Train the trial at the fidelity of the data, and return how it went."""
        learner = learner_of(trial)
        learner.prepare(self.data, self.hardware)
        started = time.monotonic()
        fitted = learner.fit(self.data, self.hardware, trial.seed, self.seconds)
        _, valid = self.data.splits()
        return outcome_of(
            fitted, valid, fitted.validation_logits(valid, self.hardware), time.monotonic() - started
        )
