"""The multi-layer perceptron (MLP) block."""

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

_MAX_LAYERS = 64  # so that a mistyped depth in an architecture's file is refused before it is built


@dataclass(frozen=True)
class Mlp(BuiltInType):
    """Fully connected ReLU layers over the concatenation of all the block's inputs.

        h_0 = [plain values, flattened embeddings]       [rows, dense + fields * width]
        h_l = dropout(relu(norm(W_l h_(l-1) + b_l)))     [rows, units], for l = 1 to `layers`

    The output is the last h. `norm` is batch normalisation if the recipe has it, and its shift then takes
    the place of b_l. The search space of Song et al. (2020) has one layer in a block.

    Attributes:
        units: The layer widths to search.
        layers: The depths to search.
        dropout: The dropout rates to search. "recipe" stands for the rate of the training recipe.

    Example:
        >>> shape, cost = Mlp().plan(Shape(dense=3, fields=5, width=4), {"units": 32, "layers": 2}, Style())
        >>> shape.dense, cost.macs == 23 * 32 + 32 * 32
        (32, True)
    """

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
        units = int(options["units"])
        cost = Cost()
        for layer in range(int(options["layers"])):
            layer_inputs = units if layer else inputs.flat
            cost += linear_cost(layer_inputs, units, bias=not style.batch_norm) + norm_cost(units, style)
        return Shape(units, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        if options["dropout"] != "recipe":
            style = replace(style, dropout=float(options["dropout"]))
        return MlpTower(inputs.flat, int(options["units"]), int(options["layers"]), style)


class MlpLayer(nn.Module):
    """One layer of an MLP, dropout(relu(norm(W x + b))), from [rows, inputs] to [rows, units].

    The input x may come in several parts, as for `ConcatLinear`.
    """

    def __init__(self, inputs: int, units: int, style: Style) -> None:
        super().__init__()
        self.linear = ConcatLinear(inputs, units, bias=not style.batch_norm)
        self.norm = normalisation(units, style)
        self.dropout = Dropout(style.dropout)

    def forward(self, *parts: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(*parts)).relu_())


class MlpTower(MlpLayer):
    """The module of an `Mlp` block, from `Inputs` to [rows, units].

    The tower is itself the first layer, and holds the others in `above`. That gives the weights the names
    that stored models have for them.
    """

    def __init__(self, inputs: int, units: int, layers: int, style: Style) -> None:
        super().__init__(inputs, units, style)
        self.above = nn.Sequential(*(MlpLayer(units, units, style) for _ in range(layers - 1)))

    def forward(self, inputs: Inputs) -> Tensor:  # type: ignore[override]
        first_layer = super().forward(*inputs.parts(self.linear.out_features))
        return self.above(first_layer)
