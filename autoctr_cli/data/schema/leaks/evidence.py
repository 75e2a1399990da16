"""Define what the leak checks work on: a sample's columns and label, and the signs that they find."""

import functools
from dataclasses import dataclass

import numpy as np

CHANCE = 1e-6  # the largest p-value that counts as evidence; a log may have thousands of columns
NEARLY_ALL = 0.95  # the share of the non-clicks that a column's resting values must cover
SURE = 0.98  # the click rate from which a set of rows counts as all clicks
_MOSTLY_CLICKS = 0.75  # above this click rate, the lack of a click is the rare event


@dataclass(frozen=True, eq=False)
class Column:
    """The sampled values of one input. A vector or a timestamp gives more than one input of the same name.

    >>> Column("price", np.array([1.5, np.nan])).is_numeric, Column("site", np.array([[2], [3]])).is_numeric
    (True, False)
    """

    name: str
    values: np.ndarray  # numbers as floats [rows], with NaN where missing, or ids [rows, slots]
    blank_ids: tuple[int, ...] = ()  # the ids of values that say "nothing", such as 0, false and no

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers, as opposed to vocabulary ids."""
        return self.values.ndim == 1


@dataclass(frozen=True, eq=False)
class Target:
    """One label of the sampled rows, with the rows' weights. Both classes must be present.

    >>> target = Target(np.array([True, False]), weights=np.array([1.0, 3.0]))
    >>> target.click_rate, target.inverted().click_rate
    (0.25, 0.75)
    """

    clicked: np.ndarray  # bool [rows]
    weights: np.ndarray  # [rows]: how much of the traffic each row stands for, in any unit
    # What the reasons that the user reads call the two classes.
    click_word: str = "clicks"
    non_click_word: str = "non-clicks"
    requests: np.ndarray | None = None  # [rows]: the number of each row's request, if the log has requests

    @functools.cached_property
    def click_rate(self) -> float:
        """The weighted share of the rows that are clicks."""
        return float(np.average(self.clicked, weights=self.weights))

    @property
    def mostly_clicks(self) -> bool:
        """Whether clicks are so common that a set of rows with nothing but clicks is no surprise."""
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
        return Target(~self.clicked, self.weights, self.non_click_word, self.click_word, self.requests)

    def describe_shares(self, marked: np.ndarray) -> str:
        """Return words for the weighted share of each class that the mask `marked` [rows] covers."""
        by_class = np.bincount(self.clicked, self.weights * marked) / np.bincount(self.clicked, self.weights)
        return (
            f"in {percent(by_class[1])} of the {self.click_word} "
            f"and in {percent(by_class[0])} of the {self.non_click_word}"
        )


@dataclass(frozen=True, eq=False)
class Sign:
    """A reason to suspect that a column is an outcome."""

    reason: str  # a clause for the user, such as "it is beyond a threshold in 90% of the clicks ..."
    # A mask [rows] of the rows that aroused the suspicion. The column is cleared if others explain them.
    # None means that the sign is too strong to be explained away.
    marked: np.ndarray | None = None


def percent(share: float) -> str:
    """Format a share as a percentage, with two significant digits if it is below 10%."""
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
