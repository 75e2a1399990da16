"""The factorisation-machine block: one number from all pairs of embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, with_dense_as_field


class Fm(BuiltInType):
    """The sum of all embeddings' values and of all their pairwise dot products, as one number."""

    function = "interaction"

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        fields, projection = with_dense_as_field(inputs)
        pairs = Cost(3 * fields * inputs.width if inputs.fields else 0)
        return Shape(1, 0, inputs.width), projection + pairs

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Machine(inputs)


class _Machine(nn.Module):
    """sum_i sum(e_i) + sum_{i<j} <e_i, e_j>, the projected dense inputs being one e: [batch, 1]."""

    def __init__(self, inputs: Shape) -> None:
        super().__init__()
        self.project = dense_as_field(inputs)
        self.pairs = _Pairs() if inputs.fields else None

    def forward(self, inputs: Inputs) -> Tensor:
        extra = inputs.projected(self.project)
        if self.pairs:
            return self.pairs(inputs, extra)
        assert extra is not None
        return extra.sum(1, keepdim=True)


class _Pairs(nn.Module):
    """The FM value of the shared embeddings, plus what a block's own `extra` one adds."""

    def forward(self, inputs: Inputs, extra: Tensor | None) -> Tensor:
        total, value = inputs.of_fields(_Terms.apply)
        return value if extra is None else value + (extra * (total + 1)).sum(1, keepdim=True)

    def count_macs(self, inputs: Inputs, extra: Tensor | None) -> int:
        return 3 * (inputs.fields().numel() + (0 if extra is None else extra.numel()))


class _Terms(torch.autograd.Function):
    """The sum of the embeddings, and their FM value. Autograd would make four passes for one."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor) -> tuple[Tensor, Tensor]:
        total = fields.sum(1)
        ctx.save_for_backward(fields, total)
        squares = torch.linalg.vector_norm(fields.flatten(1), dim=1, keepdim=True).square()
        return total, (total * (0.5 * total + 1)).sum(1, keepdim=True) - 0.5 * squares

    @staticmethod
    def backward(ctx: Any, of_total: Tensor, of_value: Tensor) -> Tensor:
        fields, total = ctx.saved_tensors
        shared = torch.addcmul(of_total, of_value, total + 1)
        return torch.addcmul(shared.unsqueeze(1), of_value.unsqueeze(1), fields, value=-1)
