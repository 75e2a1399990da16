"""Whether a model beats the best baseline by more than chance, in a fair contest."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from autoctr_cli.core.metrics import Difference
from autoctr_cli.evaluation.baselines import Baselines
from autoctr_cli.evaluation.intervals import Unit, paired_interval
from autoctr_cli.features.encoding.rows import Rows


@dataclass(frozen=True)
class Verdict:
    """A model's result against the best baseline."""

    result: Literal["won", "tied", "lost", "undecided"]
    baseline: str  # the best one on the validation rows
    difference: Difference  # in test logloss, the model's minus the baseline's
    resampled: Unit = "rows"  # what the interval takes to be independent
    cause: str | None = None  # why it is undecided, and the cure
    cut_short: tuple[str, ...] = ()  # the rivals that lacked the time to finish
    minutes_needed: int | None = None  # about the budget under which they would
    not_compared: tuple[str, ...] = ()  # the baselines that were left out
    over_trees: Difference | None = None  # the model's test logloss minus that of it without its networks


def judge(
    test: Rows, test_logits: np.ndarray, baselines: Baselines, without_networks: np.ndarray | None = None
) -> Verdict | None:
    """Compare one label's test logits [rows] with the best of that label's `baselines`.

    Return None if there is only the base rate and no LightGBM was tried, since beating that says nothing.
    A rival that was cut short could have done better, so only a loss stands against one.
    """
    if set(baselines.trained) <= {"base_rate"} and "lightgbm" not in baselines.left_out:
        return None
    name, rival = min(baselines.trained.items(), key=lambda item: item[1].scores.valid.logloss)
    found = paired_interval(test, test_logits, rival.test_logits[:, 0])
    unfair = _unfair(baselines)
    scores = [each.scores for name, each in baselines.trained.items() if name in unfair]
    minutes = max((each.minutes_needed or 0 for each in scores), default=0) or None
    causes = [found.doubt] if found.doubt else []
    if unfair and found.result != "lost":
        budget = f"budget.minutes={minutes} or more" if minutes else "a larger budget.minutes"
        causes += [*unfair.values(), f"To decide it, train the baselines with {budget}."]
    result = "undecided" if causes else found.result
    doubts = " ".join(causes) or None, tuple(unfair), minutes, tuple(baselines.left_out)
    added = (
        None if without_networks is None else paired_interval(test, test_logits, without_networks).difference
    )
    return Verdict(result, name, found.difference, found.resampled, *doubts, added)


def _unfair(baselines: Baselines) -> dict[str, str]:
    """A sentence for each rival that did not get to show what it can do."""
    scores = {name: each.scores for name, each in baselines.trained.items()}
    found = {name: f"{name} was cut short: {each.note}." for name, each in scores.items() if each.cut_short}
    if why := baselines.left_out.get("lightgbm"):
        found["lightgbm"] = f"lightgbm was not trained: {why.rstrip('.')}."
    # A linear model that trails whole trees is not the rival to beat, though a large log was sampled for it.
    trees, linear = scores.get("lightgbm"), scores.get("logistic")
    if trees and linear and not trees.cut_short and trees.valid.logloss < linear.valid.logloss:
        found.pop("logistic", None)
    return found
