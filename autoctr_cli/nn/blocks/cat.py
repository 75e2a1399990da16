"""The concatenation block."""

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs


class Cat(BuiltInType):
    """The concatenation of all the block's inputs, which has no weights and costs no MACs.

        y = [plain values, flattened embeddings]        [rows, dense + fields * width]

    The head reads only what no block reads. A `cat` block can therefore serve as a skip connection, which
    carries to the head an output that another block also uses.
    """

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        return Shape(inputs.flat, 0, inputs.width), Cost()

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Concatenation()


class _Concatenation(nn.Module):
    """The module of a `Cat` block, from `Inputs` to [rows, dense + fields * width]."""

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.flat()
