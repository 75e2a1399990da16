"""The contract of a learner, and the helpers that several learners share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from autoctr_cli.core.cost import Cost
from autoctr_cli.learners.base import FittedMember, Member
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

STILL_IMPROVING = ", still improving when its time ran out"  # ends the note of a member that was cut short


class Learner(ABC):
    """All that is needed to fit one member: a network, boosted trees or a linear model.

    A learner is a picklable value, so the driver can send it to a worker. It never reads the test rows.

    Attributes:
        adapts_to_time: Whether it chooses its own rows and stopping point to suit the seconds that it is
            given, as trees do. Such a learner gets all the rows and an allowance of time. Any other has a
            length of its own, and is squeezed only by a deadline.
        learns_one_label: Whether multi-label data needs a separate member for each label.

    Example::

        learner = NetworkLearner(Candidate(deepfm(2, 64), recipe))
        if learner.seconds(data, cost_model) < 60:
            member = learner.fit(data, hardware, seed=0, seconds=60).member
    """

    adapts_to_time: ClassVar[bool] = False
    learns_one_label: ClassVar[bool] = False

    @abstractmethod
    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        """Fit a member on the training rows in about `seconds` at most. The validation rows may stop it."""

    @abstractmethod
    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Predict how long `fit` takes if nothing cuts it short.

        `rows_seen` is the `FittedMember.rows_seen` of a fit that has ended, which is then priced instead.
        """

    def planned_cost(self, data: TrainingData) -> Cost:
        """Return the member's size if that is known before it is fitted, and otherwise a cost of zero."""
        return Cost()

    def prepare(self, data: TrainingData, hardware: Hardware) -> None:  # noqa: B027
        """Do the work that many fits share and that is cached. It does not count as this fit's time."""


def cells_per_row(data: TrainingData) -> int:
    """Return how many numbers and ids one row has, which is what the time of trees grows with."""
    return data.encoder.widths[0] + data.encoder.slots


def rows_note(used: int, data: TrainingData, are_latest: bool = False) -> str:
    """Return the words that say that only `used` of the training rows were used, or nothing if all were."""
    if used >= data.train_rows:
        return ""
    which = "the latest " if are_latest else ""
    return f", on {which}{used:,} of {data.train_rows:,} training rows for lack of time"


def with_features(member: Member, data: TrainingData, options: Mapping[str, Any] | None = None) -> Member:
    """Wrap a member that was fitted on `data.splits()`, so that it takes the rows as the store has them.

    The wrapper derives the features of `data`, and keeps the `options` that would fit the member again.
    """
    needs_wrapper = data.is_derived or options or data.encoder.label_position is not None
    return DerivedMember(member, data.derivation, options or {}) if needs_wrapper else member
