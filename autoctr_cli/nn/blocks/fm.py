"""The factorisation-machine (FM) block."""

from typing import Any

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, plan_dense_as_field

_MACS_PER_VALUE = 3  # the customary count for an FM: 3 * fields * width


class Fm(BuiltInType):
    """A factorisation machine (Rendle, 2010), which reduces the embeddings e_1 to e_n to one number.

        y = sum_i sum(e_i) + sum_(i<j) <e_i, e_j>        [rows, n, width] -> [rows, 1]

    Plain values are projected to one more embedding. A block that reads only plain values is therefore
    a linear layer followed by a sum.

    Example:
        >>> block = Fm().build(Shape(dense=0, fields=2, width=2), {}, Style())
        >>> embeddings = torch.tensor([[[1.0, 2.0], [3.0, 4.0]]])
        >>> round(block(Inputs({"e": embeddings}, ["e"], {})).item())  # (1 + 2 + 3 + 4) + (1 * 3 + 2 * 4)
        21
    """

    function = "interaction"

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        fields, cost = plan_dense_as_field(inputs)
        if inputs.fields:
            cost += Cost(macs=_MACS_PER_VALUE * fields * inputs.width)
        return Shape(1, 0, inputs.width), cost

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return FactorisationMachine(inputs)


class FactorisationMachine(nn.Module):
    """The module of an `Fm` block, from `Inputs` to [rows, 1]."""

    def __init__(self, inputs: Shape) -> None:
        super().__init__()
        self.project = dense_as_field(inputs)
        self.pairs = FmValue() if inputs.fields else None

    def forward(self, inputs: Inputs) -> Tensor:
        projected = inputs.projected(self.project)
        if self.pairs:
            return self.pairs(inputs, projected)
        assert projected is not None
        return projected.sum(1, keepdim=True)


class FmValue(nn.Module):
    """The FM value of a block's embeddings e and of its projected plain values p, if it has any.

        fm(e, p) = fm(e) + <p, sum_i e_i + 1>        p is [rows, width], and the result [rows, 1]

    Only p belongs to the block, so all blocks that read the same embeddings share fm(e) and the sum.
    """

    def forward(self, inputs: Inputs, projected: Tensor | None) -> Tensor:
        embedding_sum, value = inputs.shared_term(_SumAndFmValue.apply)
        if projected is None:
            return value
        return value + (projected * (embedding_sum + 1)).sum(1, keepdim=True)

    def count_macs(self, inputs: Inputs, projected: Tensor | None) -> int:
        projected_values = 0 if projected is None else projected.numel()
        return _MACS_PER_VALUE * (inputs.fields().numel() + projected_values)


class _SumAndFmValue(torch.autograd.Function):
    """The sum s and the FM value y of embeddings [rows, fields, width], in time linear in the fields.

        s = sum_i e_i                                     [rows, width]
        y = sum(s) + (|s|^2 - sum_i |e_i|^2) / 2          [rows, 1]
        dL/de_i = dL/ds + dL/dy * (s + 1 - e_i)

    The gradient is written out because it takes one pass over the embeddings, where autograd makes four.
    """

    @staticmethod
    def forward(ctx: Any, fields: Tensor) -> tuple[Tensor, Tensor]:
        embedding_sum = fields.sum(1)
        ctx.save_for_backward(fields, embedding_sum)
        squares = torch.linalg.vector_norm(fields.flatten(1), dim=1, keepdim=True).square()
        value = (embedding_sum * (0.5 * embedding_sum + 1)).sum(1, keepdim=True) - 0.5 * squares
        return embedding_sum, value

    @staticmethod
    def backward(ctx: Any, grad_sum: Tensor, grad_value: Tensor) -> Tensor:
        fields, embedding_sum = ctx.saved_tensors
        common = torch.addcmul(grad_sum, grad_value, embedding_sum + 1)
        return torch.addcmul(common.unsqueeze(1), grad_value.unsqueeze(1), fields, value=-1)
