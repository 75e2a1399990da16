"""Crosses: an embedding for each pair of values of two categorical columns."""

from dataclasses import dataclass
from typing import Self

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.features.base import BaseFeature, Reads
from autoctr_cli.features.layout import Column, HashedField
from autoctr_cli.features.schema import key_name

_ROOMY_SIZE = 4096  # up to this many ids, a table is made so large that hardly any pairs share one


@dataclass(frozen=True)
class Cross(Checked, BaseFeature):
    """Two categorical columns as one field. `dataset.crosses` and the search both make these.

    It has no state: each member hashes the pair from the two ids, and learns the embeddings as its own.

    >>> Cross.sized("user", "site", pairs=5000, max_size=65_536).size
    10001
    """

    first: str
    second: str
    size: Count  # the rows of its embedding table

    @classmethod
    def sized(cls, first: str, second: str, pairs: int, max_size: int) -> Self:
        """Return a cross with two ids for each of the `pairs` of values that are expected to occur."""
        return cls(first, second, min(max(2 * pairs, min(pairs**2, _ROOMY_SIZE)) + 1, max_size))

    def reads(self) -> Reads:
        return Reads(key=(self.first, self.second))

    def describe(self) -> str:
        return f"cross of {key_name((self.first, self.second))}"

    def columns(self) -> tuple[Column, ...]:
        return (HashedField((self.first, self.second), self.size),)
