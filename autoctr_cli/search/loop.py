"""The search loop: run the planner's trials on an executor and journal each result."""

import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path

from autoctr_cli.core.progress import Status
from autoctr_cli.executors.base import Failure, FailureStreak, Task
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.search.journal import FILES, TRIALS, Record, append_record, read_records, trim_torn_lines
from autoctr_cli.search.leaderboard import ScoredCandidate
from autoctr_cli.search.planner import Planner
from autoctr_cli.search.trial import StageName, Trial

log = logging.getLogger(__name__)

BEST = "best.json"
_ACTIVITIES: dict[StageName, str] = {
    "tune": "Tuning the recipe",
    "initial": "Sampling architectures",
    "search": "Searching architectures",
    "refine": "Refining the recipe",
    "reseed": "Re-seeding the leaders",
}


class Search:
    """A planner's trials as an executor's work. It replays the journal, and goes on from there.

    The caller holds the lock of `folder`.
    """

    def __init__(self, folder: Path, planner: Planner, evaluate: Callable[[Trial], Outcome]) -> None:
        self._folder, self.planner, self._evaluate = folder, planner, evaluate
        trim_torn_lines(folder)
        for record in (records := read_records(folder)):
            planner.tell(record)
        self._began = time.monotonic() - (records[-1].elapsed if records else 0.0)
        self._stage: StageName | None = None
        self._failures = FailureStreak()
        self._best: ScoredCandidate | None = None
        self._save_best()

    def next(self, running: list[Trial]) -> tuple[Trial, Task] | None:
        if not (trial := self.planner.ask(running, time.monotonic() - self._began)):
            return None
        self._stage = trial.stage
        return trial, functools.partial(self._evaluate, trial)

    def done(self, trial: Trial, result: Outcome | Failure) -> None:
        if isinstance(result, Failure):
            cost = self.planner.problem.data.plan(*trial.candidate).cost
            result = Outcome("failed", macs=cost.macs, params=cost.params, error=result.reason)
            log.warning("Trial %d of %s failed: %s", trial.id, FILES[trial.stage], result.error)
        record = Record(trial, result, time.monotonic() - self._began)
        append_record(self._folder, record)
        self.planner.tell(record)
        self._save_best()
        self._failures.note(result.error)

    def tick(self) -> float:
        budget, stage = self.planner.problem.budget, self._stage
        done, total = self.planner.architectures.count(()), budget.trials
        if stage and FILES[stage] != TRIALS:
            done = self.planner.history.ended[stage]
            total = max(done, budget.count(getattr(budget, stage)))  # a resumed search may repeat a stage
        activity, deadline = _ACTIVITIES[stage] if stage else "Starting", self._began + budget.seconds
        loss = self._best.loss if self._best else None
        Status(activity, done, total, loss, deadline - time.monotonic()).report()
        return deadline

    def _save_best(self) -> None:
        before, self._best = self._best, self.planner.history.leaderboard.best()
        if self._best and (not before or before.first.architecture != self._best.first.architecture):
            self._best.first.architecture.save(self._folder / BEST)
