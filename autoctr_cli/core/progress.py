"""What long work tells its caller while it runs."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    activity: str
    done: int
    total: int
    best_logloss: float | None
    seconds_left: float  # until the deadline; infinite if there is none


Watcher = Callable[[Status], None]


def unwatched(_: Status) -> None:
    pass
