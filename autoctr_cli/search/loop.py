"""The search loop: run the planner's trials on an executor and journal each result."""

import functools
import logging
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from autoctr_cli.core.progress import Status, Watcher
from autoctr_cli.evaluation.trial import Outcome, StageName, Trial
from autoctr_cli.executors.base import Executor, Failure, FailureStreak, Task, drive
from autoctr_cli.runs.journal import FILES, Record, append_record, read_records, trim_torn_lines
from autoctr_cli.search.leaderboard import finalists
from autoctr_cli.search.planner import Planner
from autoctr_cli.space.architecture import Architecture

log = logging.getLogger(__name__)

BEST = "best.json"
_ACTIVITIES: dict[StageName, str] = {
    "tune": "Tuning the recipe",
    "initial": "Sampling architectures",
    "search": "Searching architectures",
    "refine": "Refining the recipe",
    "reseed": "Re-seeding the leaders",
}


def run_search(
    folder: Path, planner: Planner, evaluate: Callable[[Trial], Outcome], executor: Executor, watch: Watcher
) -> list[Record]:
    """Replay the journal in `folder` and go on from there. The caller holds the folder's lock."""
    trim_torn_lines(folder)
    for record in read_records(folder):
        planner.tell(record)
    drive(executor, _Sitting(folder, planner, evaluate, watch))
    return planner.records


class _Sitting:
    """One uninterrupted stretch of a search."""

    def __init__(
        self, folder: Path, planner: Planner, evaluate: Callable[[Trial], Outcome], watch: Watcher
    ) -> None:
        self._folder, self._planner, self._evaluate, self._watch = folder, planner, evaluate, watch
        self._origin = time.monotonic() - max((record.elapsed for record in planner.records), default=0.0)
        self._stage: StageName | None = None
        self._failures = FailureStreak()
        self._best: Architecture | None = None
        self._take_stock()

    def next(self, running: list[Trial]) -> tuple[Trial, Task] | None:
        trial = self._planner.next(running, time.monotonic() - self._origin)
        if trial is None:
            return None
        self._stage = trial.stage
        return trial, functools.partial(self._evaluate, trial)

    def done(self, trial: Trial, result: Outcome | Failure) -> None:
        if isinstance(result, Failure):
            cost = self._planner.brief.bench.plan(trial.architecture, trial.recipe).cost
            result = Outcome("failed", macs=cost.macs, params=cost.params, error=result.reason)
            log.warning("Trial %d of %s failed: %s", trial.id, FILES[trial.stage], result.error)
        record = Record(trial, result, time.monotonic() - self._origin)
        append_record(self._folder, record)
        self._planner.tell(record)
        self._take_stock()
        self._failures.note(result.error)

    def tick(self) -> float:
        budget = self._planner.brief.budget
        deadline = self._origin + budget.seconds
        shares = {"tune": budget.tune, "refine": budget.refine, "reseed": budget.reseed}
        done, total = self._ended["initial"] + self._ended["search"], budget.trials
        if self._stage is not None and self._stage in shares:
            done = self._ended[self._stage]
            total = max(done, budget.count(shares[self._stage]))  # a resumed search may repeat a stage
        activity = _ACTIVITIES[self._stage] if self._stage else "Starting"
        self._watch(Status(activity, done, total, self._loss, deadline - time.monotonic()))
        return deadline

    def _take_stock(self) -> None:
        records = self._planner.records
        self._ended = Counter(record.trial.stage for record in records)
        leader = next(iter(finalists(records)), None)
        self._loss = leader.loss if leader else None
        if leader and leader.architecture != self._best:
            self._best = leader.architecture
            self._best.save(self._folder / BEST)
