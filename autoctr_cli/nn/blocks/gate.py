"""The gate block: one input set, scaled value by value according to the other."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, with_dense_as_field
from autoctr_cli.nn.blocks.layers import Product, norm_cost, normalisation


@dataclass(frozen=True)
class Gate(BuiltInType):
    """a * 2 sigmoid(mlp(b)) for two input sets a and b."""

    function, two_sets = "interaction", True

    units: Counts = (16, 32, 64)  # of the hidden layer that computes the scales

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units, (gated, cost) = int(options["units"]), _gated(inputs)
        cost += linear_cost(inputs.second.flat, units, bias=not style.batch_norm)
        cost += norm_cost(units, style) + linear_cost(units, gated.flat)
        return gated, cost + Cost(gated.flat, 0, units)

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Gate(inputs, int(options["units"]), style)


def _gated(inputs: Shape) -> tuple[Shape, Cost]:
    """Embeddings stay embeddings, and dense values beside them become one more."""
    if not inputs.fields:
        return Shape(inputs.dense, 0, inputs.width), Cost()
    fields, cost = with_dense_as_field(inputs)
    return Shape(0, fields, inputs.width), cost


class _Gate(nn.Module):
    """a * 2 sigmoid(V relu(norm(W b))) for the two sets a and b, in the shape of a."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        self.has_fields = bool(inputs.fields)
        self.project = dense_as_field(inputs) if inputs.fields else None
        self.hidden = nn.Linear(inputs.second.flat, units, bias=not style.batch_norm)
        self.norm = normalisation(units, style)
        self.scales = nn.Linear(units, _gated(inputs)[0].flat)
        self.product = Product()

    def forward(self, inputs: Inputs) -> Tensor:
        x = inputs.as_fields(self.project) if self.has_fields else inputs.dense()
        logits = self.scales(self.norm(self.hidden(inputs.second.flat())).relu_())
        return self.product(x.to(logits.dtype), (2 * logits.sigmoid()).view_as(x))
