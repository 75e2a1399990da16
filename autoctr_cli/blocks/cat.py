"""The cat processor: its inputs side by side, at no cost."""

from torch import Tensor, nn

from autoctr_cli.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.blocks.inputs import Inputs
from autoctr_cli.core.cost import Cost


class Cat(BuiltInType):
    """The concatenation of all its inputs, as one vector."""

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        return Shape(inputs.flat, 0, inputs.width), Cost()

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Cat()


class _Cat(nn.Module):
    """The dense values and then the embeddings: [batch, dense + fields * width]."""

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.flat()
