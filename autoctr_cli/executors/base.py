"""The contract of an executor, and the loop that keeps one busy.

The *driver* is the process that runs the command. It hands *tasks* to an executor, whose *workers* run them.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from autoctr_cli.core.errors import RunError, UserError

# A task is a call without arguments. It may run in another process, so it and its result must be picklable.
Task = Callable[[], Any]

MAX_FAILURES_IN_A_ROW = 5  # so many suggest a fault that every later trial would meet too
_MAX_REASON_LENGTH = 500  # characters; a failure's reason is stored with its trial
_TICK_SECONDS = 0.5  # the longest that `drive` waits for a result before it calls `Work.tick` again


@dataclass(frozen=True)
class Failure:
    """The value that replaces the result of a task that raised an exception or whose worker died.

    >>> attempt(lambda: 1 / 0)
    Failure(reason='ZeroDivisionError: division by zero')
    """

    reason: str
    user_error: str | None = field(default=None, repr=False)  # the whole message, if it raised a `UserError`


def attempt(task: Task) -> Any:
    """Run a task and return its result, or a `Failure` if it raises an exception."""
    try:
        return task()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"[:_MAX_REASON_LENGTH]
        return Failure(reason, str(error) if isinstance(error, UserError) else None)


class FailureStreak:
    """A count of consecutive failed trials, which stops a run whose trials keep failing.

    >>> streak = FailureStreak()
    >>> for _ in range(MAX_FAILURES_IN_A_ROW):
    ...     streak.note("out of memory")
    Traceback (most recent call last):
    autoctr_cli.core.errors.RunError: 5 trials in a row failed. The last: out of memory
    """

    _length = 0

    def note(self, error: str | None) -> None:
        """Record how a trial ended: with this error message, or with None if it succeeded.

        A success resets the count. Failure number `MAX_FAILURES_IN_A_ROW` raises a `RunError`.
        """
        self._length = 0 if error is None else self._length + 1
        if self._length >= MAX_FAILURES_IN_A_ROW:
            raise RunError(f"{self._length} trials in a row failed. The last: {error}")


class Executor(ABC):
    """A back end that runs tasks and returns their results in the order in which they finish.

    The caller gives each task a *ticket*, an integer that comes back with its result. A task that raises an
    exception, or whose worker dies, has a `Failure` as its result and leaves the other tasks unharmed.

    >>> from autoctr_cli.executors.in_process import InProcessExecutor
    >>> executor = InProcessExecutor()
    >>> executor.submit(7, lambda: "trained")
    >>> executor.collect(timeout=1.0)
    [(7, 'trained')]
    """

    workers: int  # how many tasks it can run at once

    @abstractmethod
    def submit(self, ticket: int, task: Task) -> None:
        """Start a task without waiting for it. The caller keeps at most `workers` tasks running."""

    @abstractmethod
    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        """Return (ticket, result) for tasks that have ended. Wait up to `timeout` seconds for the first.

        A `timeout` of 0 returns at once, with only the results that are already there.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop all running tasks at once and free their resources. New tasks can be submitted afterwards."""


class Work(Protocol):
    """A source of tasks for `drive`, which is told each result and may choose its next task accordingly.

    It labels each task with a *key* of its own choice, such as the trial that the task trains.
    """

    def next(self) -> tuple[Any, Task] | None:
        """Return (key, task) for the next task, or None if none should start now.

        If no task is running, None ends the work.
        """

    def done(self, key: Any, result: Any) -> None:
        """Receive the result of the task with this key, which is a `Failure` if the task failed."""

    def tick(self) -> float:
        """Report progress, and return the deadline on the clock of `time.monotonic()`.

        It is called before every step of the loop, so the deadline may move.
        """


def drive(executor: Executor, work: Work) -> None:
    """Keep the executor's workers busy with the tasks of `work`, until they run out or the deadline comes.

    Tasks that are still running at the deadline, or when an exception ends the loop, are stopped. `work` gets
    no result for them. It does get the results that are waiting at the deadline, which may have come in
    while it was busy with an earlier one.
    """
    running: dict[int, Any] = {}  # the key of each unfinished task, by ticket
    last_ticket = 0

    def hand_over_results(timeout: float) -> None:
        for ticket, result in executor.collect(timeout):
            work.done(running.pop(ticket), result)

    try:
        while True:
            seconds_left = work.tick() - time.monotonic()
            if seconds_left <= 0:
                if running:
                    hand_over_results(timeout=0.0)
                return
            has_free_worker = len(running) < executor.workers
            upcoming = work.next() if has_free_worker else None
            if upcoming:
                key, task = upcoming
                last_ticket += 1
                running[last_ticket] = key
                executor.submit(last_ticket, task)
            elif not running:
                return
            else:
                hand_over_results(min(seconds_left, _TICK_SECONDS))
    finally:
        if running:
            executor.close()
