"""Adapt a `Searcher`, built in or a user's own, to the loop: as a search's only one, or as one more move."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.space import SpaceExhausted
from autoctr_cli.search import schedule
from autoctr_cli.search.halving import Halving
from autoctr_cli.search.problem import NamedSearcher, SearchProblem, bare_blocks, with_blocks
from autoctr_cli.search.proposers.moves import child_of
from autoctr_cli.search.proposers.searching import MemberProposer, SearchProposer, is_worth_trying
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import TRIALS_FILE, Record, Trial

_MIN_INITIAL_SAMPLE = 2  # a searcher has nothing to compare among fewer
_INITIAL_MOVE = "sample"


class ArchitectureSearch(SearchProposer):
    """Proposes a random initial sample and then the searcher's architectures, all under one recipe.

    That recipe is the best that tuning had found when the first architecture started.
    """

    activity = "Searching architectures"

    def __init__(self, problem: SearchProblem, named: NamedSearcher) -> None:
        self._problem = problem
        self._named = named
        self._halving = Halving()
        self._searcher: Searcher | None = None
        self._recipe = Recipe()

    def tell(self, record: Record) -> None:
        if record.trial.is_new_architecture:
            self._searcher_under(record.trial.recipe).tell(record.trial, self._halving.tell(record.outcome))

    def ask(self, state: SearchState, rng: np.random.Generator) -> Trial | None:
        if not self._has_trials_left(state):
            return None
        tuned = state.history.leaderboard.leader() or self._problem.start
        searcher = self._searcher_under(tuned.candidate.recipe)
        pending = [trial for trial in state.running if trial.is_new_architecture]
        is_sampling = searcher.initial_sample and _is_sampling(state)
        if pending and not is_sampling and not searcher.parallel:
            return None
        # The draws follow the trial's id, so every searcher has the same sample, however long tuning took.
        rng = stream(state.seed, "architecture", state.history.free_id(TRIALS_FILE, state.running))
        propose = self._sample if is_sampling else _checked
        try:
            architecture = propose(searcher, pending, rng)
        except SpaceExhausted:
            state.is_exhausted = True
            return None
        trial = Trial.of_network(
            "initial" if is_sampling else "search",
            Candidate(architecture, self._recipe),
            move=_INITIAL_MOVE if is_sampling else self._named.name,
            thresholds=self._halving.thresholds(state.data.fidelity),
        )
        return state.numbered(trial)

    def is_waiting(self, state: SearchState) -> bool:
        """Hold back the later phases while a searcher that runs one trial at a time waits for its last."""
        return self._has_trials_left(state)

    def _has_trials_left(self, state: SearchState) -> bool:
        return not state.is_exhausted and state.architectures < self._problem.budget.trials

    def _sample(self, searcher: Searcher, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Return the next of the initial sample. The starting networks lead it, unless it is the paper's."""
        space = searcher.space
        taken = searcher.taken(pending)
        starts = self._problem.start.architectures if self._problem.recipes.free or space.base else []
        for architecture in map(space.adopt, starts):
            if architecture.key not in taken and space.admits(architecture):
                return architecture
        return space.sample(rng, taken)

    def _searcher_under(self, recipe: Recipe) -> Searcher:
        """Return the searcher. The first call creates it, and fixes the recipe."""
        if self._searcher is None:
            self._searcher = self._named.build(self._problem.architectures_under(recipe))
            self._recipe = recipe
        return self._searcher


class FirstArchitecture(SearchProposer):
    """Asks an `ArchitectureSearch` past its time, if tuning has taken so long that it has had no trial."""

    activity = ArchitectureSearch.activity

    def __init__(self, search: ArchitectureSearch) -> None:
        self._search = search

    def ask(self, state: SearchState, rng: np.random.Generator) -> Trial | None:
        return None if state.architectures else self._search.ask(state, rng)


class SearcherMove(MemberProposer):
    """Lets a searcher choose blocks in the default search, for the best network's features and recipe.

    The searcher is told the first trial of every arrangement of blocks in its space, whoever proposed it. So
    the portfolio is its initial sample. It sees blocks alone, although those trials also differ in their
    features and recipes.
    """

    def __init__(self, problem: SearchProblem, named: NamedSearcher) -> None:
        self._name = named.name
        self._halving = Halving()
        self._unbounded = problem.blocks_under(problem.start.candidate)
        self._searcher = named.build(
            replace(self._unbounded, affordable=self._is_affordable, within_limits=self._is_within_limits)
        )
        self._told: set[str] = set()  # the keys of architectures
        self._state: SearchState | None = None  # by which its space judges blocks, from the first ask on

    def tell(self, record: Record) -> None:
        if not record.trial.is_searched_network:
            return
        outcome = self._halving.tell(record.outcome)
        trial = self._as_seen(record.trial)
        if trial and trial.architecture.key not in self._told:
            self._told.add(trial.architecture.key)
            self._searcher.tell(trial, outcome)

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        is_busy = not self._searcher.parallel and any(trial.move == self._name for trial in state.running)
        if is_busy or not state.best_network:
            return
        self._state = state
        seen = (self._as_seen(trial) for trial in state.running if trial.is_searched_network)
        pending = [trial for trial in seen if trial and trial.architecture.key not in self._told]
        try:
            yield self._child(_checked(self._searcher, pending, rng), state)
        except SpaceExhausted:
            return

    def _as_seen(self, trial: Trial) -> Trial | None:
        """Return a network's trial with nothing but its blocks, or None if those are outside the space."""
        blocks = bare_blocks(self._unbounded, trial.architecture)
        return replace(trial, architecture=blocks) if self._unbounded.admits(blocks) else None

    def _child(self, blocks: Architecture, state: SearchState) -> Trial:
        best = state.best_network
        assert best
        architecture = with_blocks(best.trial.architecture, blocks)
        return child_of(best, Candidate(architecture, best.trial.recipe), self._name, state)

    def _is_affordable(self, blocks: Architecture) -> bool:
        state = self._state
        return state is None or is_worth_trying(self._child(blocks, state), state)

    def _is_within_limits(self, blocks: Architecture) -> bool:
        state = self._state
        return state is None or state.problem.is_allowed(self._child(blocks, state).candidate, state.data)


def _is_sampling(state: SearchState) -> bool:
    """Tell whether the initial sample is still being drawn."""
    if state.started("search"):
        return False
    budget = state.problem.budget
    phase = state.schedule.phase("architectures")
    end = state.schedule.start_of(phase.name) + schedule.INITIAL_SHARE * phase.share
    size = min(budget.initial, round(schedule.INITIAL_SHARE * budget.trials))
    is_in_time = state.progress()[phase.clock] < end
    return state.architectures < _MIN_INITIAL_SAMPLE or (is_in_time and state.architectures < size)


def _checked(searcher: Searcher, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
    """Return the searcher's next proposal. A user's searcher is held to the space and the limits too."""
    space = searcher.space
    asked = searcher.ask(pending, rng)
    architecture = space.adopt(asked)
    if architecture.key in searcher.taken(pending) or not space.admits(architecture):
        raise UserError(
            f"searcher: {type(searcher).__name__} proposed {asked.describe()}, which was tried already or is "
            "outside the space or the limits. Check a proposal with self.taken and self.space.admits."
        )
    return architecture
