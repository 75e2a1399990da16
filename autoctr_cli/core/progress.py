"""Progress reports of long-running work. They go to the log, so no caller has to pass a listener down."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

log = logging.getLogger(__name__)

_NO_LIMIT_SECONDS = 1e8  # about three years; some callers use a huge finite time to mean "no limit"
_command_deadline: ContextVar[float | None] = ContextVar("command_deadline", default=None)


@contextmanager
def counting_down(deadline: float) -> Iterator[None]:
    """Make every `Status` in this block report the time left of the whole command, not of its own stage.

    `deadline` is a reading of `time.monotonic()`, or infinity if the command has no time budget.
    """
    token = _command_deadline.set(deadline)
    try:
        yield
    finally:
        _command_deadline.reset(token)


@dataclass(frozen=True)
class Status:
    """A snapshot of how far an activity has come.

    Under a time budget, its text shows only time, because the clock and not the count ends the work:

    >>> print(Status("Searching", 11, 1500, 0.58552, seconds_left=75, seconds_elapsed=42))
    Searching: 0:42 elapsed, at most 1:15 left, best validation logloss 0.58552
    >>> print(Status("Searching", 11, 40, None, seconds_left=float("inf"), seconds_elapsed=42))
    Searching: 0:42 elapsed, 11 of 40 done
    """

    activity: str
    done: int  # finished trials or jobs
    total: int  # the most trials or jobs that the activity will run
    best_logloss: float | None  # on the validation rows
    seconds_left: float  # until the deadline; infinite if there is none
    seconds_elapsed: float | None = None  # since the command started; the display fills this in

    def report(self) -> None:
        """Log this status at the debug level, with the status itself as the record's message."""
        deadline = _command_deadline.get()
        if deadline is None:
            log.debug(self)
        else:
            log.debug(replace(self, seconds_left=deadline - time.monotonic()))

    def __str__(self) -> str:
        parts = []
        if self.seconds_elapsed is not None:
            parts.append(f"{_clock_text(self.seconds_elapsed)} elapsed")
        if self.seconds_left < _NO_LIMIT_SECONDS:
            parts.append(f"at most {_clock_text(self.seconds_left)} left")
        elif self.total > 1:
            parts.append(f"{self.done:,} of {self.total:,} done")
        if self.best_logloss is not None:
            parts.append(f"best validation logloss {self.best_logloss:.5f}")
        return f"{self.activity}: {', '.join(parts)}" if parts else self.activity


def _clock_text(duration: float) -> str:
    """Return a number of seconds as M:SS, or as H:MM:SS from an hour on."""
    minutes, seconds = divmod(max(0, round(duration)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"
