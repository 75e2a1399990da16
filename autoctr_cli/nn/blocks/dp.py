"""The dot-processor (DP) block."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, plan_dense_as_field


class Dp(BuiltInType):
    """The dot products of all pairs of the embeddings e_1 to e_n, including each embedding with itself.

        y = [<e_i, e_j> for j = 1 to n for i = 1 to j]       [rows, n, width] -> [rows, n (n + 1) / 2]

    Plain values are projected to one more embedding, the last. A block that reads only plain values x
    returns their squares instead (Song et al., 2020, Appendix A):

        y = x * x                                            [rows, dense] -> [rows, dense]

    Example:
        >>> block = Dp().build(Shape(dense=0, fields=2, width=2), {}, Style())
        >>> embeddings = torch.tensor([[[1.0, 2.0], [3.0, 4.0]]])
        >>> block(Inputs({"e": embeddings}, ["e"], {}))
        tensor([[ 5., 11., 25.]])
    """

    function = "interaction"

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        if not inputs.fields:
            return inputs, Cost(macs=inputs.dense)
        fields, projection_cost = plan_dense_as_field(inputs)
        pairs = fields * (fields + 1) // 2
        return Shape(pairs, 0, inputs.width), projection_cost + Cost(macs=fields**2 * inputs.width)

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return DotProcessor(inputs) if inputs.fields else Square()


class Square(nn.Module):
    """The module of a `Dp` block that reads no embeddings: x * x, from `Inputs` to [rows, dense]."""

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.dense() * inputs.dense()

    def count_macs(self, inputs: Inputs) -> int:
        return inputs.dense().numel()


class DotProcessor(nn.Module):
    """The module of a `Dp` block that reads embeddings, from `Inputs` to [rows, n (n + 1) / 2]."""

    def __init__(self, inputs: Shape) -> None:
        super().__init__()
        self.project = dense_as_field(inputs)
        self.dots = PairwiseDots()

    def forward(self, inputs: Inputs) -> Tensor:
        return self.dots(inputs, inputs.projected(self.project))


class PairwiseDots(nn.Module):
    """The dot products among a block's embeddings e and its projected plain values p, if it has any.

        y = [the pairs of e, <e_1, p>, ..., <e_n, p>, <p, p>]        p is [rows, width]

    Only p belongs to the block, so all blocks that read the same embeddings share the pairs of e.
    """

    def forward(self, inputs: Inputs, projected: Tensor | None) -> Tensor:
        among_fields = inputs.shared_term(_GramTriangle.apply, working_precision=True)
        if projected is None:
            return among_fields
        fields = inputs.fields(working_precision=True)
        if fields.dtype == torch.bfloat16:  # a CPU broadcasts bf16 slowly, but is quick at its products
            with_fields = torch.bmm(fields, projected.unsqueeze(2)).squeeze(2)
        else:
            with_fields = (fields * projected.unsqueeze(1)).sum(2)
        with_itself = (projected * projected).sum(1, keepdim=True)
        return torch.cat([among_fields, with_fields, with_itself], 1)

    def count_macs(self, inputs: Inputs, projected: Tensor | None) -> int:
        rows, fields, width = inputs.fields().shape
        if projected is not None:
            fields += 1
        return rows * fields**2 * width


class _GramTriangle(torch.autograd.Function):
    """The lower triangle, with the diagonal, of the Gram matrix of each row's embeddings E.

        y = tril(E E^T)              [rows, n, width] -> [rows, n (n + 1) / 2]
        dL/dE = (T + T^T) E          where T is dL/dy, laid out as a lower triangle

    The gradient is written out because it takes one gather and one product, where autograd uses a scatter
    and two products.
    """

    @staticmethod
    def forward(ctx: Any, fields: Tensor) -> Tensor:
        ctx.save_for_backward(fields)
        cell_of_pair, _ = _triangle_indices(fields.shape[1], fields.device)
        return _take_columns(torch.bmm(fields, fields.mT).flatten(1), cell_of_pair)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (fields,) = ctx.saved_tensors
        rows, count, _ = fields.shape
        _, pair_of_cell = _triangle_indices(count, fields.device)
        symmetric = _take_columns(grad, pair_of_cell).view(rows, count, count)
        symmetric.diagonal(dim1=1, dim2=2).mul_(2)
        return torch.bmm(symmetric, fields)


def _take_columns(matrix: Tensor, index: Tensor) -> Tensor:
    """Return matrix[:, index]. bf16 is moved as integers, since torch would convert it to fp32 and back."""
    index = index.expand(matrix.shape[0], -1)  # len() would fix the batch size of an exported graph
    if matrix.dtype == torch.bfloat16:
        return matrix.view(torch.int16).gather(1, index).view(torch.bfloat16)
    return matrix.gather(1, index)


@functools.cache
def _triangle_indices(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the maps between the pairs of `count` embeddings and the cells of their flattened Gram matrix.

    The first gives each pair's cell in the lower triangle, and the second gives every cell's pair.
    """
    rows, columns = torch.tril_indices(count, count, device=device)
    pair_numbers = torch.arange(len(rows), device=device)
    pair_of_cell = torch.empty(count, count, dtype=torch.long, device=device)
    pair_of_cell[rows, columns] = pair_numbers
    pair_of_cell[columns, rows] = pair_numbers
    return rows * count + columns, pair_of_cell.flatten()
