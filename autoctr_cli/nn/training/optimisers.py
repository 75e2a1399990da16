"""Adam for the blocks, and row-wise optimisers whose cost follows the batch, as a GPU runs them."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8
_FLUSH_ROWS = 1 << 14


# `torch.optim.AdamW` reaches the same kernel, but spends longer in Python than a small step takes.
_fused_adam = functools.partial(adamw, fused=True, amsgrad=False, maximize=False, beta1=BETA1, beta2=BETA2)


class Adam:
    """AdamW, which is Adam when `decay` is 0."""

    steps = 0  # it counts them in its `state`

    def __init__(self, weights: list[Tensor], decay: float = 0.0) -> None:
        self._weights, self._decay = weights, decay
        self._means, self._squares = ([torch.zeros_like(w) for w in weights] for _ in range(2))
        self._steps = [w.new_zeros(()) for w in weights]
        self.state = [*self._means, *self._squares, *self._steps]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        grads = [torch.zeros_like(w) if w.grad is None else w.grad for w in self._weights]
        tensors = self._weights, grads, self._means, self._squares
        _fused_adam(*tensors, [], self._steps, lr=lr, weight_decay=self._decay, eps=EPS)
        for weight in self._weights:
            weight.grad = None


class TableOptimiser(ABC):
    """Each training step is a `lookup` of a batch's rows and then a `step` with their gradient."""

    state: list[Tensor]  # with `steps`, all that it remembers
    steps = 0

    @abstractmethod
    def lookup(self, rows: Tensor) -> Tensor:
        """[batch, fields] rows to [batch, fields, columns] embeddings."""

    @abstractmethod
    def step(self, grad: Tensor, lr: float) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Bring the whole table up to date, before it is read from outside."""


def table_optimiser_type(rows: int, l2: float, lookups: int) -> Callable[[Tensor, float], TableOptimiser]:
    """The optimiser for a table of so many `rows`, from which each batch makes `lookups` lookups."""
    return SparseAdam if not l2 else WholeTableAdam if rows <= 4 * lookups else LazyL2


class _RowWise(TableOptimiser):
    """Reads and writes only the rows of each batch.

    Counting the distinct ones would make the host wait for a GPU, so each occurrence makes the same update.
    """

    def __init__(self, table: Tensor) -> None:
        self._table = table.detach()
        self._slots = torch.empty(len(table), dtype=torch.long, device=table.device)

    def lookup(self, rows: Tensor) -> Tensor:
        self._rows = rows.flatten().long()
        # Each row's slot ends up naming one of its occurrences, where their gradients are summed.
        self._slots.scatter_(0, self._rows, torch.arange(len(self._rows), device=rows.device))
        self._inverse, self._weights = self._slots.index_select(0, self._rows), self._current(self._rows)
        return self._weights.view(*rows.shape, -1).clone()

    def step(self, grad: Tensor, lr: float) -> None:
        self.steps += 1
        sums = torch.zeros_like(self._weights).index_add_(0, self._inverse, grad.flatten(0, 1))
        self._update(sums.index_select(0, self._inverse), lr)
        self._table.index_copy_(0, self._rows, self._weights)

    def _current(self, rows: Tensor) -> Tensor:
        return self._table.index_select(0, rows)

    @abstractmethod
    def _update(self, grad: Tensor, lr: float) -> None:
        """Change `self._weights`, the batch's rows, in place."""


class SparseAdam(_RowWise):
    """The arithmetic of `torch.optim.SparseAdam`: a row outside the batch does not change at all."""

    def __init__(self, table: Tensor, l2: float = 0.0) -> None:
        super().__init__(table)
        self._means, self._squares = self.state = [torch.zeros_like(table), torch.zeros_like(table)]

    def _update(self, grad: Tensor, lr: float) -> None:
        means, squares = self._means.index_select(0, self._rows), self._squares.index_select(0, self._rows)
        eps = EPS / math.sqrt(1 - BETA2**self.steps)  # SparseAdam adds it before the bias correction
        before = grad.new_full((), self.steps - 1)
        _fused_adam([self._weights], [grad], [means], [squares], [], [before], lr=lr, weight_decay=0, eps=eps)
        self._means.index_copy_(0, self._rows, means)
        self._squares.index_copy_(0, self._rows, squares)


class LazyL2(_RowWise):
    """Stands in for Adam with L2 on the whole table, while touching only the batch's rows.

    Under that optimiser an idle row shrinks by lr * l2 / sqrt(v) of itself at each step, and its v
    forgets. Both are made up for in closed form when the row is next read. Momentum would spread a
    gradient over the following idle steps, so here it is applied at once.
    """

    def __init__(self, table: Tensor, l2: float) -> None:
        super().__init__(table)
        self._l2 = l2
        self._squares = torch.zeros_like(table)
        # Per row: the step count and the sum of rates when it was last up to date.
        self._stamps = torch.zeros(len(table), 2, dtype=torch.float64, device=table.device)
        self._now = self._stamps.new_zeros(2)
        self.state = [self._squares, self._stamps, self._now]

    def _current(self, rows: Tensor) -> Tensor:
        weights, squares = self._table.index_select(0, rows), self._squares.index_select(0, rows)
        idle_steps, idle_lr = (self._now - self._stamps.index_select(0, rows)).float().split(1, 1)
        remembered = (idle_steps * math.log(BETA2)).exp_()
        pull = (weights * self._l2).square_()
        # While a row shrinks, its own pull feeds v. Half its first value stands for the mean.
        self._row_squares = torch.addcmul(squares * remembered, pull, (1 - remembered) * 0.5)
        scale = self._scale(torch.maximum(squares, self._row_squares))
        return weights.mul_((idle_lr * -self._l2).div(scale).clamp_(min=-30).exp_())

    def _update(self, grad: Tensor, lr: float) -> None:
        full = grad.add(self._weights, alpha=self._l2)
        scale = self._scale(self._row_squares.mul_(BETA2).addcmul_(full, full, value=1 - BETA2))
        # The implicit form of the L2 step cannot overshoot zero, however large it is.
        self._weights.addcdiv_(full, scale.add_(lr * self._l2), value=-lr)
        self._now[0].add_(1)
        self._now[1].add_(lr)
        self._squares.index_copy_(0, self._rows, self._row_squares)
        self._stamps.index_copy_(0, self._rows, self._now.repeat(len(self._rows), 1))

    def flush(self) -> None:
        for start in range(0, len(self._table), _FLUSH_ROWS):
            part = slice(start, min(start + _FLUSH_ROWS, len(self._table)))
            self._table[part] = self._current(torch.arange(part.start, part.stop, device=self._table.device))
            self._squares[part] = self._row_squares
        self._stamps[:] = self._now

    def _scale(self, squares: Tensor) -> Tensor:
        return (squares / (1 - BETA2 ** max(self.steps, 1))).sqrt_().add_(EPS)


class WholeTableAdam(TableOptimiser):
    """Exactly Adam with L2 on the whole table, for a table that is not much larger than a batch."""

    def __init__(self, table: Tensor, l2: float) -> None:
        self._table = table.detach()
        self._l2, self._adam = l2, Adam([self._table])
        self.state = self._adam.state

    def lookup(self, rows: Tensor) -> Tensor:
        self._rows = rows.flatten().long()
        return self._table.index_select(0, self._rows).view(*rows.shape, -1)

    def step(self, grad: Tensor, lr: float) -> None:
        sums = torch.zeros_like(self._table).index_add_(0, self._rows, grad.flatten(0, 1))
        self._table.grad = sums.add_(self._table, alpha=self._l2)
        self._adam.step(lr)
