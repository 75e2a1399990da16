"""What long work reports while it runs. It goes to the log, so no caller has to hand a listener down."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

log = logging.getLogger(__name__)

_end: ContextVar[float | None] = ContextVar("end", default=None)


@contextmanager
def counting_down(deadline: float) -> Iterator[None]:
    """Report the time left of a whole command, on `time.monotonic()`, in place of that of its stages."""
    token = _end.set(deadline)
    try:
        yield
    finally:
        _end.reset(token)


@dataclass(frozen=True)
class Status:
    """How far an activity has come."""

    activity: str
    done: int
    total: int
    best_logloss: float | None
    seconds_left: float  # until the deadline; infinite if there is none

    def report(self) -> None:
        end = _end.get()
        log.debug(self if end is None else replace(self, seconds_left=end - time.monotonic()))

    def __str__(self) -> str:
        parts = [f"{self.activity}: {self.done} of at most {self.total} done"]
        if self.best_logloss is not None:
            parts.append(f"best logloss {self.best_logloss:.5f}")
        if self.seconds_left < 1e8:
            minutes, seconds = divmod(max(0, round(self.seconds_left)), 60)
            clock = f"{minutes // 60}:{minutes % 60:02d}" if minutes >= 60 else minutes
            parts.append(f"at most {clock}:{seconds:02d} left")
        return ", ".join(parts)
