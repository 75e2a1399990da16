"""Run a fixed list of jobs in order, each of which may decline for lack of time."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from autoctr_cli.core.progress import Status
from autoctr_cli.executors.base import Executor, Task, drive


@dataclass(frozen=True)
class Job:
    """A task that is made only when its turn comes, and what to do with its result."""

    activity: str
    start: Callable[[], Task | None]  # called when a worker is free
    finish: Callable[[Any], None]  # gets the result or a Failure; not called if the deadline ends the job

    @classmethod
    def of(cls, activity: str, task: Task, finish: Callable[[Any], None]) -> "Job":
        """A job that never declines."""
        return cls(activity, lambda: task, finish)


def run_jobs(
    executor: Executor, jobs: Iterable[Job], deadline: Callable[[], float] = lambda: math.inf
) -> None:
    drive(executor, _Queue(list(jobs), deadline))


class _Queue:
    """A list of jobs as the work that `drive` takes."""

    def __init__(self, jobs: list[Job], deadline: Callable[[], float]) -> None:
        self._waiting, self._deadline = jobs, deadline
        self._running: list[Job] = []
        self._done = 0

    def next(self, running: list[Job]) -> tuple[Job, Task] | None:
        while self._waiting:
            job = self._waiting.pop(0)
            if task := job.start():
                self._running.append(job)
                return job, task
        return None

    def done(self, job: Job, result: Any) -> None:
        self._running.remove(job)
        self._done += 1
        job.finish(result)

    def tick(self) -> float:
        deadline = self._deadline()
        if self._running:
            total = self._done + len(self._running) + len(self._waiting)
            left = max(0.0, deadline - time.monotonic())
            Status(self._running[-1].activity, self._done, total, None, left).report()
        return deadline
