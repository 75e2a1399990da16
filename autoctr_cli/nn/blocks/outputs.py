"""Typed outputs: what a block produces, handed on as dense values or as embeddings."""

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import Option, Shape, linear_cost


def plan_output(produced: Shape, output: Option | None, width: int) -> tuple[Shape, Cost]:
    """Values become one embedding, and embeddings stay as many. One linear layer mends their size."""
    cost = Cost(width=produced.flat)
    if output == "dense" or not (output or produced.fields):
        return Shape(produced.flat, 0, width), cost
    shape = Shape(0, produced.fields or 1, width)
    if _size(produced) != width:
        layer = linear_cost(_size(produced), width)
        cost += Cost(shape.fields * layer.macs, layer.params, shape.flat)
    return shape, cost


class OutputAdapter(nn.Module):
    """The layer that brings what a block `produced` into the shape that `plan_output` gave."""

    def __init__(self, produced: Shape, output: Shape) -> None:
        super().__init__()
        self.fields = output.fields
        mismatch = output.fields and _size(produced) != output.width
        self.mend = nn.Linear(_size(produced), output.width) if mismatch else None

    def forward(self, x: Tensor) -> Tensor:
        if not self.fields:
            return x.flatten(1)
        x = x if x.dim() == 3 else x.unsqueeze(1)
        return self.mend(x) if self.mend else x


def _size(produced: Shape) -> int:
    return produced.width if produced.fields else produced.dense
