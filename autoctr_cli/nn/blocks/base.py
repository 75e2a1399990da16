"""The contract of a block type."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field
from torch import nn

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.cost import Cost

Option = int | float | str
Options = Mapping[str, Option]
Counts = Annotated[tuple[Count, ...], Field(min_length=1)]
Function = Literal["transform", "interaction"]
Output = Literal["dense", "embedding"]
OUTPUT = "output"


@dataclass(frozen=True)
class Shape:
    """What flows along links: `dense` plain values and `fields` embeddings of one `width`."""

    dense: int
    fields: int
    width: int
    b: "Shape | None" = None  # a block's second input set, if that differs from its first

    @property
    def flat(self) -> int:
        return self.dense + self.fields * self.width

    @property
    def second(self) -> "Shape":
        return self.b or self

    def __add__(self, other: "Shape") -> "Shape":
        return Shape(self.dense + other.dense, self.fields + other.fields, self.width)


@dataclass(frozen=True)
class Style:
    """The parts of a training recipe that change what is inside a block."""

    batch_norm: bool = False
    dropout: float = 0.0


@dataclass(frozen=True)
class BlockType(Checked, ABC):
    """A kind of block: a frozen dataclass whose fields come from the `blocks` config group."""

    function: ClassVar[Function] = "transform"  # an interaction multiplies its inputs with each other
    two_sets: ClassVar[bool] = False  # whether it also reads `inputs.second`
    defaults: ClassVar[Options] = {}  # of the options that a block may leave out

    output: tuple[Output, ...] = field(default=(), kw_only=True)  # the output types to search

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        """Each option that a block of this type has, with the values to search, in order."""
        return {}

    def check(self, options: Options) -> None:
        """Raise `ValueError` for options that cannot be built. They need not be among the choices."""
        if set(options) != set(self.choices()):
            raise ValueError(f"takes the options {sorted(self.choices())}, not {sorted(options)}")
        for name, value in options.items():
            choices = self.choices()[name]
            counts = all(type(choice) is int and choice > 0 for choice in choices)
            if counts and not (type(value) is int and (0 < value <= 65536 or value in choices)):
                raise ValueError(f"needs a whole number from 1 to 65536 for {name!r}, not {value!r}")

    @abstractmethod
    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        """The output's shape and the block's cost, without building anything."""

    @abstractmethod
    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        """A module from `Inputs` to [batch, dense] values or [batch, fields, width] embeddings.

        A submodule that multiplies outside `nn.Linear` gives thop its rule through a method
        `count_macs(*arguments)`, which gets the arguments of `forward`.
        """

    def overhead(self, inputs: Shape, options: Options) -> float:
        """Seconds per training row on a reference core that its MACs do not account for."""
        return 0.0

    @functools.cached_property
    def genes(self) -> dict[str, tuple[Option, ...]]:
        """The options that a search sets, by name. One that can only be its default is none of them."""
        choices = {**({OUTPUT: self.output} if self.output else {}), **self.choices()}
        return {name: each for name, each in sorted(choices.items()) if each != (self.defaults.get(name),)}

    def split_options(self, given: Options) -> tuple[dict[str, Option], Option | None]:
        """The options for `plan` and `build`, and the type that their output is then converted to."""
        options = {**self.defaults, **given}
        output = None if OUTPUT in self.choices() else options.pop(OUTPUT, None)
        if output not in (None, *get_args(Output)):
            raise ValueError(f"needs 'dense' or 'embedding' for {OUTPUT!r}, not {output!r}")
        return options, output


class BuiltInType(BlockType):
    """A block type whose own fields are its options, and whose output is dense by default."""

    defaults: ClassVar[Options] = {OUTPUT: "dense"}

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != OUTPUT}


def linear_cost(inputs: int, outputs: int, bias: bool = True) -> Cost:
    return Cost(inputs * outputs, (inputs + bias) * outputs)
