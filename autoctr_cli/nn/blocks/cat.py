"""The cat processor: its inputs side by side, at no cost."""

from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs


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
