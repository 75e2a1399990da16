"""The MLP block: linear layers with a ReLU over all inputs as one vector."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from autoctr_cli.config.search import MLP_UNITS
from autoctr_cli.core.checked import Share
from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import ConcatLinear, Dropout, norm_cost, normalisation

_MAX_LAYERS = 64


@dataclass(frozen=True)
class Mlp(BuiltInType):
    """relu(W x + b) of all its inputs as one vector x, in one or more layers."""

    defaults: ClassVar[Options] = {**BuiltInType.defaults, "layers": 1, "dropout": "recipe"}

    units: Counts = MLP_UNITS
    layers: Counts = (1,)
    dropout: Annotated[tuple[Share | Literal["recipe"], ...], Field(min_length=1)] = ("recipe",)

    def check(self, options: Options) -> None:
        super().check(options)
        rate = options["dropout"]
        if rate != "recipe" and (isinstance(rate, str) or not 0 <= rate < 1):
            raise ValueError(f"needs 'recipe' or a number from 0 to below 1 for 'dropout', not {rate!r}")
        if int(options["layers"]) > _MAX_LAYERS:
            raise ValueError(f"has at most {_MAX_LAYERS} 'layers', not {options['layers']}")

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units, cost = int(options["units"]), Cost()
        for size in [inputs.flat] + [units] * (int(options["layers"]) - 1):
            cost += linear_cost(size, units, bias=not style.batch_norm) + norm_cost(units, style)
        return Shape(units, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        if options["dropout"] != "recipe":
            style = replace(style, dropout=float(options["dropout"]))
        return _Tower(inputs.flat, int(options["units"]), int(options["layers"]), style)


class _Layer(nn.Module):
    """dropout(relu(norm(W x + b))): [batch, inputs] to [batch, units]."""

    def __init__(self, inputs: int, units: int, style: Style) -> None:
        super().__init__()
        self.linear = ConcatLinear(inputs, units, bias=not style.batch_norm)
        self.norm = normalisation(units, style)
        self.dropout = Dropout(style.dropout)

    def forward(self, *parts: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(*parts)).relu_())


class _Tower(_Layer):
    """A stack of layers. The first one's weights are its own, under the names that stored models have."""

    def __init__(self, inputs: int, units: int, layers: int, style: Style) -> None:
        super().__init__(inputs, units, style)
        self.above = nn.Sequential(*(_Layer(units, units, style) for _ in range(layers - 1)))

    def forward(self, inputs: Inputs) -> Tensor:  # type: ignore[override]
        return self.above(super().forward(*inputs.parts(self.linear.out_features)))
