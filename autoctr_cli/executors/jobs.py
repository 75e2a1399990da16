"""Run work that is no training trial on an executor, such as the calibration of the cost model.

Trials go through the loop of `search.loop`, to which a proposer may also hand a `Job`.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from autoctr_cli.core.progress import Status
from autoctr_cli.executors.base import Executor, Task, drive


@dataclass(frozen=True)
class Job:
    """A task that is built only when a worker is free for it, and a callback for its result.

    Building it late lets a job size its task to the time that is left, or skip it. Both callbacks run in the
    driver, so they need not be picklable.

    Attributes:
        activity: What the progress display says while the job runs.
        start: Returns the task, or None to skip the job.
        finish: Receives the task's result or a `Failure`. It is not called for a job that was skipped or that
            the deadline cut short.

    >>> from autoctr_cli.executors.in_process import InProcessExecutor
    >>> results = []
    >>> skipped = Job("Skipping", start=lambda: None, finish=results.append)
    >>> run_jobs(InProcessExecutor(), [skipped, Job.of("Adding", lambda: 1 + 2, results.append)])
    >>> results
    [3]
    """

    activity: str
    start: Callable[[], Task | None]
    finish: Callable[[Any], None]

    @classmethod
    def of(cls, activity: str, task: Task, finish: Callable[[Any], None]) -> "Job":
        """Return a job for a task that is already built, and so is never skipped."""
        return cls(activity, lambda: task, finish)


def run_jobs(
    executor: Executor, jobs: Iterable[Job], deadline: Callable[[], float] = lambda: math.inf
) -> None:
    """Start the jobs in order as workers become free, and return when all have ended or time is up.

    `deadline` returns the time, on the clock of `time.monotonic()`, at which to stop the running jobs and
    drop the rest. It is called again and again, so it may move as results come in.
    """
    drive(executor, _JobQueue(list(jobs), deadline))


class _JobQueue:
    """A list of jobs in the form of the `Work` that `drive` takes. Each job is the key of its own task."""

    def __init__(self, jobs: list[Job], deadline: Callable[[], float]) -> None:
        self._waiting = jobs
        self._deadline = deadline
        self._running: list[Job] = []
        self._done = 0

    def next(self) -> tuple[Job, Task] | None:
        """Return the first waiting job that does not decline, with its task."""
        while self._waiting:
            job = self._waiting.pop(0)
            if task := job.start():
                self._running.append(job)
                return job, task
        return None

    def done(self, job: Job, result: Any) -> None:
        """Hand a result to its job."""
        self._running.remove(job)
        self._done += 1
        job.finish(result)

    def tick(self) -> float:
        """Report progress under the activity of the newest running job, and return the deadline."""
        deadline = self._deadline()
        if self._running:
            total = self._done + len(self._running) + len(self._waiting)
            left = max(0.0, deadline - time.monotonic())
            Status(self._running[-1].activity, self._done, total, None, left).report()
        return deadline
