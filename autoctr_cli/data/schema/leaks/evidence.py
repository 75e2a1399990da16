"""What the search for leaks works on: a sample's columns and labels, and the signs that it finds in them."""

import functools
from dataclasses import dataclass

import numpy as np

CHANCE = 1e-6  # the largest p-value that counts as evidence; a log may have thousands of columns
NEARLY_ALL = 0.95
SURE = 0.98
_MOSTLY_CLICKS = 0.75


@dataclass(frozen=True, eq=False)
class Column:
    """The sampled values of one input. A vector or a timestamp gives several inputs of the same name."""

    name: str
    values: np.ndarray  # numbers as floats [rows], with NaN where missing, or ids [rows, slots]
    blank_ids: tuple[int, ...] = ()  # the ids of values that say "nothing", such as 0, false and no

    @property
    def is_numeric(self) -> bool:
        return self.values.ndim == 1


@dataclass(frozen=True, eq=False)
class Target:
    """One label of the sampled rows. Both classes must be present."""

    clicked: np.ndarray  # bool [rows]
    weights: np.ndarray  # how much of the traffic each row stands for, in any unit
    click_word: str = "clicks"
    non_click_word: str = "non-clicks"

    @functools.cached_property
    def click_rate(self) -> float:
        return float(np.average(self.clicked, weights=self.weights))

    @property
    def mostly_clicks(self) -> bool:
        """Whether rows that are all clicked are no surprise. The event may then be the lack of a click."""
        return self.click_rate > _MOSTLY_CLICKS

    @functools.cached_property
    def click_units(self) -> np.ndarray:
        """The weights, scaled so that the average sampled click weighs 1."""
        return self.weights / self.weights[self.clicked].mean(dtype=np.float64)

    @functools.cached_property
    def non_click_weight(self) -> float:
        """The weight of the average sampled non-click, in `click_units`."""
        return float(self.click_units[~self.clicked].mean())

    def inverted(self) -> "Target":
        """Return the target in which the lack of a click is the event."""
        return Target(~self.clicked, self.weights, self.non_click_word, self.click_word)

    def describe_shares(self, marked: np.ndarray) -> str:
        """Say in what share of each class the marked rows are."""
        by_class = np.bincount(self.clicked, self.weights * marked) / np.bincount(self.clicked, self.weights)
        return (
            f"in {percent(by_class[1])} of the {self.click_word} "
            f"and in {percent(by_class[0])} of the {self.non_click_word}"
        )


@dataclass(frozen=True, eq=False)
class Sign:
    """A reason to suspect a column."""

    reason: str
    # The rows that aroused the suspicion. The column is cleared if the other columns explain them.
    # None means that the sign is too strong to be explained away.
    marked: np.ndarray | None = None


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
