"""The self-attention block: AutoInt's interacting layers over embeddings."""

from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Counts, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, with_dense_as_field


@dataclass(frozen=True)
class Attention(BuiltInType):
    """Multi-head self-attention among the embeddings, the dense inputs being one more, in several layers."""

    function = "interaction"

    heads: Counts = (1, 2, 4)
    layers: Counts = (1, 2, 3)
    units: Counts = (8, 16, 32)  # per head

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        fields, cost = with_dense_as_field(inputs)
        size = int(options["heads"]) * int(options["units"])
        for width in _input_widths(inputs, options):
            cost += Cost(4 * fields * width * size + 2 * fields**2 * size, 4 * width * size)
        widest = fields * max(4 * size, fields * int(options["heads"]))
        return Shape(0, fields, size), cost + Cost(width=widest)

    def overhead(self, inputs: Shape, options: Options) -> float:
        """Each head's products are too small for a CPU's matrix units."""
        return 5e-7 * with_dense_as_field(inputs)[0] * int(options["heads"]) * int(options["layers"])

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Stack(inputs, options)


def _input_widths(inputs: Shape, options: Options) -> list[int]:
    return [inputs.width] + [int(options["heads"]) * int(options["units"])] * (int(options["layers"]) - 1)


class _Stack(nn.Module):
    """Layers of relu(softmax(Q K^T / sqrt(units)) V + R): [batch, fields, heads * units]."""

    def __init__(self, inputs: Shape, options: Options) -> None:
        super().__init__()
        heads, size = int(options["heads"]), 4 * int(options["heads"]) * int(options["units"])
        self.project = dense_as_field(inputs)
        self.layers = nn.ModuleList(nn.Linear(n, size, bias=False) for n in _input_widths(inputs, options))
        self.attend = _Attend(heads)

    def forward(self, inputs: Inputs) -> Tensor:
        x = inputs.as_fields(self.project)
        for layer in self.layers:
            x = self.attend(layer(x))
        return x


class _Attend(nn.Module):
    """One layer's attention, from its projections [batch, fields, 4 * heads * units]."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, projected: Tensor) -> Tensor:
        query, key, value, residual = projected.unflatten(2, (4, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)
        return (weights @ value + residual).relu().transpose(1, 2).flatten(2)

    def count_macs(self, projected: Tensor) -> int:
        batch, fields, size = projected.shape
        return 2 * batch * fields**2 * size // 4
