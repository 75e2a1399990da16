"""The cost of a network: the arithmetic that it does for one row, and its size."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cost:
    """The cost of a network or of a part of one. The costs of parts can be added.

    Attributes:
        macs: Multiply-accumulate operations for scoring one row.
        params: The number of parameters.
        width: The number of values for one row in the widest layer. A sum takes the larger width, and
            equality ignores it.

    >>> Cost(macs=100, params=110, width=10) + Cost(macs=10, params=11, width=1)
    Cost(macs=110, params=121, width=10)
    """

    macs: int = 0
    params: int = 0
    width: int = field(default=0, compare=False)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.macs + other.macs, self.params + other.params, max(self.width, other.width))
