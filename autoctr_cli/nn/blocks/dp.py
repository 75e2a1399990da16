"""The dot-processor block: the dot product of every pair of embeddings, self-pairs included."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BuiltInType, Options, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs, dense_as_field, with_dense_as_field


class Dp(BuiltInType):
    """<e_i, e_j> for all pairs of embeddings, or x * x for dense inputs alone."""

    function = "interaction"

    def plan(self, inputs: Shape, options: Options, style: Style) -> tuple[Shape, Cost]:
        if not inputs.fields:
            return inputs, Cost(inputs.dense)
        fields, projection = with_dense_as_field(inputs)
        return Shape(fields * (fields + 1) // 2, 0, inputs.width), projection + Cost(fields**2 * inputs.width)

    def build(self, inputs: Shape, options: Options, style: Style) -> nn.Module:
        return _Processor(inputs) if inputs.fields else _Square()


class _Square(nn.Module):
    """x * x: [batch, dense] to [batch, dense]."""

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.dense() * inputs.dense()

    def count_macs(self, inputs: Inputs) -> int:
        return inputs.dense().numel()


class _Processor(nn.Module):
    """<e_i, e_j> for i <= j, ordered by j and then i: [batch, n (n + 1) / 2].

    The projected dense inputs are the last e, so the pairs before theirs can be shared between blocks.
    """

    def __init__(self, inputs: Shape) -> None:
        super().__init__()
        self.project = dense_as_field(inputs)
        self.dots = _Dots()

    def forward(self, inputs: Inputs) -> Tensor:
        return self.dots(inputs, inputs.projected(self.project))


class _Dots(nn.Module):
    """The dot products of the shared embeddings, and then those of a block's own `extra` one."""

    def forward(self, inputs: Inputs, extra: Tensor | None) -> Tensor:
        shared = inputs.of_fields(_Triangle.apply, low=True)
        if extra is None:
            return shared
        fields = inputs.fields(low=True)
        if fields.dtype == torch.bfloat16:  # a CPU broadcasts bf16 slowly, but is quick at its products
            mixed = torch.bmm(fields, extra.unsqueeze(2)).squeeze(2)
        else:
            mixed = (fields * extra.unsqueeze(1)).sum(2)
        return torch.cat([shared, mixed, (extra * extra).sum(1, keepdim=True)], 1)

    def count_macs(self, inputs: Inputs, extra: Tensor | None) -> int:
        batch, fields, width = inputs.fields().shape
        return batch * (fields + (extra is not None)) ** 2 * width


class _Triangle(torch.autograd.Function):
    """A Gram matrix's lower triangle. By symmetry, its gradient takes one gather and one product.

    Autograd would use a scatter and two products.
    """

    @staticmethod
    def forward(ctx: Any, fields: Tensor) -> Tensor:
        ctx.save_for_backward(fields)
        cells, _ = _triangle_indices(fields.shape[1], fields.device)
        return _columns(torch.bmm(fields, fields.mT).flatten(1), cells)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (fields,) = ctx.saved_tensors
        batch, count, _ = fields.shape
        _, pairs = _triangle_indices(count, fields.device)
        square = _columns(grad, pairs).view(batch, count, count)
        square.diagonal(dim1=1, dim2=2).mul_(2)
        return torch.bmm(square, fields)


def _columns(matrix: Tensor, index: Tensor) -> Tensor:
    """matrix[:, index]. bf16 is moved as integers, since torch would convert it to fp32 and back."""
    index = index.expand(matrix.shape[0], -1)  # len() would fix the batch size of an export
    if matrix.dtype == torch.bfloat16:
        return matrix.view(torch.int16).gather(1, index).view(torch.bfloat16)
    return matrix.gather(1, index)


@functools.cache
def _triangle_indices(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each pair's cell in the flat Gram matrix, and each cell's pair."""
    rows, columns = torch.tril_indices(count, count, device=device)
    pairs = torch.empty(count, count, dtype=torch.long, device=device)
    pairs[rows, columns] = pairs[columns, rows] = torch.arange(len(rows), device=device)
    return rows * count + columns, pairs.flatten()
