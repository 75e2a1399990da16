"""The small layers that blocks share: products, resizing, normalisation and dropout."""

import functools

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import Style, linear_cost


class ConcatLinear(nn.Linear):
    """A linear layer over several [batch, n] parts, which spares copying them into one."""

    def forward(self, *parts: Tensor) -> Tensor:
        if len(parts) == 1:
            return super().forward(parts[0])
        weights = self.weight.to(parts[0].dtype).split([part.shape[1] for part in parts], 1)
        total = nn.functional.linear(parts[0], weights[0], self.bias)
        for part, weight in zip(parts[1:], weights[1:], strict=True):
            total.addmm_(part, weight.T)
        return total

    def count_macs(self, *parts: Tensor) -> int:
        return len(parts[0]) * self.weight.numel()


class Product(nn.Module):
    """a * b with broadcasting, as a module so that thop counts it."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def count_macs(self, a: Tensor, b: Tensor) -> int:
        return (a * b).numel()


def resizing(inputs: int, outputs: int) -> nn.Module:
    """One linear layer, where the sizes differ."""
    return nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)


def resizing_cost(inputs: int, outputs: int) -> Cost:
    return Cost() if inputs == outputs else linear_cost(inputs, outputs, bias=False)


def normalisation(size: int, style: Style) -> nn.Module:
    return nn.BatchNorm1d(size) if style.batch_norm else nn.Identity()


def norm_cost(size: int, style: Style) -> Cost:
    """No MACs: at prediction time the scale and shift fold into a neighbouring linear layer."""
    return Cost(0, 2 * size if style.batch_norm else 0)


class Dropout(nn.Module):
    """Dropout that cuts each mask from a fixed random tape.

    On a CPU, drawing a new mask takes longer than the matrix product before it.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        length, start = self.draw(size := x.numel())
        return x * _tape(self.rate, length, x.dtype, x.device)[start : start + size].view(x.shape)

    def draw(self, size: int) -> tuple[int, int]:
        """The length of the tape for a mask of this size, and where the mask starts."""
        length = max(1 << 20, 2 << size.bit_length())
        return length, int(torch.randint(length - size, ()))


@functools.lru_cache(maxsize=8)
def kept(rate: float, length: int) -> Tensor:
    return torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate


@functools.lru_cache(maxsize=8)
def _tape(rate: float, length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return (kept(rate, length) / (1 - rate)).to(device, dtype)
