"""The outer-product block: every value of one input set times every value of the other."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.blocks.base import DENSE_OUTPUT, BlockType, Counts, Option, Shape, Style
from autoctr_cli.blocks.inputs import Inputs
from autoctr_cli.blocks.layers import Dropout, normalisation, normalisation_cost, resizing, resizing_cost
from autoctr_cli.core.cost import Cost


@dataclass(frozen=True)
class Outer(BlockType):
    function, two_sets, defaults = "interaction", True, DENSE_OUTPUT

    units: Counts = (4, 8, 16)

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        return {"units": self.units}

    def plan(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = Cost(units**2)
        for side in (inputs, inputs.second):
            cost += resizing_cost(side.flat, units) + normalisation_cost(units, style)
        return Shape(units**2, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> nn.Module:
        return _Outer(inputs, int(options["units"]), style)


class _Outer(nn.Module):
    """dropout(a b^T) for the two sets a and b, each resized to `units` and normalised: [batch, units^2]."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        self.first = nn.Sequential(resizing(inputs.flat, units), normalisation(units, style))
        self.second = nn.Sequential(resizing(inputs.second.flat, units), normalisation(units, style))
        self.product = _Product()
        self.dropout = Dropout(style.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.dropout(self.product(self.first(inputs.flat()), self.second(inputs.second.flat())))


class _Product(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return (a.unsqueeze(2) * b.unsqueeze(1)).flatten(1)

    def count_macs(self, a: Tensor, b: Tensor) -> int:
        return a.numel() * b.shape[1]
