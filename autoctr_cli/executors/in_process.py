"""Run tasks in the calling process."""

from collections import deque
from typing import Any

from autoctr_cli.executors.base import Executor, Task, attempt


class InProcessExecutor(Executor):
    """An executor without workers: it runs the oldest task when asked for a result, and cannot stop it."""

    def __init__(self, workers: int = 1) -> None:
        self.workers, self._waiting = workers, deque[tuple[int, Task]]()

    def submit(self, ticket: int, task: Task) -> None:
        self._waiting.append((ticket, task))

    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        if not self._waiting:
            return []
        ticket, task = self._waiting.popleft()
        return [(ticket, attempt(task))]

    def close(self) -> None:
        self._waiting.clear()
