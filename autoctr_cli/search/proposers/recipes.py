"""Propose recipes for one architecture: on the starting network before a search, or on its best after it."""

import heapq
from collections import defaultdict
from dataclasses import replace

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search import schedule
from autoctr_cli.search.proposers.searching import SearchProposer
from autoctr_cli.search.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import RECIPE, Record, StageName, Trial


class RecipeTuning(SearchProposer):
    """Tunes the recipe of the starting network by Bayesian optimisation, until architectures are searched."""

    activity = "Tuning hyperparameters"
    _stage: StageName = "tune"
    _phase = "tuning"

    def __init__(self) -> None:
        self._records_told = 0
        # Each record comes with its position in time. What tuning found is a hint for every architecture.
        self._of_tuning: list[tuple[int, Record]] = []
        self._of_architecture: dict[Architecture, list[tuple[int, Record]]] = defaultdict(list)

    def tell(self, record: Record) -> None:
        trial = record.trial
        told = self._of_tuning if trial.stage == "tune" else self._of_architecture[trial.architecture]
        told.append((self._records_told, record))
        self._records_told += 1

    def ask(self, state: SearchState, rng: np.random.Generator) -> Trial | None:
        if len(state.started_in_round(self._stage)) >= self._most_trials(state):
            return None
        subject = self._subject(state)
        if not subject:
            return None
        architecture, starts = subject
        tried = [
            RecipeResult(
                record.trial.recipe, record.outcome.valid_logloss, record.trial.architecture != architecture
            )
            for _, record in heapq.merge(self._of_tuning, self._of_architecture[architecture])
        ]
        pending = [trial.recipe for trial in state.running if trial.architecture == architecture]

        def is_suitable(recipe: Recipe) -> bool:
            return state.problem.may_tune_to(Candidate(architecture, recipe))

        recipe = propose_recipe(state.problem.recipes, starts, tried, pending, is_suitable, rng)
        if not recipe:
            return None
        return state.numbered(Trial.of_network(self._stage, Candidate(architecture, recipe), move=RECIPE))

    def progress(self, state: SearchState) -> tuple[int, int]:
        ended = state.history.ended[self._stage]
        return ended, max(ended, self._most_trials(state))  # a resumed search may have had an earlier round

    def _subject(self, state: SearchState) -> tuple[Architecture, list[Recipe]] | None:
        """Return the architecture to tune and the recipes to begin with, or None if it is not the time."""
        if state.architectures:
            return None
        problem = state.problem
        architecture = problem.start.architectures[0]
        if state.ensemble:
            architecture = replace(architecture, features=problem.first_features)
        return architecture, problem.start.recipes

    def _most_trials(self, state: SearchState) -> int:
        return schedule.paced_trials(state.problem.budget, state.schedule.phase(self._phase))


class RecipeRefining(RecipeTuning):
    """Tunes the recipe of the best architecture, and keeps to that one even if another takes the lead."""

    activity = "Refining hyperparameters"
    _stage = "refine"
    _phase = "refining"

    def _subject(self, state: SearchState) -> tuple[Architecture, list[Recipe]] | None:
        leader = state.history.leaderboard.leader()
        if not leader:
            return None
        started = state.started_in_round(self._stage)
        return (started[0] if started else leader.first).architecture, []
