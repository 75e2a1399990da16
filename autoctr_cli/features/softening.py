"""Soften a number with a heavy tail, such as a play time, so that a few huge values cannot decide a mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr_cli.core.checked import Checked, Positive

_DIGITS = 6  # that are stored of a mean and a spread


def softened(numbers: np.ndarray, bend: float) -> np.ndarray:
    """Map numbers into the range from 0 to 1, in their order. Well below `bend`, this is a straight line.

    >>> softened(np.array([-30, 0, 10, 30, 1e9]), bend=10).round(3).tolist()
    [0.125, 0.5, 0.75, 0.875, 1.0]
    """
    return (1 + numbers / (np.abs(numbers) + bend)) / 2


@dataclass(frozen=True)
class Softening(Checked):
    """Where a column's numbers are bent, and the mean and the standard deviation of the results in training.

    >>> Softening.of(np.array([0.0, 10.0]), bend=10)
    Softening(bend=10.0, mean=0.625, spread=0.125)
    """

    bend: Positive
    mean: float = 0.5
    spread: Positive = 1.0

    @classmethod
    def of(cls, numbers: np.ndarray, bend: float) -> Self:
        """Measure some numbers, none of which is NaN. The bend is rounded, so that samples agree on it."""
        bend = float(f"{bend:.1g}")
        results = softened(numbers, bend)
        spread = float(f"{results.std():.{_DIGITS}g}") or 1.0
        return cls(bend, round(float(results.mean()), _DIGITS), spread)

    def standardised(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return sums of `counts` softened numbers as sums of standard deviations from the mean."""
        return (sums - self.mean * counts.astype(np.float64)) / self.spread
