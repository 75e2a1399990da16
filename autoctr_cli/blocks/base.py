"""The contract of a block type."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from torch import nn

from autoctr_cli.schema import Checked

Option = int | float | str


@dataclass(frozen=True)
class Shape:
    """What flows along links: `dense` plain values and `fields` embeddings of one `width`."""

    dense: int
    fields: int
    width: int

    @property
    def flat(self) -> int:
        return self.dense + self.fields * self.width

    def __add__(self, other: "Shape") -> "Shape":
        return Shape(self.dense + other.dense, self.fields + other.fields, self.width)


@dataclass(frozen=True)
class Cost:
    macs: int = 0  # multiply-accumulates per example
    params: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.macs + other.macs, self.params + other.params)


@dataclass(frozen=True)
class Style:
    """The parts of a training recipe that change what is inside a block."""

    batch_norm: bool = False
    dropout: float = 0.0


@dataclass(frozen=True)
class BlockType(Checked, ABC):
    """Subclasses are frozen dataclasses whose fields come from the `blocks` config group."""

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        """Each option that a block of this type has, with the values to search, in order."""
        return {}

    def check(self, options: Mapping[str, Option]) -> None:
        """Raise `ValueError` for options that cannot be built. They need not be among the choices."""
        if set(options) != set(self.choices()):
            raise ValueError(f"takes the options {sorted(self.choices())}, not {sorted(options)}")
        for name, value in options.items():
            if type(self.choices()[name][0]) is int and not (type(value) is int and 0 < value <= 65536):
                raise ValueError(f"needs a whole number from 1 to 65536 for {name!r}, not {value!r}")

    @abstractmethod
    def plan(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> tuple[Shape, Cost]:
        """The output's shape and the block's cost, without building anything."""

    @abstractmethod
    def build(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> nn.Module:
        """A module from `Inputs` to [batch, dense] values or [batch, fields, width] embeddings.

        A submodule that multiplies outside `nn.Linear` gives thop its rule through a method
        `count_macs(*arguments)`, which gets the arguments of `forward`.
        """


def linear_cost(inputs: int, outputs: int, bias: bool = True) -> Cost:
    return Cost(inputs * outputs, (inputs + bias) * outputs)
