"""The contract of a block type, and the shapes and options that it is given."""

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
Options = Mapping[str, Option]  # the settings of one block, such as {"units": 128}
Counts = Annotated[tuple[Count, ...], Field(min_length=1)]  # the values to search for an option
Function = Literal["transform", "interaction"]
Output = Literal["dense", "embedding"]

OUTPUT = "output"  # the name of the option, common to all types, that holds an `Output`
_MAX_COUNT = 65536  # so that a mistyped size in an architecture's file cannot exhaust the memory


@dataclass(frozen=True)
class Shape:
    """The size, for one row, of what a block reads or returns.

    Attributes:
        dense: The number of plain values, which form a tensor [rows, dense].
        fields: The number of embeddings, which form a tensor [rows, fields, width].
        width: The size of each embedding.
        b: The shape of the block's second input set, if that set differs from the first.

    Example:
        >>> shape = Shape(dense=3, fields=5, width=4)
        >>> shape.flat
        23
        >>> (shape + Shape(dense=10, fields=0, width=4)).dense
        13
    """

    dense: int
    fields: int
    width: int
    b: "Shape | None" = None

    @property
    def flat(self) -> int:
        """The number of values in a row when the plain values and embeddings form one vector."""
        return self.dense + self.fields * self.width

    @property
    def second(self) -> "Shape":
        """The shape of the second input set. A block that has only one set reads it twice."""
        return self.b or self

    def __add__(self, other: "Shape") -> "Shape":
        """Return the shape of two inputs side by side. Their embeddings must be equally wide."""
        return Shape(self.dense + other.dense, self.fields + other.fields, self.width)


@dataclass(frozen=True)
class Style:
    """The settings of a training recipe that change the layers inside a block.

    Attributes:
        batch_norm: Whether hidden layers have batch normalisation.
        dropout: The share of a hidden layer's outputs that training sets to zero.

    Example::

        norm = nn.BatchNorm1d(units) if style.batch_norm else nn.Identity()
    """

    batch_norm: bool = False
    dropout: float = 0.0


@dataclass(frozen=True)
class BlockType(Checked, ABC):
    """A kind of block, such as an MLP or a factorisation machine.

    A subclass is a frozen dataclass whose fields are filled from its entry in the `blocks` config group.
    It implements `plan` and `build`, and `choices` if its blocks have options to search.

    Attributes:
        function: "interaction" if the block multiplies its inputs with each other, and else "transform".
            A feature-aware search gives interactions inputs from different feature groups.
        two_sets: Whether the block reads a second input set, `inputs.second`.
        looks_across: Whether the block reads the other rows of a request, through `inputs.requests`. Its
            second input set is then the softmax of the row-wise logit, and the relative features.
        defaults: The value of each option that a block may leave out.
        output: The output types to search: dense values, embeddings or both.

    Example:
        A block that applies tanh to all its inputs, and has no weights:

        >>> class Tanh(BlockType):
        ...     def plan(self, inputs, options, style):
        ...         return Shape(inputs.flat, 0, inputs.width), Cost()
        ...
        ...     def build(self, inputs, options, style):
        ...         return self.Layer()
        ...
        ...     class Layer(nn.Module):
        ...         def forward(self, inputs):
        ...             return inputs.flat().tanh()
        >>> shape, cost = Tanh().plan(Shape(3, 5, 4), {}, Style())
        >>> shape.dense, cost.params
        (23, 0)
    """

    function: ClassVar[Function] = "transform"
    two_sets: ClassVar[bool] = False
    looks_across: ClassVar[bool] = False
    defaults: ClassVar[Options] = {}

    output: tuple[Output, ...] = field(default=(), kw_only=True)

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        """Return the values to search for each of the type's options, the cheapest first."""
        return {}

    def check(self, options: Options) -> None:
        """Raise `ValueError` if no block can be built with these options.

        A value need not be among the `choices`, because a user's architecture may lie outside the search
        space. The error's message continues a sentence that begins with the block's name.
        """
        if set(options) != set(self.choices()):
            raise ValueError(f"takes the options {sorted(self.choices())}, not {sorted(options)}")
        for name, value in options.items():
            choices = self.choices()[name]
            is_count_option = all(type(choice) is int and choice > 0 for choice in choices)
            is_valid_count = type(value) is int and (0 < value <= _MAX_COUNT or value in choices)
            if is_count_option and not is_valid_count:
                raise ValueError(f"needs a whole number from 1 to {_MAX_COUNT} for {name!r}, not {value!r}")

    @abstractmethod
    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        """Return the shape of the block's output and the block's cost, without building anything.

        The output holds plain values or embeddings, but not both.
        """

    @abstractmethod
    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        """Return a module that maps `Inputs` to [rows, dense] values or [rows, fields, width] embeddings.

        A network's cost is measured with thop, which knows `nn.Linear`. Any other submodule that multiplies
        needs a method `count_macs`. That gets the arguments of `forward`, and returns the batch's MACs.
        """

    def overhead(self, inputs: Shape, options: Options) -> float:
        """Return the seconds per training row, on a reference core, that the block's MACs do not explain."""
        return 0.0

    @functools.cached_property
    def genes(self) -> dict[str, tuple[Option, ...]]:
        """The options that a search sets, sorted by name, each with the values that it may take.

        These are the `choices` and the output type, except for options whose only value is their default.
        """
        choices: dict[str, tuple[Option, ...]] = {OUTPUT: self.output} if self.output else {}
        choices.update(self.choices())
        return {
            name: values for name, values in sorted(choices.items()) if values != (self.defaults.get(name),)
        }

    def split_options(self, given: Options) -> tuple[dict[str, Option], Option | None]:
        """Fill in the defaults of a block's options, and separate its output type from the rest.

        Returns:
            The options for `plan` and `build`, and the type to which the module's output is then converted.
            The type is None if the output stays as it is. A block type whose `choices` include an option
            called "output" keeps that option for itself.
        """
        options = {**self.defaults, **given}
        output = None if OUTPUT in self.choices() else options.pop(OUTPUT, None)
        if output not in (None, *get_args(Output)):
            raise ValueError(f"needs 'dense' or 'embedding' for {OUTPUT!r}, not {output!r}")
        return options, output


class BuiltInType(BlockType):
    """A block type whose dataclass fields are its options, and whose output is dense by default."""

    defaults: ClassVar[Options] = {OUTPUT: "dense"}

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        return {option.name: getattr(self, option.name) for option in fields(self) if option.name != OUTPUT}


def linear_cost(inputs: int, outputs: int, bias: bool = True) -> Cost:
    """Return the cost of a linear layer from `inputs` values to `outputs` values."""
    weights = inputs * outputs
    return Cost(macs=weights, params=weights + outputs if bias else weights)
