"""Which parts of a multi-label network its labels share, and which parts each label has to itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from autoctr_cli.core.checked import Checked, Natural

_Units = Annotated[int, Field(ge=0, le=4096)]


@dataclass(frozen=True)
class Sharing(Checked):
    """The layers between a network's blocks and the heads of its labels.

        blocks -> [shared experts, mixed by each label's gate] -> [each label's tower] -> each label's head

    By default both bracketed parts are absent, and every head reads the same blocks.

    Attributes:
        reads: The positions of the blocks that each label reads. An empty or missing entry stands for the
            default blocks, which are those that a single head would read.
        tower: The units of a ReLU layer that each label has before its head, or 0 for no such layer.
        experts: The number of expert layers in a multi-gate mixture of experts, or 0 for no mixture.
        units: The units of each expert.

    Example:
        >>> Sharing(tower=32, experts=4).describe()
        'experts[4x64] towers[32]'
        >>> Sharing(reads=((0,), (1,))).blocks_read(usual=[1, 2], labels=2)
        [[0, 2], [1, 2]]
    """

    reads: tuple[tuple[Natural, ...], ...] = ()
    tower: _Units = 0
    experts: Annotated[int, Field(ge=0, le=16)] = 0
    units: Annotated[_Units, Field(ge=1)] = 64

    def __post_init__(self) -> None:
        if self.experts and self.reads:
            raise ValueError('with "experts" the gates choose what a label reads, so leave out "reads"')

    def __bool__(self) -> bool:
        """Tell whether anything differs from the default."""
        return self != Sharing()

    def blocks_read(self, usual: Sequence[int], labels: int) -> list[list[int]]:
        """Return the positions of the blocks that each of so many `labels` reads.

        `usual` holds the default blocks, from `Architecture.head_blocks`. Any of them that no label reads
        goes to all the labels, so that no block is left without a reader.
        """
        chosen = []
        for label in range(labels):
            listed = self.reads[label] if label < len(self.reads) else ()
            chosen.append(set(listed or usual))
        unread = set(usual).difference(*chosen)
        return [sorted(positions | unread) for positions in chosen]

    def relinked(self, moved: Mapping[int, int]) -> "Sharing":
        """Return the sharing with `reads` renumbered after blocks have been moved or removed.

        `moved` maps old positions to new ones. A position that it lacks is removed.
        """
        reads = tuple(
            tuple(sorted(moved[position] for position in positions if position in moved))
            for positions in self.reads
        )
        return replace(self, reads=reads if any(reads) else ())

    def describe(self) -> str:
        """Return a short description, such as `experts[4x64] towers[32]` or `heads(1|0,1)`."""
        parts = []
        if self.experts:
            parts.append(f"experts[{self.experts}x{self.units}]")
        if self.tower:
            parts.append(f"towers[{self.tower}]")
        if self.reads:
            reads = "|".join(",".join(map(str, positions)) or "all" for positions in self.reads)
            parts.append(f"heads({reads})")
        return " ".join(parts)
