"""The generalised cross-net block: a cross product of two input sets, with a skip connection."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import Dropout, norm_cost, normalisation, resizing, resizing_cost


@dataclass(frozen=True)
class Cross(BuiltInType):
    """a <b, w> + c + b for two input sets a and b, with learnt vectors w and c."""

    function, two_sets = "interaction", True

    units: Counts = (32, 64, 128, 256)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = resizing_cost(inputs.flat, units) + resizing_cost(inputs.second.flat, units)
        cost += Cost(2 * units, 2 * units) + norm_cost(units, style)
        return Shape(units, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _CrossNet(inputs, int(options["units"]), style)


class _CrossNet(nn.Module):
    """dropout(norm(a <b, w> + c + b)) for the two sets a and b, each resized to `units`: [batch, units]."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        self.first, self.second = resizing(inputs.flat, units), resizing(inputs.second.flat, units)
        self.cross = _Product(units)
        self.norm = normalisation(units, style)
        self.dropout = Dropout(style.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        crossed = self.cross(self.first(inputs.flat()), self.second(inputs.second.flat()))
        return self.dropout(self.norm(crossed))


class _Product(nn.Module):
    """a <b, w> + c + b: two [batch, units] to one."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units) * units**-0.5)
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * (b * self.weight.to(b.dtype)).sum(1, keepdim=True) + self.bias.to(b.dtype) + b

    def count_macs(self, a: Tensor, b: Tensor) -> int:
        return a.numel() + b.numel()
