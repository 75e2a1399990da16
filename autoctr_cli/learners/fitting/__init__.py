"""How each kind of member is fitted. Scoring never imports this package."""

from collections.abc import Callable, Mapping
from typing import Any

from autoctr_cli.learners.base import Fitted, Member
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

# From the data, the hardware, a seed and the seconds that it may take. It never reads the test rows.
Learner = Callable[[TrainingData, Hardware, int, float], Fitted]
STILL_IMPROVING = ", still improving when its time ran out"


def rows_note(used: int, data: TrainingData) -> str:
    return f", on {used:,} of {data.train_rows:,} training rows for lack of time" * (used < data.train_rows)


def with_features(member: Member, data: TrainingData, options: Mapping[str, Any] | None = None) -> Member:
    """A member that was fitted on `data.splits()`, as one of the store's rows."""
    own = data.is_derived or options or data.encoder.alone is not None
    return DerivedMember(member, data.derivation, options or {}) if own else member
