"""The block that gives each candidate the pooled context of its request."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import norm_cost
from autoctr_cli.nn.blocks.mlp import MlpLayer


@dataclass(frozen=True)
class Context(BuiltInType):
    """One layer over a candidate, its difference from the mean of its request, and a softmax over that.

        x = the block's inputs, flattened                          [rows, n]
        r = the softmax of the row-wise logit, and the relative features
        y = dropout(relu(norm(W [x, x - mean(x), r] + b)))         [rows, units]

    Attributes:
        units: The layer widths to search.
    """

    looks_across = True

    units: Counts = (32, 64, 128)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        layer = linear_cost(2 * inputs.flat + inputs.second.flat, units, bias=not style.batch_norm)
        return Shape(units, 0, inputs.width), layer + norm_cost(units, style)

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return PooledContext(2 * inputs.flat + inputs.second.flat, int(options["units"]), style)


class PooledContext(MlpLayer):
    """The module of a `Context` block, from `Inputs` to [rows, units]."""

    def forward(self, inputs: Inputs) -> Tensor:  # type: ignore[override]
        x = inputs.flat()
        from_mean = (x - inputs.requests.mean(x)).to(x.dtype)
        return super().forward(x, from_mean, inputs.second.flat())
