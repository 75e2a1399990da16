"""Decide whether a model beats the best baselines by more than chance, in logloss and in ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.checked import Omitted
from autoctr_cli.core.metrics import Difference, Metrics
from autoctr_cli.evaluation.baselines import Baselines
from autoctr_cli.evaluation.fairness import LOGLOSS, RANKING, Handicaps, find_handicaps
from autoctr_cli.evaluation.intervals import (
    RankingComparison,
    RankingResult,
    Result,
    Unit,
    paired_interval,
    ranking_comparison,
)
from autoctr_cli.features.encoding.rows import Rows

_COMPARATIVES = {
    "won": "better",
    "tied": "no better",
    "lost": "worse",
    "mixed": "better by one metric and worse by the other",
}


@dataclass(frozen=True, kw_only=True)
class RankingVerdict(RankingComparison):
    """A model's result in ranking. It is also "undecided" if the baselines did not get a fair chance.

    Attributes:
        baseline: The name of the baseline with the highest AUC within the validation requests.
    """

    baseline: str


@dataclass(frozen=True)
class Verdict:
    """A model's result against the best baseline, for one label: in logloss, and with requests in ranking.

    Attributes:
        result: The result in logloss. It is "won" or "lost" if the 95% interval of `difference` excludes 0,
            and else "tied". It is "undecided" if the test rows are too few, or if the baselines did not get a
            fair chance.
        baseline: The name of the baseline with the lowest validation logloss.
        difference: The model's test logloss minus that baseline's, so a negative value favours the model.
        resampled: The groups of rows that the interval takes to be independent.
        cause: If that result or the one in ranking is "undecided", sentences on why and on what to do.
        cut_short: The baselines that did not get a fair chance: those that ran out of time and could have
            caught up in logloss or in ranking, and LightGBM if it was not trained.
        minutes_needed: About the `budget.minutes` with which those would finish, if that is known.
        not_compared: The baselines that were not trained.
        over_trees: The model's test logloss minus that of its trees and linear models alone, which shows what
            the networks add. It is None if the model has only networks.
        ranking: The verdict on the order within requests, if the test rows have requests with both classes.
        disagreement: A sentence that says how `result` and that verdict differ, if they do.

    Example::

        verdict = judge(test_rows, test_logits, test_metrics, baselines)
        if verdict and verdict.cause:
            print(verdict.cause)
    """

    result: Result
    baseline: str
    difference: Difference
    resampled: Unit = "rows"
    cause: str | None = None
    cut_short: tuple[str, ...] = ()
    minutes_needed: int | None = None
    not_compared: tuple[str, ...] = ()
    over_trees: Difference | None = None
    ranking: Omitted[RankingVerdict] = None
    disagreement: Omitted[str] = None


class _Contest(NamedTuple):
    """What may leave the comparison by one measure undecided."""

    result: RankingResult  # by the interval alone
    doubt: str | None  # why the test rows are too few, if they are
    handicaps: Handicaps

    @property
    def is_unfair(self) -> bool:
        """Whether the result might change if the baselines got more time. A loss would not."""
        return bool(self.handicaps.reasons) and self.result != "lost"


def judge(
    test: Rows,
    test_logits: np.ndarray,
    test_metrics: Metrics,
    baselines: Baselines,
    without_networks: np.ndarray | None = None,
    relevance: np.ndarray | None = None,
) -> Verdict | None:
    """Compare a model's test predictions with those of the baselines that were best on the validation rows.

    A baseline that ran out of time could have done better. If it might have caught up, a win or a tie becomes
    "undecided", whereas a loss stands.

    Args:
        test: The test rows, with a single label.
        test_logits: The model's logits as shown, as [rows].
        test_metrics: The model's metrics on those rows.
        baselines: The baselines of that label, as `Baselines.of_label` gives them.
        without_networks: The logits [rows] of the model's trees and linear models alone, if it has any.
        relevance: The model's logits without the positions' terms. Without it, the ranking is not judged.

    Returns:
        The verdict, or None if only the base rate was trained and LightGBM was not even tried, since beating
        the base rate says nothing.
    """
    rivals = {name: rival.scores for name, rival in baselines.trained.items() if not rival.scores.ranks_only}
    if set(rivals) <= {"base_rate"} and "lightgbm" not in baselines.left_out:
        return None
    best_name = min(rivals, key=lambda name: rivals[name].valid.logloss)
    interval = paired_interval(test, test_logits, baselines.trained[best_name].test_logits[:, 0])
    in_logloss = _Contest(
        interval.result, interval.doubt, find_handicaps(test_metrics, rivals, baselines.left_out, LOGLOSS)
    )
    result = "undecided" if in_logloss.is_unfair else interval.result
    contests = [in_logloss]
    ranking = None
    if relevance is not None and (judged := _judge_ranking(test, relevance, test_metrics, baselines)):
        ranking, in_ranking = judged
        contests.append(in_ranking)
    handicaps = Handicaps.join(contest.handicaps for contest in contests)

    networks_effect = None
    if without_networks is not None:
        networks_effect = paired_interval(test, test_logits, without_networks).difference
    return Verdict(
        result=result,
        baseline=best_name,
        difference=interval.difference,
        resampled=interval.resampled,
        cause=_cause(contests),
        cut_short=tuple(handicaps.reasons),
        minutes_needed=handicaps.minutes_needed,
        not_compared=tuple(baselines.left_out),
        over_trees=networks_effect,
        ranking=ranking,
        disagreement=disagreement(result, ranking.result) if ranking else None,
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


def _judge_ranking(
    test: Rows, relevance: np.ndarray, test_metrics: Metrics, baselines: Baselines
) -> tuple[RankingVerdict, _Contest] | None:
    """Compare the model's order within the test requests with that of the baseline that ranks best."""
    rivals = {
        name: rival.scores for name, rival in baselines.trained.items() if not rival.scores.is_reference
    }
    best_name = max(rivals, key=lambda name: RANKING.gain(rivals[name].valid))
    comparison = ranking_comparison(test, relevance, baselines.trained[best_name].relevance[:, 0])
    if not comparison:
        return None
    handicaps = find_handicaps(test_metrics, rivals, baselines.left_out, RANKING)
    contest = _Contest(comparison.result, comparison.request_auc.doubt, handicaps)
    verdict = RankingVerdict(
        result="undecided" if contest.is_unfair else comparison.result,
        request_auc=comparison.request_auc,
        ndcg=comparison.ndcg,
        every_request_clicked=comparison.every_request_clicked,
        baseline=best_name,
    )
    return verdict, contest


def _cause(contests: Sequence[_Contest]) -> str | None:
    """Return why any of the results is undecided, with each reason said once, or None if all stand."""
    doubts = dict.fromkeys(contest.doubt for contest in contests if contest.doubt)
    handicaps = Handicaps.join(contest.handicaps for contest in contests if contest.is_unfair)
    return " ".join([*doubts, *handicaps.sentences]) or None
