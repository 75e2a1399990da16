"""Decide whether a model beats the best baseline by more than chance, and whether the comparison was fair."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from autoctr_cli.core.metrics import Difference
from autoctr_cli.evaluation.baselines import Baselines
from autoctr_cli.evaluation.intervals import RankingResult, Result, Unit, paired_interval
from autoctr_cli.features.encoding.rows import Rows

_COMPARATIVES = {
    "won": "better",
    "tied": "no better",
    "lost": "worse",
    "mixed": "better by one metric and worse by the other",
}


@dataclass(frozen=True)
class Verdict:
    """A model's result against the best baseline, for one label.

    Attributes:
        result: It is "won" or "lost" if the 95% interval of `difference` excludes 0, and else "tied". It is
            "undecided" if the test rows are too few, or if the baselines did not get a fair chance.
        baseline: The name of the baseline with the lowest validation logloss.
        difference: The model's test logloss minus that baseline's, so a negative value favours the model.
        resampled: The groups of rows that the interval takes to be independent.
        cause: If the result is "undecided", sentences that tell the user why and what to do.
        cut_short: The baselines that did not get a fair chance: those that ran out of time, and LightGBM if
            it was not trained.
        minutes_needed: About the `budget.minutes` with which those would finish, if that is known.
        not_compared: The baselines that were not trained.
        over_trees: The model's test logloss minus that of its trees and linear models alone, which shows what
            the networks add. It is None if the model has only networks.

    Example::

        verdict = judge(test_rows, test_logits, baselines)
        if verdict and verdict.result == "undecided":
            print(verdict.cause)
    """

    result: Literal["won", "tied", "lost", "undecided"]
    baseline: str
    difference: Difference
    resampled: Unit = "rows"
    cause: str | None = None
    cut_short: tuple[str, ...] = ()
    minutes_needed: int | None = None
    not_compared: tuple[str, ...] = ()
    over_trees: Difference | None = None


def judge(
    test: Rows, test_logits: np.ndarray, baselines: Baselines, without_networks: np.ndarray | None = None
) -> Verdict | None:
    """Compare a model's test logits with those of the baseline that was best on the validation rows.

    A baseline that ran out of time could have done better. So a win or a tie then becomes "undecided",
    whereas a loss stands.

    Args:
        test: The test rows, with a single label.
        test_logits: The model's logits, as [rows].
        baselines: The baselines of that label, as `Baselines.of_label` gives them.
        without_networks: The logits [rows] of the model's trees and linear models alone, if it has any.

    Returns:
        The verdict, or None if only the base rate was trained and LightGBM was not even tried, since beating
        the base rate says nothing.
    """
    if set(baselines.trained) <= {"base_rate"} and "lightgbm" not in baselines.left_out:
        return None
    best_name = min(baselines.trained, key=lambda name: baselines.trained[name].scores.valid.logloss)
    interval = paired_interval(test, test_logits, baselines.trained[best_name].test_logits[:, 0])

    handicaps = _handicaps(baselines)
    minutes = _minutes_needed(baselines, handicaps)
    causes = [interval.doubt] if interval.doubt else []
    if handicaps and interval.result != "lost":
        budget = f"budget.minutes={minutes} or more" if minutes else "a larger budget.minutes"
        causes += [*handicaps.values(), f"For a fair comparison, train the baselines with {budget}."]

    networks_effect = None
    if without_networks is not None:
        networks_effect = paired_interval(test, test_logits, without_networks).difference
    return Verdict(
        result="undecided" if causes else interval.result,
        baseline=best_name,
        difference=interval.difference,
        resampled=interval.resampled,
        cause=" ".join(causes) or None,
        cut_short=tuple(handicaps),
        minutes_needed=minutes,
        not_compared=tuple(baselines.left_out),
        over_trees=networks_effect,
    )


def disagreement(logloss: Result, ranking: RankingResult) -> str | None:
    """Say in plain words that two results disagree, or return None if they agree or one is undecided.

    >>> disagreement("won", "tied")
    'Logloss and ranking disagree: the probabilities are better, but the order within requests is no better.'
    """
    if logloss == ranking or "undecided" in (logloss, ranking):
        return None
    return (
        f"Logloss and ranking disagree: the probabilities are {_COMPARATIVES[logloss]}, "
        f"but the order within requests is {_COMPARATIVES[ranking]}."
    )


def _handicaps(baselines: Baselines) -> dict[str, str]:
    """Return by name the baselines that did not get a fair chance, each with a sentence that says why."""
    scores_by_name = {name: baseline.scores for name, baseline in baselines.trained.items()}
    handicaps = {
        name: f"The baseline {name} was cut short: {scores.note}."
        for name, scores in scores_by_name.items()
        if scores.cut_short
    }
    if reason := baselines.left_out.get("lightgbm"):
        handicaps["lightgbm"] = f"The baseline lightgbm was not trained: {reason.rstrip('.')}."
    # On a large log, logistic regression gets only a sample of the rows. That does not matter if it trails
    # trees that were trained in full, since those are then the baseline to beat.
    trees = scores_by_name.get("lightgbm")
    linear = scores_by_name.get("logistic")
    if trees and linear and not trees.cut_short and trees.valid.logloss < linear.valid.logloss:
        handicaps.pop("logistic", None)
    return handicaps


def _minutes_needed(baselines: Baselines, names: Iterable[str]) -> int | None:
    """Return the largest budget that any of the named baselines needs, or None if none has an estimate."""
    estimates = (baselines.trained[name].scores.minutes_needed for name in names if name in baselines.trained)
    return max(filter(None, estimates), default=None)
