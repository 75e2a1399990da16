"""Propose the baselines: LightGBM first and alone, and the others side by side."""

import functools
import math
import time
from dataclasses import replace

from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.fitting.trees import TunedTreeLearner
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.search import schedule
from autoctr_cli.search.baseline_fitter import Predictions
from autoctr_cli.search.baselines import LIGHTGBM, BaselineSuite
from autoctr_cli.search.proposers.base import ListProposer, failed
from autoctr_cli.search.state import RunState
from autoctr_cli.search.trial import Trial


class _Baselines(ListProposer[RunState]):
    """Takes baselines off a suite's list of those that are pending, and gives the suite their results."""

    def __init__(self, suite: BaselineSuite) -> None:
        super().__init__()
        self._suite = suite
        self._budget_shares: dict[str, float] = {}  # by name, the part of the command's time that each got

    def receive(self, trial: Trial, result: Predictions | Failure, state: RunState) -> Outcome:
        if isinstance(result, Failure):
            self._suite.results.left_out[trial.kind] = f"failed: {result.reason}"
            return failed(result)
        scores = self._suite.record(trial.kind, result, self._budget_shares[trial.kind])
        return Outcome("ok", scores.valid.logloss, scores.valid.auc, result.macs)

    def _trial(self, name: str, state: RunState) -> Trial:
        number = self._suite.names.index(name)
        return replace(Trial.of_kind("baseline", name, FeatureSet()), id=number, seed=state.seed)


class LightGbmBaseline(_Baselines):
    """Proposes LightGBM, if it is pending. It has the threads of all the workers, so nothing runs beside it.

    A verdict means little without it, which is why it has its time before anything else can take that.
    """

    activity = "Training LightGBM"

    def trials(self, state: RunState) -> list[Trial]:
        return [self._trial(LIGHTGBM, state)] if self._suite.pending.pop(LIGHTGBM, None) else []

    def task(self, trial: Trial, state: RunState) -> Task:
        suite = self._suite
        allowances = state.schedule.allowances
        self._budget_shares[LIGHTGBM] = max(
            schedule.LIGHTGBM_SHARE, allowances.lightgbm_tuning / suite.seconds
        )
        tuning_seconds = allowances.lightgbm_tuning / suite.labels
        learner = TunedTreeLearner(tuning_seconds, suite.workers.count, suite.tree_features)
        return functools.partial(suite.fitter.fit, learner, trial.seed, allowances.lightgbm, math.inf)

    def is_waiting(self, state: RunState) -> bool:
        return any(trial.kind == LIGHTGBM for trial in state.running)

    def owes_result(self, state: RunState) -> bool:
        return LIGHTGBM in self._suite.pending or self.is_waiting(state)


class OtherBaselines(_Baselines):
    """Proposes all the pending baselines, and divides the schedule's time for baselines among them.

    Those that the verdict needs are trained even if a search has left them no time.

    Args:
        suite: The baselines.
        phase: The name of the phase by whose end they have to be done.
        skips_costly: Whether to leave out those that their share of the time would make straw men of.
    """

    activity = "Training baselines"

    def __init__(self, suite: BaselineSuite, phase: str, skips_costly: bool = True) -> None:
        super().__init__(suite)
        self._phase = phase
        self._skips_costly = skips_costly
        self._seconds: dict[str, float] = {}

    def trials(self, state: RunState) -> list[Trial]:
        suite = self._suite
        planned = state.schedule.baselines_share * state.seconds_left
        possible = schedule.BEFORE_DEADLINE * state.seconds_left_of(self._phase)
        worker_seconds = suite.workers.executor.workers * min(planned, possible)
        if self._skips_costly:
            suite.leave_out_costly(worker_seconds)
        self._seconds = {
            name: max(
                suite.weight(name) * worker_seconds,
                suite.required_seconds(name),
                schedule.MIN_BASELINE_SECONDS,
            )
            for name in suite.pending
        }
        self._budget_shares = {name: seconds / suite.seconds for name, seconds in self._seconds.items()}
        return [self._trial(name, state) for name in suite.pending]

    def task(self, trial: Trial, state: RunState) -> Task:
        suite = self._suite
        name = trial.kind
        until = time.time() + state.seconds_left_of(self._phase)
        fit = functools.partial(suite.fitter_of(name).fit, least_seconds=suite.required_seconds(name))
        return functools.partial(fit, suite.pending.pop(name), trial.seed, self._seconds[name], until)

    def owes_result(self, state: RunState) -> bool:
        running = [trial.kind for trial in state.running if trial.stage == "baseline"]
        return any(map(self._suite.required_seconds, [*self._suite.pending, *running]))
