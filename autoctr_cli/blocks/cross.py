"""The generalised cross-net block: a cross product of two input sets, with a skip connection."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from autoctr_cli.blocks.base import DENSE_OUTPUT, BlockType, Counts, Option, Shape, Style
from autoctr_cli.blocks.inputs import Inputs
from autoctr_cli.blocks.layers import Dropout, normalisation, normalisation_cost, resizing, resizing_cost
from autoctr_cli.core.cost import Cost


@dataclass(frozen=True)
class Cross(BlockType):
    function, two_sets, defaults = "interaction", True, DENSE_OUTPUT

    units: Counts = (32, 64, 128, 256)

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        return {"units": self.units}

    def plan(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = resizing_cost(inputs.flat, units) + resizing_cost(inputs.second.flat, units)
        return Shape(units, 0, inputs.width), cost + Cost(2 * units, 2 * units) + normalisation_cost(
            units, style
        )

    def build(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> nn.Module:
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
    def __init__(self, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units) * units**-0.5)
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * (b * self.weight.to(b.dtype)).sum(1, keepdim=True) + self.bias.to(b.dtype) + b

    def count_macs(self, a: Tensor, b: Tensor) -> int:
        return a.numel() + b.numel()
