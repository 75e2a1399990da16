"""Rank what a search has tried, allowing for the luck of single runs."""

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from autoctr_cli.runs.journal import FILES, TRIALS, Record
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.training.recipe import Recipe

_RECIPES_PER_ARCHITECTURE = 2


@dataclass(frozen=True)
class Contender:
    """An architecture under one recipe, with the validation logloss of each of its runs."""

    architecture: Architecture
    recipe: Recipe
    losses: tuple[float, ...]
    macs: int
    reseeded: bool

    @property
    def loss(self) -> float:
        return statistics.fmean(self.losses)


def contenders(records: Iterable[Record]) -> list[Contender]:
    """By rising mean loss. Only architectures with a line in trials.jsonl count."""
    runs: dict[tuple[Architecture, Recipe], list[Record]] = {}
    searched = set()
    for record in records:
        if record.outcome.status == "ok":
            runs.setdefault((record.trial.architecture, record.trial.recipe), []).append(record)
            if FILES[record.trial.stage] == TRIALS:
                searched.add(record.trial.architecture)
    found = [
        Contender(
            *pair,
            losses=tuple(r.outcome.valid_logloss or 0.0 for r in group),
            macs=group[0].outcome.macs,
            reseeded=any(r.trial.stage == "reseed" for r in group),
        )
        for pair, group in runs.items()
        if pair[0] in searched or not searched
    ]
    seen: Counter[Architecture] = Counter()
    varied = []
    for contender in sorted(found, key=lambda c: c.loss):
        seen[contender.architecture] += 1
        if seen[contender.architecture] <= _RECIPES_PER_ARCHITECTURE:
            varied.append(contender)
    return varied


def finalists(records: Iterable[Record]) -> list[Contender]:
    """The contenders, led by the best one that has also been trained on a fresh seed."""
    ranked = contenders(records)
    proven = next((i for i, contender in enumerate(ranked) if contender.reseeded), 0)
    return ranked[proven : proven + 1] + ranked[:proven] + ranked[proven + 1 :]
