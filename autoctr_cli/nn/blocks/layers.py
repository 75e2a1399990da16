"""The small layers that blocks share: products, resizing, normalisation and dropout."""

import functools

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import Style, linear_cost

_MIN_TAPE_LENGTH = 1 << 20  # so that even a small dropout mask has many offsets to come from


class ConcatLinear(nn.Linear):
    """A linear layer over the concatenation of its arguments, which it never has to copy into one matrix.

        y = W [x_1, ..., x_k] + b = W_1 x_1 + ... + W_k x_k + b

    Each x_i is [rows, n_i], where the n_i add up to `in_features`, and y is [rows, out_features].
    """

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
    """The element-wise product a * b, with broadcasting. It is a module so that thop counts its MACs."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def count_macs(self, a: Tensor, b: Tensor) -> int:
        return (a * b).numel()


def resizing(inputs: int, outputs: int) -> nn.Module:
    """Return a linear layer without a bias from `inputs` to `outputs` values, or the identity if equal."""
    return nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)


def resizing_cost(inputs: int, outputs: int) -> Cost:
    """Return the cost of the layer that `resizing` makes."""
    return Cost() if inputs == outputs else linear_cost(inputs, outputs, bias=False)


def normalisation(size: int, style: Style) -> nn.Module:
    """Return batch normalisation for `size` values if the style has it, and else the identity."""
    return nn.BatchNorm1d(size) if style.batch_norm else nn.Identity()


def norm_cost(size: int, style: Style) -> Cost:
    """Return the cost of the layer that `normalisation` makes: a scale and a shift for each value.

    They count no MACs, because at prediction time they can be folded into a neighbouring linear layer.
    """
    return Cost(params=2 * size) if style.batch_norm else Cost()


class Dropout(nn.Module):
    """Dropout whose masks are slices, at random offsets, of one long random mask: the tape.

        y = x * mask / (1 - rate)    in training, where mask is 0 with probability `rate` and else 1
        y = x                        in evaluation

    On a CPU, drawing a whole new mask takes longer than the matrix product before it.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        """Apply dropout to a tensor of any shape."""
        if not (self.training and self.rate):
            return x
        size = x.numel()
        length, start = self.draw(size)
        tape = _scaled_tape(self.rate, length, x.dtype, x.device)
        return x * tape[start : start + size].view(x.shape)

    def draw(self, size: int) -> tuple[int, int]:
        """Draw a mask of `size` values, and return the length of its tape and its offset on that tape.

        The tape is more than twice as long as the mask. Its length is a power of two, so that masks of
        similar sizes share a tape. The offset comes from torch's global random generator.
        """
        length = max(_MIN_TAPE_LENGTH, 2 << size.bit_length())
        return length, int(torch.randint(length - size, ()))


@functools.lru_cache(maxsize=8)
def keep_tape(rate: float, length: int) -> Tensor:
    """Return dropout's tape: `length` booleans that say whether a value is kept. It never changes."""
    return torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate


@functools.lru_cache(maxsize=8)
def _scaled_tape(rate: float, length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the tape as factors: 0 for a dropped value, and 1 / (1 - rate) for a kept one."""
    return (keep_tape(rate, length) / (1 - rate)).to(device, dtype)
