"""The cat processor: its inputs side by side, at no cost."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from autoctr_cli.blocks.base import DENSE_OUTPUT, BlockType, Option, Shape, Style
from autoctr_cli.blocks.inputs import Inputs
from autoctr_cli.core.cost import Cost


@dataclass(frozen=True)
class Cat(BlockType):
    defaults = DENSE_OUTPUT

    def plan(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> tuple[Shape, Cost]:
        return Shape(inputs.flat, 0, inputs.width), Cost()

    def build(self, inputs: Shape, options: Mapping[str, Option], style: Style) -> nn.Module:
        return _Cat()


class _Cat(nn.Module):
    """The dense values and then the embeddings: [batch, dense + fields * width]."""

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.flat()
