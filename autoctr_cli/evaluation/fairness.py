"""Tell which baselines did not get a fair chance, because they could have caught up with more time.

A baseline's *gain* is how far it is ahead of a constant prediction. One that converged on a sample has nearly
all of its gain already, so a lead of more than a small share of that gain is out of its reach.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.baselines import Scores

_TREES = "lightgbm"
_LINEAR = "logistic"
# On a large log these get only a sample of the rows by design. That does not matter while they trail trees
# that were trained in full, since those are then the baseline to beat.
_SAMPLED = (_LINEAR, "lambdamart")
_CHANCE_AUC = 0.5


class Measure(NamedTuple):
    """What a verdict goes by.

    Attributes:
        gain: Returns how far some metrics are ahead of those of a constant prediction.
        headroom: The share by which more time could plausibly raise the gain of a baseline.
    """

    gain: Callable[[Metrics], float]
    headroom: float


# With 21 times the rows of a news log, LightGBM's gain in logloss rose by 8%.
LOGLOSS = Measure(lambda metrics: metrics.logloss / metrics.normalised_entropy - metrics.logloss, 0.1)
# A gain in logloss goes roughly with the square of a gain in AUC, so the same headroom is half as large here.
RANKING = Measure(
    lambda metrics: 0.0 if metrics.request_auc is None else metrics.request_auc - _CHANCE_AUC, 0.05
)


@dataclass(frozen=True)
class Handicaps:
    """The baselines that did not get a fair chance.

    Attributes:
        reasons: A sentence for each of them, by its name.
        minutes_needed: About the `budget.minutes` with which all would finish, if that is known.
    """

    reasons: dict[str, str]
    minutes_needed: int | None

    @classmethod
    def join(cls, parts: Iterable["Handicaps"]) -> "Handicaps":
        """Return the baselines that are in any of the parts, with the minutes that all of them need."""
        reasons: dict[str, str] = {}
        minutes = 0
        for part in parts:
            reasons |= part.reasons
            minutes = max(minutes, part.minutes_needed or 0)
        return cls(reasons, minutes or None)

    @property
    def sentences(self) -> list[str]:
        """Why the comparison was unfair and what to do, or nothing if it was fair."""
        if not self.reasons:
            return []
        minutes = self.minutes_needed
        budget = f"budget.minutes={minutes} or more" if minutes else "a larger budget.minutes"
        return [*self.reasons.values(), f"For a fair comparison, train the baselines with {budget}."]


def find_handicaps(
    model: Metrics, rivals: Mapping[str, Scores], left_out: Mapping[str, str], measure: Measure
) -> Handicaps:
    """Return the `rivals` that were cut short within reach of the model, and LightGBM if it was not trained.

    `model` has the model's test metrics, and `left_out` the reason for each baseline that was not trained.
    """
    within_reach = {
        name: scores
        for name, scores in rivals.items()
        if scores.cut_short and _could_catch_up(name, model, rivals, measure)
    }
    reasons = {
        name: f"The baseline {name} was cut short: {scores.note}." for name, scores in within_reach.items()
    }
    if reason := left_out.get(_TREES):
        reasons[_TREES] = f"The baseline {_TREES} was not trained: {reason.rstrip('.')}."
    estimates = [scores.minutes_needed for scores in within_reach.values() if scores.minutes_needed]
    return Handicaps(reasons, max(estimates, default=None))


def _could_catch_up(name: str, model: Metrics, rivals: Mapping[str, Scores], measure: Measure) -> bool:
    """Tell whether the rival of this name, which was cut short, might have reached the model in full."""
    rival = rivals[name]
    trees = rivals.get(_TREES)
    trails_trees = trees and not trees.cut_short and measure.gain(rival.valid) < measure.gain(trees.valid)
    if name in _SAMPLED and trails_trees:
        return False
    reach = max(measure.gain(rival.test), 0)
    # Any baseline but a linear one may end up as good as the trees, however far behind it was stopped.
    if name != _LINEAR:
        if not trees or trees.still_improving:
            return True
        reach = max(reach, measure.gain(trees.test))
    return measure.gain(model) <= (1 + measure.headroom) * reach
