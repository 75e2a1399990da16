"""Rank what a search has tried, allowing for the luck of single runs."""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.evaluation.trial import Trial
from autoctr_cli.runs.journal import FILES, TRIALS, Record
from autoctr_cli.space.architecture import Architecture

_RECIPES_PER_ARCHITECTURE = 2
_LUCK = 1.05  # the most by which a single run is taken to flatter its loss
_FAILED_RESEEDS = 2  # one may be the machine's fault
_UNLIKE = 4  # settings in which two recipes differ


@dataclass(frozen=True)
class ScoredCandidate:
    """An architecture under one recipe, with the validation logloss of each of its runs."""

    architecture: Architecture
    recipe: Recipe
    losses: tuple[float, ...]
    macs: int
    reseeded: bool
    first: Trial

    @property
    def loss(self) -> float:
        return statistics.fmean(self.losses)


def contenders(records: Iterable[Record]) -> list[ScoredCandidate]:
    """By rising mean loss, with at most a few recipes for each architecture."""
    seen: Counter[Architecture] = Counter()
    kept = []
    for scored in _ranked(records):
        seen[scored.architecture] += 1
        if seen[scored.architecture] <= _RECIPES_PER_ARCHITECTURE:
            kept.append(scored)
    return kept


def finalists(records: Iterable[Record]) -> list[ScoredCandidate]:
    """The contenders, led by the best one that has held up on a fresh seed."""
    ranked = contenders(records)
    proven = next((i for i, c in enumerate(ranked) if c.reseeded and c.loss <= _LUCK * ranked[0].loss), 0)
    return ranked[proven : proven + 1] + ranked[:proven] + ranked[proven + 1 :]


def varied_finalists(records: Sequence[Record], count: int) -> list[ScoredCandidate]:
    """Finalists, alternating with the best contenders whose recipes are unlike all before them.

    The leaders tend to share a recipe and so their errors, which an ensemble cannot average away.
    """
    leaders, others = finalists(records), _ranked(records)
    chosen: list[ScoredCandidate] = []
    while len(chosen) < count:
        unlike = (c for c in others if all(_differences(c.recipe, k.recipe) >= _UNLIKE for k in chosen))
        rest = (c for c in leaders if c not in chosen)
        if not (pick := next(itertools.chain(unlike if len(chosen) % 2 else (), rest), None)):
            break
        chosen.append(pick)
    return chosen


def _differences(one: Recipe, other: Recipe) -> int:
    return sum(value != vars(other)[name] for name, value in vars(one).items())


def _ranked(records: Iterable[Record]) -> list[ScoredCandidate]:
    """Once there are architecture trials, only their architectures count. What keeps failing comes last."""
    records = list(records)
    searched = {
        r.trial.architecture for r in records if FILES[r.trial.stage] == TRIALS and r.outcome.status == "ok"
    }
    failures = Counter(
        (r.trial.architecture, r.trial.recipe)
        for r in records
        if r.trial.stage == "reseed" and r.outcome.status != "ok"
    )
    found = (c for c in all_contenders(records) if c.architecture in searched or not searched)
    return sorted(found, key=lambda c: (failures[c.architecture, c.recipe] >= _FAILED_RESEEDS, c.loss))


def all_contenders(records: Iterable[Record]) -> list[ScoredCandidate]:
    runs: dict[tuple[Architecture, Recipe], list[Record]] = {}
    for record in records:
        if record.outcome.status == "ok" and not record.outcome.stopped:
            runs.setdefault((record.trial.architecture, record.trial.recipe), []).append(record)
    return [
        ScoredCandidate(
            *pair,
            losses=tuple(r.outcome.valid_logloss or 0.0 for r in group),
            macs=group[0].outcome.macs,
            reseeded=any(r.trial.stage == "reseed" for r in group),
            first=group[0].trial,
        )
        for pair, group in runs.items()
    ]
