"""How long a search may take, and how that is shared among its stages."""

import math
from dataclasses import dataclass

from autoctr_cli.core.checked import Checked, Count, Positive, Share
from autoctr_cli.core.errors import UserError


@dataclass(frozen=True)
class Budget(Checked):
    trials: Count = 1500
    minutes: Positive | None = 60.0
    initial: Count = 100  # random architectures before the searcher's first proposal, at most
    tune: Share = 0.3
    refine: Share = 0.2
    reseed: Share = 0.12

    def __post_init__(self) -> None:
        if self.tune + self.refine + self.reseed > 0.9:
            raise UserError("budget.tune, budget.refine and budget.reseed must add up to 0.9 or less.")

    @property
    def seconds(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes

    def trial_seconds(self, workers: int, stretch: float = 1.0) -> float:
        """The most for one tuned trial: a twentieth of all the workers' time, and a tenth of the clock's.

        Halving may stretch that, up to a fifth of the clock's.
        """
        return self.seconds * min(stretch * min(workers / 20, 1 / 10), 1 / 5)

    def count(self, share: float) -> int:
        """The most trials for a stage with this share: it keeps pace with a small `trials`."""
        return round(share * min(2 * self.trials, 160))
