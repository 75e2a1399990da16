"""The contract of an executor, and the loop that keeps one busy."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from autoctr_cli.core.errors import RunError

Task = Callable[[], Any]  # must be picklable, as must its result

MAX_FAILURES_IN_A_ROW = 5
_TICK = 0.5


@dataclass(frozen=True)
class Failure:
    """What stands in for the result of a task that raised or whose worker died."""

    reason: str


def attempt(task: Task) -> Any:
    try:
        return task()
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}"[:500])


class FailureStreak:
    """A count of the trials that failed in a row, which stops a run when they keep failing."""

    _length = 0

    def note(self, error: str | None) -> None:
        """`error` is None for a trial that succeeded."""
        self._length = 0 if error is None else self._length + 1
        if self._length >= MAX_FAILURES_IN_A_ROW:
            raise RunError(f"{self._length} trials in a row failed. The last: {error}")


class Executor(ABC):
    """A back end that runs tasks, and returns each result under the ticket that its task came with."""

    workers: int

    @abstractmethod
    def submit(self, ticket: int, task: Task) -> None:
        """Start a task. The caller keeps at most `workers` of them running."""

    @abstractmethod
    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        """The tickets and results of tasks that have ended, waiting up to `timeout` for the first."""

    @abstractmethod
    def close(self) -> None:
        """Stop all running tasks at once, and free what they hold. Later tasks can still be submitted."""


class Work(Protocol):
    """A source of tasks that is told their results."""

    def next(self, running: list[Any]) -> tuple[Any, Task] | None:
        """A key and a task to start beside the `running` keys, or None if there is none now."""

    def done(self, key: Any, result: Any) -> None: ...

    def tick(self) -> float:
        """Called often, to show progress. Returns the `time.monotonic()` at which to give up."""


def drive(executor: Executor, work: Work) -> None:
    """Run tasks until there are no more or the deadline comes, which also ends the running ones."""
    running: dict[int, Any] = {}
    tickets = 0
    try:
        while (left := work.tick() - time.monotonic()) > 0:
            if len(running) < executor.workers and (job := work.next(list(running.values()))):
                tickets += 1
                running[tickets] = job[0]
                executor.submit(tickets, job[1])
            elif not running:
                return
            else:
                for ticket, result in executor.collect(min(left, _TICK)):
                    work.done(running.pop(ticket), result)
    finally:
        if running:
            executor.close()
