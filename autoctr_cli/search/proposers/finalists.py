"""Propose what a final fit trains: a recipe if one is needed, and then the finalists on fresh seeds."""

import functools
import itertools
import logging
import math
import time
from dataclasses import replace

import numpy as np

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.model.entries import LibraryEntry, fit_entry
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search import schedule
from autoctr_cli.search.final_fit import FinalFit, FinalState
from autoctr_cli.search.proposers.base import ListProposer, Proposer, failed
from autoctr_cli.search.recipe_tuning import RecipeTuner
from autoctr_cli.search.training import Evaluator, learner_of
from autoctr_cli.search.trial import RECIPE, Trial

log = logging.getLogger(__name__)

_REPEAT_PENALTY = 2.5  # in ranks: a candidate's next seed comes before a candidate this much further down


class FinalTuning(Proposer[FinalState]):
    """Tunes a recipe on the first finalist, one trial at a time, for data that the search has not seen."""

    activity = "Tuning hyperparameters"

    def __init__(self) -> None:
        self._tuner: RecipeTuner | None = None
        self._untuned: list[Candidate] = []

    def ask(self, state: FinalState, rng: np.random.Generator) -> Trial | None:
        if _is_tuning(state) or state.started("final"):
            return None
        fit = state.fit
        seconds_left = state.seconds_left_of("tuning")
        if self._tuner is None:
            self._untuned = state.candidates
            self._tuner = RecipeTuner(
                self._untuned[0].architecture,
                fit.recipes,
                fit.settings.limits,
                fit.workers.cost_model,
                fit.data,
                state.seed,
                seconds_left,
            )
        recipe = self._tuner.ask(seconds_left, rng)
        if not recipe:
            return None
        return state.numbered(Trial.of_network("tune", self._untuned[0]._replace(recipe=recipe), move=RECIPE))

    def task(self, trial: Trial, state: FinalState) -> Task:
        assert self._tuner
        evaluator = Evaluator(self._tuner.data, state.fit.workers.hardware, state.seconds_left_of("tuning"))
        return functools.partial(evaluator.evaluate, trial)

    def receive(self, trial: Trial, result: Outcome | Failure, state: FinalState) -> Outcome:
        assert self._tuner
        outcome = failed(result) if isinstance(result, Failure) else result
        if outcome.error:
            log.warning("A trial of the tuning failed: %s", outcome.error)
        self._tuner.tell(trial.recipe, outcome.valid_logloss)
        if best := self._tuner.best:
            recipe = self._tuner.for_all_rows(best.recipe)
            tuned = [candidate._replace(recipe=recipe) for candidate in self._untuned]
            state.candidates = state.fit.within_limits(tuned)
        return outcome

    def progress(self, state: FinalState) -> tuple[int, int]:
        return state.history.ended["tune"], schedule.MAX_TUNING_TRIALS


class FinalMembers(ListProposer[FinalState]):
    """The base of the lists whose trials join a final fit's library, each if it can end within its phase.

    The first network starts whatever the time. It is squeezed into the time if the user has set one.
    Otherwise the loop waits for it, even if another worker has meanwhile delivered a hurried network.
    """

    activity = "Training the finalists"
    _phase = "finalists"
    _unhurried: Trial | None = None  # the first network of a final fit without a time limit

    def learner(self, trial: Trial) -> Learner:
        """Return the learner that fits one of its trials."""
        return learner_of(trial)

    def is_ready(self, state: FinalState) -> bool:
        return not _is_tuning(state)

    def should_start(self, trial: Trial, state: FinalState) -> bool:
        if trial.kind == NETWORK and state.needs_first_network:
            return True
        seconds_left = self._seconds_for(trial, state)
        expected = self._planned_seconds(trial, state)
        if self.learner(trial).adapts_to_time:
            expected = min(
                expected, schedule.OTHER_MEMBER_EXPECTED_SHARE * state.seconds_left_of(self._phase)
            )
        return seconds_left > 0 and state.pace * expected <= seconds_left

    def task(self, trial: Trial, state: FinalState) -> Task:
        fit = state.fit
        until = time.time() + self._seconds_for(trial, state)
        least = 0.0
        if trial.kind == NETWORK and state.needs_first_network:
            least = schedule.FIRST_NETWORK_SECONDS
            if not fit.is_timed:
                least = math.inf
                self._unhurried = trial
        learner = self.learner(trial)
        return functools.partial(
            fit_entry, learner, fit.data, fit.workers.hardware, trial.seed, until=until, seconds=least
        )

    def receive(self, trial: Trial, result: LibraryEntry | Failure, state: FinalState) -> Outcome:
        if isinstance(result, Failure):
            log.warning("A finalist failed: %s", result.reason)
            state.cause = result.reason
            return failed(result)
        state.fit.library.drop_folds()
        state.fit.library.add(trial.name, result)
        outcome = result.report.outcome
        state.pace = (state.pace + outcome.seconds / self._planned_seconds(trial, state)) / 2
        return outcome

    def owes_result(self, state: FinalState) -> bool:
        return not state.fit.has_network or self._unhurried in state.running

    def _seconds_for(self, trial: Trial, state: FinalState) -> float:
        """Return the seconds in which a trial has to end. A learner that would use them all gets fewer."""
        seconds = state.seconds_left_of(self._phase)
        if self.learner(trial).adapts_to_time:
            return min(seconds, schedule.OTHER_MEMBERS_SHARE * state.seconds_left)
        return seconds

    def _planned_seconds(self, trial: Trial, state: FinalState) -> float:
        return self.learner(trial).seconds(state.fit.data, state.fit.workers.cost_model)


class FirstFinalist(FinalMembers):
    """Proposes the best finalist, so that there is a model before the baselines take their time."""

    def trials(self, state: FinalState) -> list[Trial]:
        return _network_trials(state)[:1]

    def _seconds_for(self, trial: Trial, state: FinalState) -> float:
        """Leave the baselines their share of the time, if they have to wait for this worker."""
        seconds = super()._seconds_for(trial, state)
        if state.fit.workers.executor.workers > 1:
            return seconds
        return min(seconds, (1 - state.schedule.baselines_share) * state.seconds_left)


class FurtherFinalists(FinalMembers):
    """Proposes the trees and linear models of the source, and then the remaining networks."""

    def __init__(self, fit: FinalFit) -> None:
        super().__init__()
        is_left_by_search = fit.finalists.searched and fit.has_network
        has_use_for_others = fit.settings.ensemble > 1 or fit.distils
        self._others = fit.finalists.others if has_use_for_others and not is_left_by_search else ()

    def trials(self, state: FinalState) -> list[Trial]:
        networks = _network_trials(state)
        others = [_numbered(trial, number, state) for number, trial in enumerate(self._others, len(networks))]
        return [*others, *networks[1:]]


def _network_trials(state: FinalState) -> list[Trial]:
    """Return the networks in the order of their training. The better candidates get more seeds."""
    count = state.fit.networks_wanted
    runs = itertools.product(range(len(state.candidates)), range(count))
    order = sorted((rank + _REPEAT_PENALTY * repeat, rank) for rank, repeat in runs)[:count]
    trials = (Trial.of_network("final", state.candidates[rank]) for _, rank in order)
    return [_numbered(trial, number, state) for number, trial in enumerate(trials)]


def _numbered(trial: Trial, number: int, state: FinalState) -> Trial:
    return replace(trial, id=number, stage="final", seed=derive_seed(state.seed, "final", number + 1))


def _is_tuning(state: FinalState) -> bool:
    return any(trial.stage == "tune" for trial in state.running)
