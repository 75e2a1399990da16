"""What a network costs to run and to hold."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cost:
    """The work and the size of a network, or of a part of one."""

    macs: int = 0  # multiply-accumulates per example
    params: int = 0
    width: int = field(default=0, compare=False)  # values per example in the widest layer

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.macs + other.macs, self.params + other.params, max(self.width, other.width))
