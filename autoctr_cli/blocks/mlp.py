"""The MLP block: one linear layer and a ReLU over all inputs as one vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from autoctr_cli.blocks.base import BlockType, Cost, Option, Shape, Style, linear_cost
from autoctr_cli.blocks.inputs import Inputs
from autoctr_cli.blocks.layers import Dropout, normalisation, normalisation_cost
from autoctr_cli.schema import Count


@dataclass(frozen=True)
class Mlp(BlockType):
    units: Annotated[tuple[Count, ...], Field(min_length=1)] = (32, 64, 128, 256, 512, 1024)

    def choices(self) -> Mapping[str, tuple[Option, ...]]:
        return {"units": self.units}

    def plan(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        cost = linear_cost(inputs.flat, units, bias=not style.batch_norm) + normalisation_cost(units, style)
        return Shape(units, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> nn.Module:
        return _Layer(inputs.flat, int(options["units"]), style)


class _Layer(nn.Module):
    """dropout(relu(norm(W x + b))): [batch, inputs] to [batch, units]."""

    def __init__(self, inputs: int, units: int, style: Style) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, units, bias=not style.batch_norm)
        self.norm = normalisation(units, style)
        self.dropout = Dropout(style.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.dropout(self.norm(self.linear(inputs.flat())).relu_())
