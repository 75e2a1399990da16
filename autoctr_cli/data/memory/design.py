"""What a memory counts and keeps, and how its tallies become a model's inputs."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, Natural, Positive

Key = tuple[str, ...]  # columns. The key of none counts all the rows

AGE_BINS = 32


@dataclass(frozen=True)
class Histories(Checked):
    """Each user's latest clicks, and apart from those their latest other rows."""

    user: str
    columns: tuple[str, ...]  # whose ids each entry keeps: the item, and some that describe it
    length: Count


@dataclass(frozen=True)
class MemoryDesign(Checked):
    """A memory without its content. Times are in microseconds."""

    keys: tuple[Key, ...]
    click_rate: Annotated[float, Field(gt=0, lt=1)]  # towards which rates are pulled
    max_values: Count
    time: str | None = None  # without one, there are only counts and rates over all the rows
    calendar: bool = True
    lag: Count | None = None  # how much older a row must be to be seen; None for a frozen memory
    half_lives: tuple[Positive, ...] = ()
    latest_rows: tuple[Positive, ...] = ()  # a row's weight falls to 1/e after so many more of its value
    span: Natural = 0  # of the training rows; what never happened is ten times as old
    histories: Histories | None = None
    means: tuple[float, ...] = ()  # with `scales`, of the features on the training rows
    scales: tuple[Positive, ...] = ()

    @property
    def hashed(self) -> list[str]:
        """The columns whose values it tells apart."""
        user = [self.histories.user] if self.histories else []
        return list(dict.fromkeys([*(name for key in self.keys for name in key), *user]))

    @property
    def table_keys(self) -> list[Key]:
        """The key of each of a memory's tables."""
        return [*self.keys, *([(self.histories.user,)] if self.histories else [])]

    @functools.cached_property
    def tallies(self) -> int:
        """How many a key has."""
        return 2 * self.sums + 2 * bool(self.time)

    @property
    def sums(self) -> int:
        """How many pairs of rows and clicks a key's tallies begin with. Two ages follow, if it has a time."""
        return 1 + len(self.half_lives) + len(self.latest_rows)

    @property
    def half_life_shares(self) -> tuple[float, ...]:
        """Of the span, which is how a candidate names them."""
        return tuple(float(f"{each / self.span:.9g}") for each in self.half_lives)

    @property
    def key_features(self) -> list[str]:
        """What each key gives, in the order of `features`."""
        spans = ["all time", *(f"half-life {each / 1e6:.3g}s" for each in self.half_lives)]
        latest = [f"latest {each:g} rows" for each in self.latest_rows]
        counts = [f"{what}, {span}" for span in spans for what in ("rows", "clicks")]
        ages = ["time since a row", "time since a click"] * bool(self.time)
        return [*counts, *(f"rate, {span}" for span in (*spans, *latest)), *ages]

    @functools.cached_property
    def history_slots(self) -> int:
        """For clicks and then for other rows: each column's ids and then the ages, all newest first."""
        return 2 * (len(self.histories.columns) + 1) * self.histories.length if self.histories else 0

    def features(self, tallies: np.ndarray) -> np.ndarray:
        """[rows, keys, tallies] as [rows, features]: logarithms of counts and ages, rates as log-odds."""
        found = kernels().before_logarithm(np.ascontiguousarray(tallies), *self._terms)
        return np.log(found, out=found)

    def standardised(self, features: np.ndarray) -> np.ndarray:
        return (
            kernels().standardised(np.ascontiguousarray(features), self._moments) if self.means else features
        )

    @functools.cached_property
    def _terms(self) -> tuple[int, int, np.ndarray, float]:
        """The prior has one row of the rarer class."""
        rate = self.click_rate
        prior = np.array([share * (1 / min(rate, 1 - rate)) for share in (rate, 1 - rate)], np.float32)
        return 2 * (1 + len(self.half_lives)), self.sums, prior, 10 * self.span / 1e6

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return np.array([self.means, self.scales], np.float32)


@functools.cache
def kernels() -> Any:
    """Late, because numba takes long to import."""
    from autoctr_cli.data.memory import kernels

    return kernels


def key_name(key: Key) -> str:
    return " & ".join(key) or "all rows"
