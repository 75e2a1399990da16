"""The block in which the candidates of a request attend to each other."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.layers import ConcatLinear, norm_cost
from autoctr_cli.nn.blocks.mlp import MlpLayer

_HEADS = 2
_HEAD_UNITS = 16
_ATTENDED = _HEADS * _HEAD_UNITS
_SECONDS_PER_ROW = 1.6e-5  # for padding the requests and attending within them


@dataclass(frozen=True)
class RequestAttention(BuiltInType):
    """Self-attention among the candidates of a request, without positions, and one layer over its result.

        x = the block's inputs, flattened                          [rows, n]
        r = the softmax of the row-wise logit, and the relative features
        q, k, v = U [x, r]                                         [rows, 2 heads, 16] each
        a = sum over the request of softmax(<q, k> / 4) v          [rows, 32]
        y = dropout(relu(norm(W [x, v - a, r] + b)))               [rows, units]

    Its planned MACs leave out the pairs of rows, which add 64 for each row of the request.

    Attributes:
        units: The widths to search for the last layer.
    """

    looks_across = True

    units: Counts = (32, 64, 128)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        units = int(options["units"])
        values = inputs.flat + inputs.second.flat
        layer = linear_cost(values + _ATTENDED, units, bias=not style.batch_norm) + norm_cost(units, style)
        return Shape(units, 0, inputs.width), linear_cost(values, 3 * _ATTENDED, bias=False) + layer

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _RequestAttention(inputs.flat + inputs.second.flat, int(options["units"]), style)

    def overhead(self, inputs: Shape, options: Options) -> float:
        return _SECONDS_PER_ROW


class _RequestAttention(nn.Module):
    """The module of a `RequestAttention` block, from `Inputs` to [rows, units]."""

    def __init__(self, inputs: int, units: int, style: Style) -> None:
        super().__init__()
        self.project = ConcatLinear(inputs, 3 * _ATTENDED, bias=False)
        self.layer = MlpLayer(inputs + _ATTENDED, units, style)

    def forward(self, inputs: Inputs) -> Tensor:
        x = inputs.flat()
        of_request = inputs.second.flat()
        queries, keys, values = self.project(x, of_request).unflatten(1, (3, _HEADS, _HEAD_UNITS)).unbind(1)
        from_attended = (values - inputs.requests.attend(queries, keys, values)).flatten(1).to(x.dtype)
        return self.layer(x, from_attended, of_request)
