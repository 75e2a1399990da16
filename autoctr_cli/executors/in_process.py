"""An executor that runs tasks in the calling process, where a debugger or a profiler can see them."""

from collections import deque
from typing import Any

from autoctr_cli.executors.base import Executor, Task, attempt


class InProcessExecutor(Executor):
    """An executor without worker processes. It queues tasks, and runs one whenever it is asked for a result.

    A task that has started cannot be stopped, so it may overrun a deadline. `workers` only sets how many
    tasks the caller may queue.

    >>> executor = InProcessExecutor(workers=2)
    >>> executor.submit(1, lambda: "first")
    >>> executor.submit(2, lambda: "second")
    >>> executor.collect(timeout=1.0)
    [(1, 'first')]
    """

    def __init__(self, workers: int = 1) -> None:
        self.workers = workers
        self._waiting: deque[tuple[int, Task]] = deque()

    def submit(self, ticket: int, task: Task) -> None:
        """Queue a task. It runs in a later call of `collect`."""
        self._waiting.append((ticket, task))

    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        """Run the oldest queued task to its end, and return its ticket and its result.

        That may take longer than `timeout`. But a `timeout` of 0 asks not to wait, and so runs nothing.
        """
        if not (self._waiting and timeout):
            return []
        ticket, task = self._waiting.popleft()
        return [(ticket, attempt(task))]

    def close(self) -> None:
        """Drop the queued tasks."""
        self._waiting.clear()
