"""What one training scored and cost."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    """How a trial ended: its validation scores and its cost, or why it failed.

    >>> Outcome("failed", error="the loss became NaN").valid_logloss is None
    True
    """

    status: Literal["ok", "failed"]
    valid_logloss: float | None = None
    valid_auc: float | None = None
    macs: int = 0  # multiply-accumulates to score one row
    params: int = 0
    rows_seen: int = 0  # training rows, counted once for each epoch or each tree
    seconds: float = 0.0
    error: str | None = None
    rungs: tuple[float, ...] = ()  # under halving, the validation logloss at each rung that it reached
    stopped: bool = False  # whether it was pruned at the last of those rungs
