"""The outer-product block."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import Dropout, Product, norm_cost, normalisation, resizing, resizing_cost


@dataclass(frozen=True)
class Outer(BuiltInType):
    """The outer product of two input sets: every value of the first times every value of the second.

        a = norm(A flat(first set))          [rows, units]
        b = norm(B flat(second set))         [rows, units]
        y = dropout(flatten(a b^T))          [rows, units * units]

    A set that already has `units` values is not resized. `norm` is batch normalisation if the recipe has it.

    Attributes:
        units: The sizes to search for a and b.
    """

    function = "interaction"
    two_sets = True

    units: Counts = (4, 8, 16)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = Cost(macs=units**2)
        for input_set in (inputs, inputs.second):
            cost += resizing_cost(input_set.flat, units) + norm_cost(units, style)
        return Shape(units**2, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _OuterProduct(inputs, int(options["units"]), style)


class _OuterProduct(nn.Module):
    """The module of an `Outer` block, from `Inputs` to [rows, units * units]."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        self.first = nn.Sequential(resizing(inputs.flat, units), normalisation(units, style))
        self.second = nn.Sequential(resizing(inputs.second.flat, units), normalisation(units, style))
        self.product = Product()
        self.dropout = Dropout(style.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        a = self.first(inputs.flat())
        b = self.second(inputs.second.flat())
        return self.dropout(self.product(a.unsqueeze(2), b.unsqueeze(1)).flatten(1))
