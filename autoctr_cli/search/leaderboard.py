"""Rank the networks that a search has tried, allowing for the luck of single runs."""

import bisect
import functools
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.trial import Record, Trial

_RECIPES_PER_ARCHITECTURE = 2  # among the leaders, so that one architecture does not take all the places
_LUCK = 1.05  # the largest factor by which a single run is taken to understate its logloss
_FAILED_RESEEDS = 2  # that send a candidate to the end; one may be the machine's fault
_UNLIKE = 4  # settings in which two recipes must differ to count as unlike


@dataclass(frozen=True)
class ScoredCandidate:
    """An architecture and a recipe, with the validation logloss of each of their finished runs."""

    first: Trial  # the first of those runs
    macs: int
    number: int  # in the order of the candidates' first runs, which breaks ties
    losses: tuple[float, ...] = ()
    reseeded: bool = False  # whether one of the runs was on a fresh seed

    @property
    def candidate(self) -> Candidate:
        """The architecture and the recipe."""
        return self.first.candidate

    @functools.cached_property
    def loss(self) -> float:
        """The mean validation logloss."""
        return statistics.fmean(self.losses)


class Leaderboard:
    """The candidates by rising mean logloss, kept in order as records come. What keeps failing comes last.

    >>> from autoctr_cli.learners.outcome import Outcome
    >>> from autoctr_cli.nn.space.named import deepfm
    >>> trials = [Trial(units, "initial", deepfm(1, units), Recipe(), seed=0) for units in (32, 64)]
    >>> records = [Record(trial, Outcome("ok", 1 / trial.id), elapsed=0.0) for trial in trials]
    >>> Leaderboard(records).best().first.name
    'initial-64'
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.scored: dict[Candidate, ScoredCandidate] = {}
        self._order: list[ScoredCandidate] = []
        self._searched: set[Architecture] = set()
        self._failed_reseeds: Counter[Candidate] = Counter()
        self._any_reseeded = False
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        """Take in the record of a network. One that failed or was pruned gives no logloss."""
        trial = record.trial
        outcome = record.outcome
        is_ok = outcome.status == "ok"
        is_reseed = trial.stage == "reseed"
        if is_ok and trial.is_new_architecture:
            self._searched.add(trial.architecture)
        scored = self.scored.get(trial.candidate)
        if scored:
            del self._order[bisect.bisect_left(self._order, self._rank(scored), key=self._rank)]
        if is_reseed and not is_ok:
            self._failed_reseeds[trial.candidate] += 1
        if is_ok and not outcome.stopped:
            scored = scored or ScoredCandidate(trial, outcome.macs, len(self.scored))
            losses = (*scored.losses, outcome.valid_logloss or 0.0)
            scored = replace(scored, losses=losses, reseeded=scored.reseeded or is_reseed)
            self.scored[trial.candidate] = scored
            self._any_reseeded |= is_reseed
        if scored:
            bisect.insort(self._order, scored, key=self._rank)

    def leaders(self) -> Iterator[ScoredCandidate]:
        """Yield the candidates from the best on, with at most two recipes for each architecture."""
        seen: Counter[Architecture] = Counter()
        for scored in self._ranked():
            seen[scored.first.architecture] += 1
            if seen[scored.first.architecture] <= _RECIPES_PER_ARCHITECTURE:
                yield scored

    def leader(self) -> ScoredCandidate | None:
        """Return the candidate with the lowest mean logloss, if there is any."""
        return next(self.leaders(), None)

    def best(self) -> ScoredCandidate | None:
        """Return the best leader that has held up on a fresh seed, or else the `leader`."""
        top = self.leader()
        if not top or not self._any_reseeded:
            return top
        confirmed = (
            scored for scored in self.leaders() if scored.reseeded and scored.loss <= _LUCK * top.loss
        )
        return next(confirmed, top)

    def finalists(self) -> list[ScoredCandidate]:
        """Return the leaders, with the `best` first."""
        best = self.best()
        return sorted(self.leaders(), key=lambda scored: scored is not best)

    def varied_finalists(self, count: int) -> list[Candidate]:
        """Return up to `count` finalists, in turns with the best candidates that have unlike recipes.

        The leaders tend to share a recipe and so their errors, which an ensemble cannot average away.
        """
        finalists = [scored.candidate for scored in self.finalists()]
        chosen: list[Candidate] = []
        while len(chosen) < count:
            pick = self._best_unlike(chosen) if len(chosen) % 2 else None
            pick = pick or next((candidate for candidate in finalists if candidate not in chosen), None)
            if not pick:
                break
            chosen.append(pick)
        return chosen

    def pareto_front(self) -> list[ScoredCandidate]:
        """Return the candidates that no other beats in both logloss and MACs, from the cheapest on."""
        front: list[ScoredCandidate] = []
        for scored in sorted(self.scored.values(), key=lambda scored: (scored.macs, scored.loss)):
            if not front or scored.loss < front[-1].loss:
                front.append(scored)
        return front

    def _best_unlike(self, chosen: list[Candidate]) -> Candidate | None:
        for scored in self._ranked():
            if all(_differences(scored.first.recipe, other.recipe) >= _UNLIKE for other in chosen):
                return scored.candidate
        return None

    def _ranked(self) -> Iterator[ScoredCandidate]:
        """Yield the candidates in order. Once architectures are searched, the tuning's own drops out."""
        searched = self._searched
        return (scored for scored in self._order if not searched or scored.first.architecture in searched)

    def _rank(self, scored: ScoredCandidate) -> tuple[bool, float, int]:
        return self._failed_reseeds[scored.candidate] >= _FAILED_RESEEDS, scored.loss, scored.number


def _differences(recipe: Recipe, other: Recipe) -> int:
    return sum(value != vars(other)[name] for name, value in vars(recipe).items())
