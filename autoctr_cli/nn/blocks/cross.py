"""The generalised cross-net block."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import Dropout, norm_cost, normalisation, resizing, resizing_cost


@dataclass(frozen=True)
class Cross(BuiltInType):
    """A cross layer of the Deep & Cross Network (Wang et al., 2017), between any two input sets.

        a = A flat(first set)                        [rows, units]
        b = B flat(second set)                       [rows, units]
        y = dropout(norm(a * <b, w> + c + b))        [rows, units]

    The vectors w and c are learnt, and the last b is a skip connection. A set that already has `units`
    values is not resized. `norm` is batch normalisation if the recipe has it.

    Attributes:
        units: The output sizes to search.
    """

    function = "interaction"
    two_sets = True

    units: Counts = (32, 64, 128, 256)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = resizing_cost(inputs.flat, units) + resizing_cost(inputs.second.flat, units)
        cost += Cost(macs=2 * units, params=2 * units) + norm_cost(units, style)
        return Shape(units, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _CrossNet(inputs, int(options["units"]), style)


class _CrossNet(nn.Module):
    """The module of a `Cross` block, from `Inputs` to [rows, units]."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        self.first = resizing(inputs.flat, units)
        self.second = resizing(inputs.second.flat, units)
        self.cross = _CrossLayer(units)
        self.norm = normalisation(units, style)
        self.dropout = Dropout(style.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        a = self.first(inputs.flat())
        b = self.second(inputs.second.flat())
        return self.dropout(self.norm(self.cross(a, b)))


class _CrossLayer(nn.Module):
    """The cross itself, a * <b, weight> + bias + b, where a, b and the result are [rows, units]."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units) * units**-0.5)
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * (b * self.weight.to(b.dtype)).sum(1, keepdim=True) + self.bias.to(b.dtype) + b

    def count_macs(self, a: Tensor, b: Tensor) -> int:
        return a.numel() + b.numel()
