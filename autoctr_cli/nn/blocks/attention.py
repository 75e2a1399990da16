"""The self-attention block."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, plan_dense_as_field

_PROJECTIONS = 4  # one linear layer computes the query, key, value and residual together
_OVERHEAD_SECONDS = 5e-7  # per training row, for each field in each head of each layer


@dataclass(frozen=True)
class Attention(BuiltInType):
    """Multi-head self-attention among the embeddings: AutoInt's interacting layers (Song et al., 2019).

    Plain values are projected to one more embedding. Each layer maps its n embeddings X as follows:

        Q, K, V, R = X W_q, X W_k, X W_v, X W_r              each [rows, heads, n, units]
        Y = relu(softmax(Q K^T / sqrt(units)) V + R)         [rows, heads, n, units]

    The heads of Y are concatenated to [rows, n, heads * units], which is the next layer's X or the output.

    Attributes:
        heads: The numbers of heads to search.
        layers: The depths to search.
        units: The sizes of one head to search.
    """

    function = "interaction"

    heads: Counts = (1, 2, 4)
    layers: Counts = (1, 2, 3)
    units: Counts = (8, 16, 32)

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        fields, cost = plan_dense_as_field(inputs)
        output_width = _output_width(options)
        for input_width in _input_widths(inputs, options):
            weights = _PROJECTIONS * input_width * output_width
            attention_macs = 2 * fields**2 * output_width  # Q K^T, and the weighted sum of V
            cost += Cost(macs=fields * weights + attention_macs, params=weights)
        projected_values = fields * _PROJECTIONS * output_width
        attention_scores = int(options["heads"]) * fields**2
        return Shape(0, fields, output_width), cost + Cost(width=max(projected_values, attention_scores))

    def overhead(self, inputs: Shape, options: Options) -> float:
        """Return the seconds lost per row because a head's products are too small for a CPU to be fast."""
        fields, _ = plan_dense_as_field(inputs)
        return _OVERHEAD_SECONDS * fields * int(options["heads"]) * int(options["layers"])

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _InteractingLayers(inputs, options)


def _output_width(options: Options) -> int:
    """Return the width of the embeddings that every layer produces."""
    return int(options["heads"]) * int(options["units"])


def _input_widths(inputs: Shape, options: Options) -> list[int]:
    """Return the width of the embeddings that each layer reads."""
    return [inputs.width] + [_output_width(options)] * (int(options["layers"]) - 1)


class _InteractingLayers(nn.Module):
    """The module of an `Attention` block, from `Inputs` to [rows, fields, heads * units]."""

    def __init__(self, inputs: Shape, options: Options) -> None:
        super().__init__()
        projected_width = _PROJECTIONS * _output_width(options)
        self.project = dense_as_field(inputs)
        self.layers = nn.ModuleList(
            nn.Linear(width, projected_width, bias=False) for width in _input_widths(inputs, options)
        )
        self.attend = _MultiHeadAttention(int(options["heads"]))

    def forward(self, inputs: Inputs) -> Tensor:
        embeddings = inputs.as_fields(self.project)
        for layer in self.layers:
            embeddings = self.attend(layer(embeddings))
        return embeddings


class _MultiHeadAttention(nn.Module):
    """The part of a layer that has no weights.

    It maps the projections, [rows, fields, 4 * heads * units], to [rows, fields, heads * units].
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, projected: Tensor) -> Tensor:
        by_head = projected.unflatten(2, (_PROJECTIONS, self.heads, -1))
        query, key, value, residual = by_head.permute(2, 0, 3, 1, 4)  # each [rows, heads, fields, units]
        weights = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)
        return (weights @ value + residual).relu().transpose(1, 2).flatten(2)

    def count_macs(self, projected: Tensor) -> int:
        rows, fields, projected_width = projected.shape
        return 2 * rows * fields**2 * projected_width // _PROJECTIONS
