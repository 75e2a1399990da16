"""What one training scored and cost."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    """What a trial scored and cost, or why it failed."""

    status: Literal["ok", "failed"]
    valid_logloss: float | None = None
    valid_auc: float | None = None
    macs: int = 0
    params: int = 0
    rows_seen: int = 0
    seconds: float = 0.0
    error: str | None = None
    rungs: tuple[float, ...] = ()  # under halving, the validation logloss at each rung that it reached
    stopped: bool = False  # whether it ended at the last of them
