"""The outer-product block: every value of one input set times every value of the other."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import Dropout, Product, norm_cost, normalisation, resizing, resizing_cost


@dataclass(frozen=True)
class Outer(BuiltInType):
    """The flattened outer product a b^T of two input sets a and b."""

    function, two_sets = "interaction", True

    units: Counts = (4, 8, 16)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = Cost(units**2)
        for side in (inputs, inputs.second):
            cost += resizing_cost(side.flat, units) + norm_cost(units, style)
        return Shape(units**2, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Outer(inputs, int(options["units"]), style)


class _Outer(nn.Module):
    """dropout(a b^T) for the two sets a and b, each resized to `units` and normalised: [batch, units^2]."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        self.first = nn.Sequential(resizing(inputs.flat, units), normalisation(units, style))
        self.second = nn.Sequential(resizing(inputs.second.flat, units), normalisation(units, style))
        self.product = Product()
        self.dropout = Dropout(style.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        a, b = self.first(inputs.flat()), self.second(inputs.second.flat())
        return self.dropout(self.product(a.unsqueeze(2), b.unsqueeze(1)).flatten(1))
