"""The trials that no other beats in both validation logloss and MACs."""

from collections.abc import Iterable

from autoctr_cli.runs.journal import FILES, TRIALS
from autoctr_cli.search.leaders import Contender
from autoctr_cli.training.trial import Trial


def pareto_front(contenders: Iterable[Contender]) -> list[Contender]:
    """From the cheapest to the best."""
    front: list[Contender] = []
    for contender in sorted(contenders, key=lambda each: (each.macs, each.loss)):
        if not front or contender.loss < front[-1].loss:
            front.append(contender)
    return front


def trial_name(trial: Trial) -> str:
    """An architecture trial's id, or that of a recipe trial after an `r`."""
    return str(trial.id) if FILES[trial.stage] == TRIALS else f"r{trial.id}"
