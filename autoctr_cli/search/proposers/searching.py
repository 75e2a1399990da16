"""The base classes of a search's proposers, which say how a search trains a trial and when one may start."""

import functools
import logging
import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job
from autoctr_cli.learners.base import LINEAR, TREES
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.model.entries import LibraryEntry, fit_entry
from autoctr_cli.search import schedule
from autoctr_cli.search.proposers.base import Proposer, failed
from autoctr_cli.search.proposers.widening import is_widening, widen_now, widening_job
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.training import Evaluator, learner_of
from autoctr_cli.search.trial import Trial

log = logging.getLogger(__name__)

# How many trials of each kind a verdict needs for each label, since their best stands in for a baseline.
REQUIRED_BASELINES = {TREES: 2, LINEAR: 1}


class SearchProposer(Proposer[SearchState]):
    """A proposer in a search. A subclass has to implement only `ask`.

    In the default search its trials become members of the blend. In any other they are only scored.
    """

    def learner(self, trial: Trial, state: SearchState) -> Learner:
        """Return the learner that fits one of its trials as a member."""
        return learner_of(trial)

    def task(self, trial: Trial, state: SearchState) -> Task:
        problem = state.problem
        data = state.data_for(trial)
        if not state.ensemble:
            return functools.partial(Evaluator(data, problem.hardware).evaluate, trial)
        learner = self.learner(trial, state)
        fit = functools.partial(fit_entry, learner, data, problem.hardware, trial.seed, folded=problem.folded)
        if learner.adapts_to_time:
            # Its seconds decide how many rows it takes, so the clock has a say only at the very end.
            seconds = min(_allowance(trial, state), schedule.LAST_TRIAL_SHARE * state.seconds_left)
            return functools.partial(fit, seconds=seconds)
        return functools.partial(fit, until=time.time() + state.seconds_left)

    def receive(self, trial: Trial, result: Outcome | LibraryEntry | Failure, state: SearchState) -> Outcome:
        if isinstance(result, Failure):
            log.warning("Trial %d of %s failed: %s", trial.id, trial.series, result.reason)
            cost = learner_of(trial).planned_cost(state.data_for(trial))
            return replace(failed(result), macs=cost.macs, params=cost.params)
        if isinstance(result, Outcome):
            return result
        assert state.ensemble
        if not result.report.outcome.stopped:
            state.ensemble.library.add(trial.name, result)
        return result.report.outcome

    def progress(self, state: SearchState) -> tuple[int, int]:
        return state.history.ended["initial"] + state.history.ended["search"], state.problem.budget.trials


class MemberProposer(SearchProposer):
    """A proposer in the default search. A subclass lists its `candidates`, and the first that fits is taken.

    If that reads features which the memory lacks, a job derives them first.

    Example::

        class Narrower(MemberProposer):
            def candidates(self, state, rng):
                if best := state.best_network:
                    yield replace(best.trial, stage="refine", recipe=replace(best.trial.recipe, width=4))
    """

    @abstractmethod
    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        """Yield the trials that it would like to start, the most wanted first. They need no id or seed."""

    def ask(self, state: SearchState, rng: np.random.Generator) -> Trial | Job | None:
        for trial in self.candidates(state, rng):
            if not (_has_room(trial, state) and self.has_time_for(trial, state)):
                continue
            if state.lacks_features(trial):
                if is_widening(state) or not _has_time_to_widen(trial, state):
                    continue
                if state.problem.features.widens_on_workers:
                    return widening_job(state, trial)
                widen_now(state, trial)
            return state.numbered(trial)
        return None

    def has_time_for(self, trial: Trial, state: SearchState) -> bool:
        """Tell whether a trial is expected to end before the deadline. A search's first always starts."""
        return _is_first(state) or expected_seconds(trial, state) <= state.seconds_left


def expected_seconds(trial: Trial, state: SearchState) -> float:
    """Return the real time that a trial needs. Trees and linear models make do with an allowance."""
    seconds = state.pace(trial.kind) * state.planned_seconds(trial)
    if learner_of(trial).adapts_to_time:
        return min(seconds, state.problem.trial_seconds / len(state.problem.labels))
    return schedule.SAFETY_MARGIN * seconds


def is_worth_trying(network: Trial, state: SearchState, length: float = 1.0) -> bool:
    """Tell whether a network meets the limits, and is not much slower than `length` trials or the best."""
    best = state.best_network
    usual = max(length * state.problem.trial_seconds, state.planned_seconds(best.trial) if best else 0.0)
    if not state.problem.is_allowed(network.candidate, state.data):
        return False
    return state.planned_seconds(network) <= schedule.LONG_TRIAL * usual


def seconds_for_last_network(network: Trial, state: SearchState) -> float:
    """Return the planned seconds that a network may have, if it is to end safely before the deadline."""
    return schedule.LAST_TRIAL_SHARE * state.seconds_left / state.pace(network.kind)


def _is_first(state: SearchState) -> bool:
    return not (state.records or state.running)


def _has_time_to_widen(trial: Trial, state: SearchState) -> bool:
    """Tell whether deriving the memory again is expected to leave the time for the trial that needs it."""
    seconds = state.problem.deriving_seconds + expected_seconds(trial, state)
    return _is_first(state) or seconds <= state.seconds_left


def _allowance(trial: Trial, state: SearchState) -> float:
    """Return the seconds of a trial of trees or of a linear model. The labels share such a trial's time."""
    allowances = state.schedule.allowances
    seconds = schedule.TRIAL_LENGTHS[trial.kind] * allowances.trial
    if trial.kind == TREES and len(state.history.members(TREES, trial.label)) < REQUIRED_BASELINES[TREES]:
        seconds = allowances.required_trees
    return seconds / len(state.problem.labels)


def _has_room(trial: Trial, state: SearchState) -> bool:
    """Tell whether the trial's stage has had fewer trials than `budget.trials`, so that every search ends."""
    labels = 1 if trial.label is None else len(state.problem.labels)
    most = max(state.problem.budget.trials, REQUIRED_BASELINES.get(trial.kind, 0))
    return state.started(trial.stage) < labels * most
