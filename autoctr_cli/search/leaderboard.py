"""Rank what a search has tried, allowing for the luck of single runs."""

import bisect
import functools
import itertools
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.journal import FILES, TRIALS, Record
from autoctr_cli.search.trial import Trial

_RECIPES_PER_ARCHITECTURE = 2
_LUCK = 1.05  # the most by which a single run is taken to flatter its loss
_FAILED_RESEEDS = 2  # one may be the machine's fault
_UNLIKE = 4  # settings in which two recipes differ


@dataclass(frozen=True)
class ScoredCandidate:
    """A candidate with the validation logloss of each of its whole runs."""

    first: Trial
    macs: int
    number: int  # in the order of their first runs, which breaks ties
    losses: tuple[float, ...] = ()
    reseeded: bool = False

    @property
    def candidate(self) -> Candidate:
        return self.first.candidate

    @functools.cached_property
    def loss(self) -> float:
        return statistics.fmean(self.losses)


class Leaderboard:
    """The candidates by rising mean loss, kept in order as records come. What keeps failing comes last."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.scored: dict[Candidate, ScoredCandidate] = {}
        self._order: list[ScoredCandidate] = []
        self._searched: set[Architecture] = set()
        self._failures: Counter[Candidate] = Counter()
        self._any_reseeded = False
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        trial, outcome = record.trial, record.outcome
        candidate, ok, reseed = trial.candidate, outcome.status == "ok", trial.stage == "reseed"
        if ok and FILES[trial.stage] == TRIALS:
            self._searched.add(trial.architecture)
        if scored := self.scored.get(candidate):
            del self._order[bisect.bisect_left(self._order, self._rank(scored), key=self._rank)]
        self._failures[candidate] += reseed and not ok
        if ok and not outcome.stopped:
            scored = scored or ScoredCandidate(trial, outcome.macs, len(self.scored))
            losses = (*scored.losses, outcome.valid_logloss or 0.0)
            scored = replace(scored, losses=losses, reseeded=scored.reseeded or reseed)
            self.scored[candidate] = scored
            self._any_reseeded |= reseed
        if scored:
            bisect.insort(self._order, scored, key=self._rank)

    def leaders(self) -> Iterator[ScoredCandidate]:
        """With at most a few recipes for each architecture."""
        seen: Counter[Architecture] = Counter()
        for scored in self._ranked():
            seen[scored.first.architecture] += 1
            if seen[scored.first.architecture] <= _RECIPES_PER_ARCHITECTURE:
                yield scored

    def best(self) -> ScoredCandidate | None:
        """The best leader that has held up on a fresh seed, or else the best."""
        if not (top := next(self.leaders(), None)) or not self._any_reseeded:
            return top
        return next((each for each in self.leaders() if each.reseeded and each.loss <= _LUCK * top.loss), top)

    def finalists(self) -> list[ScoredCandidate]:
        """The leaders, with `best` first."""
        best = self.best()
        return sorted(self.leaders(), key=lambda each: each is not best)

    def varied_finalists(self, count: int) -> list[Candidate]:
        """Finalists, alternating with the best candidates whose recipes are unlike all before them.

        The leaders tend to share a recipe and so their errors, which an ensemble cannot average away.
        """
        leaders, others = ([each.candidate for each in part] for part in (self.finalists(), self._ranked()))
        chosen: list[Candidate] = []
        while len(chosen) < count:
            unlike = (c for c in others if all(_differences(c.recipe, k.recipe) >= _UNLIKE for k in chosen))
            rest = (c for c in leaders if c not in chosen)
            if not (pick := next(itertools.chain(unlike if len(chosen) % 2 else (), rest), None)):
                break
            chosen.append(pick)
        return chosen

    def pareto_front(self) -> list[ScoredCandidate]:
        """Those that no other beats in both loss and MACs, from the cheapest to the best."""
        front: list[ScoredCandidate] = []
        for scored in sorted(self.scored.values(), key=lambda each: (each.macs, each.loss)):
            if not front or scored.loss < front[-1].loss:
                front.append(scored)
        return front

    def _ranked(self) -> Iterator[ScoredCandidate]:
        """Once there are architecture trials, only their architectures count."""
        return (c for c in self._order if not self._searched or c.first.architecture in self._searched)

    def _rank(self, scored: ScoredCandidate) -> tuple[bool, float, int]:
        return self._failures[scored.candidate] >= _FAILED_RESEEDS, scored.loss, scored.number


def _differences(one: Recipe, other: Recipe) -> int:
    return sum(value != vars(other)[name] for name, value in vars(one).items())
