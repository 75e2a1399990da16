"""Typed outputs: convert what a block's module produces to the dense values or embeddings asked for.

| The module produces | output="dense"          | output="embedding"    |
|---------------------|-------------------------|-----------------------|
| [rows, n]           | [rows, n]               | [rows, 1, width]      |
| [rows, fields, n]   | [rows, fields * n]      | [rows, fields, width] |

`width` is that of the network's embeddings. Where n differs from it, a linear layer resizes each embedding.
"""

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import Option, Shape, linear_cost


def plan_output(produced: Shape, output: Option | None, width: int) -> tuple[Shape, Cost]:
    """Return the shape in which later blocks get a block's output, and the cost of converting it.

    Args:
        produced: The shape that the block's module returns.
        output: "dense", "embedding", or None to keep the type that the module returns.
        width: The width of the network's embeddings.
    """
    cost = Cost(width=produced.flat)
    as_embeddings = output == "embedding" if output else bool(produced.fields)
    if not as_embeddings:
        return Shape(produced.flat, 0, width), cost
    shape = Shape(0, produced.fields or 1, width)
    if _last_axis(produced) != width:
        layer = linear_cost(_last_axis(produced), width)
        cost += Cost(macs=shape.fields * layer.macs, params=layer.params, width=shape.flat)
    return shape, cost


class OutputAdapter(nn.Module):
    """The layer that converts the shape that a block `produced` to the `output` that `plan_output` gave."""

    def __init__(self, produced: Shape, output: Shape) -> None:
        super().__init__()
        self.fields = output.fields
        needs_resizing = output.fields and _last_axis(produced) != output.width
        # Stored models have the weights of the resizing layer under this name.
        self.mend = nn.Linear(_last_axis(produced), output.width) if needs_resizing else None

    def forward(self, x: Tensor) -> Tensor:
        if not self.fields:
            return x.flatten(1)
        embeddings = x if x.dim() == 3 else x.unsqueeze(1)
        return self.mend(embeddings) if self.mend else embeddings


def _last_axis(produced: Shape) -> int:
    """Return the size of the last axis of a module's output."""
    return produced.width if produced.fields else produced.dense
