"""What the labels of one network share, and what each has to itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from autoctr_cli.core.checked import Checked, Natural

_Units = Annotated[int, Field(ge=0, le=4096)]


@dataclass(frozen=True)
class Sharing(Checked):
    """By default, each label's head is one linear layer over what the blocks give."""

    reads: tuple[tuple[Natural, ...], ...] = ()  # for each label, its blocks; none stands for the usual ones
    tower: _Units = 0  # of a layer before each head
    experts: Annotated[int, Field(ge=0, le=16)] = 0  # layers side by side, which each label's gate mixes
    units: Annotated[_Units, Field(ge=1)] = 64  # of each expert

    def __post_init__(self) -> None:
        if self.experts and self.reads:
            raise ValueError('with "experts" the gates choose what a label reads, so leave out "reads"')

    def __bool__(self) -> bool:
        return self != Sharing()

    def blocks_read(self, usual: Sequence[int], labels: int) -> list[list[int]]:
        """For each label. One of the `usual` blocks that no label reads goes to them all."""
        own = [set(self.reads[n] if n < len(self.reads) else ()) or set(usual) for n in range(labels)]
        return [sorted(each | set(usual).difference(*own)) for each in own]

    def relinked(self, moved: Mapping[int, int]) -> "Sharing":
        """With the blocks at their new positions, and without those that have none."""
        reads = tuple(tuple(sorted(moved[n] for n in each if n in moved)) for each in self.reads)
        return replace(self, reads=reads if any(reads) else ())

    def describe(self) -> str:
        """Such as `experts[4x64] towers[32]`, or `heads(1|0,1)`."""
        reads = "|".join(",".join(map(str, each)) or "all" for each in self.reads)
        parts = [
            self.experts and f"experts[{self.experts}x{self.units}]",
            self.tower and f"towers[{self.tower}]",
            reads and f"heads({reads})",
        ]
        return " ".join(filter(None, parts))  # type: ignore[arg-type]
