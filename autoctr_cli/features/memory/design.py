"""What a memory counts and keeps, and how its tallies become a model's inputs."""

import functools
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, Natural, Positive

Key = tuple[str, ...]  # columns. The key of none counts all the rows

AGE_BINS = 32
_Rate = Annotated[float, Field(gt=0, lt=1)]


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
    click_rate: _Rate  # towards which rates are pulled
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
    other_rates: tuple[_Rate, ...] = ()  # of the labels after the main one, which it counts alike
    stale_share: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of the training rows, which saw an unfed memory
    stale_after: Count = 1  # a live memory that has had no row for longer than this is reported as stale

    @functools.cached_property
    def rates(self) -> tuple[float, ...]:
        return self.click_rate, *self.other_rates

    @property
    def longest_outage(self) -> int:
        """The longest time without feeding that training simulates, or 0 if it simulates none."""
        return self.span // 2 if self.stale_share else 0

    def of_label(self, label: int) -> "MemoryDesign":
        """That of a memory which counts this label alone."""
        return replace(self, click_rate=self.rates[label], other_rates=(), means=(), scales=())

    @property
    def hashed(self) -> list[str]:
        """The columns whose values it tells apart."""
        user = [self.histories.user] if self.histories else []
        return list(dict.fromkeys([*(name for key in self.keys for name in key), *user]))

    @functools.cached_property
    def counted(self) -> list[tuple[Key, int]]:
        """The key and the label of each table of sums."""
        return [(key, label) for key in self.keys for label in range(len(self.rates))]

    @property
    def tables(self) -> list[tuple[Key, int]]:
        """Those, and then that of the histories, which follow the main label."""
        return [*self.counted, *([((self.histories.user,), 0)] if self.histories else [])]

    @functools.cached_property
    def tallies(self) -> int:
        """How many a table has."""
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
        names = [*counts, *(f"rate, {span}" for span in (*spans, *latest)), *ages]
        return [name + f", label {n}" * bool(n) for n in range(len(self.rates)) for name in names]

    @functools.cached_property
    def history_slots(self) -> int:
        """For clicks and then for other rows: each column's ids and then the ages, all newest first."""
        return 2 * (len(self.histories.columns) + 1) * self.histories.length if self.histories else 0

    def features(self, tallies: np.ndarray) -> np.ndarray:
        """[rows, tables, tallies] of whole keys as [rows, features]: log counts, log ages and log-odds."""
        found = kernels().before_logarithm(np.ascontiguousarray(tallies), *self._terms)
        return np.log(found, out=found)

    def standardised(self, features: np.ndarray) -> np.ndarray:
        return (
            kernels().standardised(np.ascontiguousarray(features), self._moments) if self.means else features
        )

    @functools.cached_property
    def _terms(self) -> tuple[int, int, np.ndarray, float]:
        """The prior has one row of the rarer class."""
        shares = [[share * (1 / min(rate, 1 - rate)) for share in (rate, 1 - rate)] for rate in self.rates]
        prior = np.array(shares, np.float32)
        return 2 * (1 + len(self.half_lives)), self.sums, prior, 10 * self.span / 1e6

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return np.array([self.means, self.scales], np.float32)


@functools.cache
def kernels() -> Any:
    """Late, because numba takes long to import."""
    from autoctr_cli.features.memory import kernels

    return kernels


def key_name(key: Key) -> str:
    return " & ".join(key) or "all rows"
