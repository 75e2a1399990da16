"""The gate block."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, plan_dense_as_field
from autoctr_cli.nn.blocks.layers import Product, norm_cost, normalisation


@dataclass(frozen=True)
class Gate(BuiltInType):
    """A gate, which scales each value of the first input set by a factor computed from the second set.

        h = relu(norm(W flat(second set) + b))       [rows, units]
        y = a * 2 sigmoid(V h + c)                   the shape of a

    If the first set has embeddings, a is [rows, fields, width], and any plain values are projected to one
    more embedding. Otherwise a is the plain values, [rows, dense]. The factors lie between 0 and 2, so
    an untrained gate leaves the values at about their size.

    Attributes:
        units: The sizes to search for the hidden layer h.
    """

    function = "interaction"
    two_sets = True

    units: Counts = (16, 32, 64)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        gated, cost = _plan_gated_values(inputs)
        cost += linear_cost(inputs.second.flat, units, bias=not style.batch_norm)
        cost += norm_cost(units, style) + linear_cost(units, gated.flat)
        return gated, cost + Cost(macs=gated.flat, width=units)

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Gate(inputs, int(options["units"]), style)


def _plan_gated_values(inputs: Shape) -> tuple[Shape, Cost]:
    """Return the shape of the values that a gate scales, and the cost of bringing them into that shape."""
    if not inputs.fields:
        return Shape(inputs.dense, 0, inputs.width), Cost()
    fields, cost = plan_dense_as_field(inputs)
    return Shape(0, fields, inputs.width), cost


class _Gate(nn.Module):
    """The module of a `Gate` block, from `Inputs` to [rows, fields, width] or [rows, dense]."""

    def __init__(self, inputs: Shape, units: int, style: Style) -> None:
        super().__init__()
        gated, _ = _plan_gated_values(inputs)
        self.has_fields = bool(inputs.fields)
        self.project = dense_as_field(inputs) if inputs.fields else None
        self.hidden = nn.Linear(inputs.second.flat, units, bias=not style.batch_norm)
        self.norm = normalisation(units, style)
        self.scales = nn.Linear(units, gated.flat)
        self.product = Product()

    def forward(self, inputs: Inputs) -> Tensor:
        gated = inputs.as_fields(self.project) if self.has_fields else inputs.dense()
        hidden = self.norm(self.hidden(inputs.second.flat())).relu_()
        logits = self.scales(hidden)
        return self.product(gated.to(logits.dtype), (2 * logits.sigmoid()).view_as(gated))
