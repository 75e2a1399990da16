"""What long work reports while it runs. It goes to the log, so no caller has to hand a listener down."""

import logging
from dataclasses import dataclass

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    """How far an activity has come."""

    activity: str
    done: int
    total: int
    best_logloss: float | None
    seconds_left: float  # until the deadline; infinite if there is none

    def report(self) -> None:
        log.debug(self)

    def __str__(self) -> str:
        parts = [f"{self.activity}: {self.done} of at most {self.total} done"]
        if self.best_logloss is not None:
            parts.append(f"best logloss {self.best_logloss:.5f}")
        if self.seconds_left < 1e8:
            parts.append("{}:{:02d} left".format(*divmod(max(0, round(self.seconds_left)), 60)))
        return ", ".join(parts)
