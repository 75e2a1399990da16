"""The trials that no other beats in both validation logloss and MACs."""

from collections.abc import Iterable

from autoctr_cli.evaluation.trial import Trial
from autoctr_cli.runs.journal import FILES, TRIALS
from autoctr_cli.search.leaderboard import ScoredCandidate


def pareto_front(contenders: Iterable[ScoredCandidate]) -> list[ScoredCandidate]:
    """From the cheapest to the best."""
    front: list[ScoredCandidate] = []
    for scored in sorted(contenders, key=lambda each: (each.macs, each.loss)):
        if not front or scored.loss < front[-1].loss:
            front.append(scored)
    return front


def trial_name(trial: Trial) -> str:
    """An architecture trial's id, or that of a recipe trial after an `r`."""
    return str(trial.id) if FILES[trial.stage] == TRIALS else f"r{trial.id}"
