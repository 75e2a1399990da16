"""Propose earlier networks on fresh seeds. A seed can move a score as much as the architecture does."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autoctr_cli.learners.base import NETWORK
from autoctr_cli.search import schedule
from autoctr_cli.search.halving import no_pruning
from autoctr_cli.search.proposers.moves import draw_parent
from autoctr_cli.search.proposers.searching import MemberProposer, SearchProposer
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import SEED, Trial

_LEADERS = 4  # that race each other
_RUNS_PER_LEADER = 3  # including its first


class FreshSeed(MemberProposer):
    """A move of the default search that changes nothing but the seed, and so gives one more member."""

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        parent = draw_parent(state, NETWORK, rng)
        if parent:
            thresholds = no_pruning(state.data.fidelity)
            yield replace(
                parent.trial, stage="reseed", move=SEED, parent=parent.trial.name, thresholds=thresholds
            )


class LeaderRace(SearchProposer):
    """Ends a search of architectures by training its leaders again, the one with the fewest runs first.

    A leader whose mean logloss falls behind makes way for the next one.
    """

    activity = "Retraining the best with new seeds"

    def ask(self, state: SearchState, rng: np.random.Generator) -> Trial | None:
        leaders = itertools.islice(state.history.leaderboard.leaders(), _LEADERS)
        running = Counter(trial.candidate for trial in state.running)
        runs = {leader.candidate: len(leader.losses) + running[leader.candidate] for leader in leaders}
        if not runs or len(state.started_in_round("reseed")) >= _most_trials(state):
            return None
        candidate = min(runs, key=runs.__getitem__)
        if runs[candidate] >= _RUNS_PER_LEADER:
            return None
        return state.numbered(Trial.of_network("reseed", candidate, move=SEED))

    def seconds_needed(self, state: SearchState) -> float:
        leader = state.history.leaderboard.leader()
        return schedule.RESEEDING_RUNS * state.planned_seconds(leader.first) if leader else 0.0

    def progress(self, state: SearchState) -> tuple[int, int]:
        ended = state.history.ended["reseed"]
        return ended, max(ended, _most_trials(state))  # a resumed search may have had an earlier round


def _most_trials(state: SearchState) -> int:
    return schedule.paced_trials(state.problem.budget, state.schedule.phase("re-seeding"))
