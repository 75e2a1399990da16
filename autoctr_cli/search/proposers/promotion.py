"""Propose the best networks of a cheaper fidelity again, on all the rows and with whole embedding tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.fitting.network import NetworkLearner
from autoctr_cli.nn.training.recipe_space import rescale_recipe
from autoctr_cli.search.history import late_leaders
from autoctr_cli.search.proposers.searching import MemberProposer, seconds_for_last_network
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import PROMOTE, Record, Trial


class Promotion(MemberProposer):
    """Promotes up to as many networks as the model may hold, those with the most weight in the blend first.

    Beyond that number it promotes only the `late_leaders`, so that a longer search still improves the model.

    A network of a subsample goes on from its weights. One with hashed or pretrained embeddings starts anew.
    """

    activity = "Training on all the rows"

    def __init__(self) -> None:
        self._promoted: set[str | None] = set()  # the names of the parents

    def tell(self, record: Record) -> None:
        if record.trial.move == PROMOTE:
            self._promoted.add(record.trial.parent)

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        assert state.ensemble
        problem = state.problem
        networks = state.history.members(NETWORK)
        if state.started("promote") >= problem.size:
            networks = late_leaders(state.records, problem.size)
        promoted = self._promoted | {trial.parent for trial in state.running if trial.move == PROMOTE}

        def rank(record: Record) -> tuple[float, float]:
            return -state.blend.get(record.trial.name, 0.0), record.held_out_logloss or 0.0

        for record in sorted(networks, key=rank):
            parent = record.trial
            if parent.name in promoted or not state.ensemble.can_be_promoted(parent.name):
                continue
            recipe = problem.recipes.enforce(
                rescale_recipe(parent.recipe, problem.data.train_rows, problem.whole.train_rows)
            )
            trial = replace(
                parent, stage="promote", recipe=recipe, move=PROMOTE, parent=parent.name, thresholds=()
            )
            seconds = min(seconds_for_last_network(trial, state), state.schedule.allowances.promotion)
            yield state.shortened(trial, seconds)
            return  # a weaker network is not worth the last of the time

    def has_time_for(self, trial: Trial, state: SearchState) -> bool:
        """Start the first promotion whatever the time. The deadline squeezes its training if need be."""
        return not state.started("promote") or super().has_time_for(trial, state)

    def learner(self, trial: Trial, state: SearchState) -> Learner:
        assert state.ensemble
        assert trial.parent
        parent = state.ensemble.library.load(trial.parent)
        return NetworkLearner(trial.candidate, start=None if parent.report.is_provisional else parent.stored)

    def progress(self, state: SearchState) -> tuple[int, int]:
        return state.history.ended["promote"], max(state.problem.size, state.started("promote"))
