"""The stages of a search. Each proposes trials and is told outcomes, as a searcher is."""

import functools
import heapq
import itertools
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.space import SpaceExhausted
from autoctr_cli.search.history import History
from autoctr_cli.search.journal import FILES, TRIALS, Record
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.search.trial import StageName, Trial

_INITIAL_SHARE = 1 / 3  # of the architecture trials, when the budget is small
_LEADERS, _RUNS_EACH = 4, 3


class Stage(ABC):
    """One kind of trial. Its state follows from what it was told, so replaying a journal restores it."""

    def __init__(self, problem: SearchProblem, history: History) -> None:
        self.problem, self.history, self.start = problem, history, problem.start
        self.round: list[Trial] = []  # a new architecture, as after a larger budget, begins a new round

    def tell(self, record: Record) -> None:
        """Called for the trials of every stage."""
        if FILES[record.trial.stage] == TRIALS:
            self.round.clear()
        else:
            self.round.append(record.trial)

    @abstractmethod
    def ask(self, running: Sequence[Trial], spent: float) -> Trial | None:
        """A trial to start beside the `running` ones, when the share `spent` of the time has gone."""

    def _started(self, name: StageName, running: Sequence[Trial]) -> list[Trial]:
        return [trial for trial in (*self.round, *running) if trial.stage == name]

    def _trial(self, name: StageName, candidate: Candidate, running: Sequence[Trial]) -> Trial:
        number = self.history.free_id(name, running)
        return Trial(number, name, *candidate, derive_seed(self.problem.seed, FILES[name], number))


class RecipeStage(Stage):
    """Recipes for one architecture: `tune` on the starting network, and `refine` on the best."""

    def __init__(self, problem: SearchProblem, history: History, name: Literal["tune", "refine"]) -> None:
        super().__init__(problem, history)
        self._name = name
        self._told: dict[Architecture | None, list[tuple[int, Record]]] = defaultdict(list)

    def tell(self, record: Record) -> None:
        super().tell(record)
        # What tuning found is a hint for every architecture.
        key = None if record.trial.stage == "tune" else record.trial.architecture
        self._told[key].append((len(self.history.records), record))

    def ask(self, running: Sequence[Trial], spent: float) -> Trial | None:
        started = self._started(self._name, running)
        if len(started) >= self.problem.budget.count(getattr(self.problem.shares, self._name)):
            return None
        architecture, starts = self.start.architectures[0], self.start.recipes
        if self._name == "refine":
            leader = started[0] if started else next(self.history.leaderboard.leaders()).first
            architecture, starts = leader.architecture, []
        tried = [
            RecipeResult(r.trial.recipe, r.outcome.valid_logloss, r.trial.architecture != architecture)
            for _, r in heapq.merge(self._told[None], self._told[architecture])
        ]
        rng = stream(self.problem.seed, "recipe", self.history.free_id(self._name, running))
        pending = [trial.recipe for trial in running if trial.architecture == architecture]
        suits = functools.partial(self.problem.suits, architecture)
        recipe = propose_recipe(self.problem.recipes, starts, tried, pending, suits, rng)
        return self._trial(self._name, Candidate(architecture, recipe), running) if recipe else None


class ArchitectureStage(Stage):
    """An initial sample and then the searcher's proposals, all under the recipe of the first of them."""

    def __init__(self, problem: SearchProblem, history: History) -> None:
        super().__init__(problem, history)
        self._searcher: Searcher | None = None
        self.exhausted = False  # whether no architecture is left to try

    def count(self, running: Sequence[Trial]) -> int:
        """How many of its trials have started."""
        return self.history.ended["initial"] + self.history.ended["search"] + len(_architectures(running))

    def tell(self, record: Record) -> None:
        if FILES[record.trial.stage] == TRIALS:
            self._searcher_for(record.trial.recipe).tell(record.trial, record.outcome)

    def ask(self, running: Sequence[Trial], spent: float) -> Trial | None:
        pending, tuned = _architectures(running), next(self.history.leaderboard.leaders(), self.start)
        searcher = self._searcher_for(tuned.candidate.recipe)
        initial = searcher.initial_sample and self._samples(pending, spent)
        if pending and not initial and not searcher.parallel:
            return None
        rng = stream(self.problem.seed, "architecture", self.history.free_id("search", running))
        try:
            architecture = (self._sample if initial else _checked_proposal)(searcher, pending, rng)
        except SpaceExhausted:
            self.exhausted = True
            return None
        # Only architectures get bars. A recipe with a stronger L2 can be far behind and still end ahead.
        candidate = Candidate(architecture, self._recipe)
        trial = self._trial("initial" if initial else "search", candidate, running)
        return replace(trial, bars=self.history.halving.bars(self.problem.data.fidelity))

    def _sample(self, searcher: Searcher, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Where recipes are tuned or there is a base, the starting networks come before the random ones."""
        space, taken = searcher.space, searcher.taken(pending)
        known = map(space.adopt, self.start.architectures if self.problem.recipes.free or space.base else ())
        fresh = (each for each in known if each.key not in taken and space.admits(each))
        return next(fresh, None) or space.sample(rng, taken)

    def _samples(self, pending: Sequence[Trial], spent: float) -> bool:
        """Whether the initial sample is still being drawn."""
        budget, count = self.problem.shares, self.count(pending)
        if self.history.ended["search"] or any(trial.stage == "search" for trial in pending):
            return False
        in_time = spent < budget.tune + _INITIAL_SHARE * (1 - budget.tune - budget.refine - budget.reseed)
        return count < 2 or (in_time and count < min(budget.initial, round(_INITIAL_SHARE * budget.trials)))

    def _searcher_for(self, recipe: Recipe) -> Searcher:
        if self._searcher is None:
            self._searcher, self._recipe = self.problem.new_searcher(self.problem.space_for(recipe)), recipe
        return self._searcher


class ReseedStage(Stage):
    """Races the leaders on fresh seeds: one whose mean falls behind makes way for the next."""

    def ask(self, running: Sequence[Trial], spent: float) -> Trial | None:
        budget, leaders = self.problem.budget, itertools.islice(self.history.leaderboard.leaders(), _LEADERS)
        busy = Counter(trial.candidate for trial in running)
        runs = {each.candidate: len(each.losses) + busy[each.candidate] for each in leaders}
        leader = min(runs, key=runs.__getitem__)
        if runs[leader] >= _RUNS_EACH or len(self._started("reseed", running)) >= budget.count(budget.reseed):
            return None
        return self._trial("reseed", leader, running)


def _architectures(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if FILES[trial.stage] == TRIALS]


def _checked_proposal(searcher: Searcher, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
    """A user's searcher is held to the space and the limits like any other."""
    architecture = searcher.space.adopt(asked := searcher.ask(pending, rng))
    if architecture.key in searcher.taken(pending) or not searcher.space.admits(architecture):
        raise UserError(
            f"searcher: {type(searcher).__name__} proposed {asked.describe()}, which was tried already or is "
            "outside the space or the limits. Check a proposal with self.taken and self.space.admits."
        )
    return architecture
