"""The optimisers in torch operations: AdamW for the blocks, and three optimisers for the embedding table.

A batch reads only a few rows of a large table, so the table's optimisers try to touch only those rows.
None of these optimisers makes the host wait for a GPU. They also define what the compiled optimisers of a
CPU must compute. In the equations, w is a weight, g its gradient and t the number of the step.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.network import Network

# Adam's constants, at torch's defaults.
BETA1 = 0.9
BETA2 = 0.999
EPS = 1e-8

MIN_SHRINK_EXPONENT = -30  # `LazyL2` shrinks a row by at most exp(-30) at once, which is as good as zero
_FLUSH_ROWS = 1 << 14  # the rows that `LazyL2.flush` updates at a time, which bounds its temporary memory
_WHOLE_TABLE_ROWS_PER_LOOKUP = 4  # a table up to this size is cheap enough to update whole at every step

# `torch.optim.AdamW` reaches the same kernel, but spends longer in Python than a small step takes.
_adamw = functools.partial(adamw, fused=True, amsgrad=False, maximize=False, beta1=BETA1, beta2=BETA2)


class Optimiser:
    """What every optimiser remembers, so that a training can be saved and continued.

    Attributes:
        state: The tensors of its moments. Restoring copies values into them.
        steps: The number of steps that it has taken, unless it counts them in `state`.
    """

    state: list[Tensor]
    steps = 0


class WeightOptimiser(Optimiser, ABC):
    """An optimiser of weights that get a dense gradient at every step."""

    @abstractmethod
    def step(self, lr: float) -> None:
        """Update the weights from their `grad` at this learning rate, and clear that."""


class TableOptimiser(Optimiser, ABC):
    """An optimiser of an embedding table. A training step calls `lookup` and then `step`.

    Example:
        >>> table = torch.zeros(5, 2)
        >>> optimiser = SparseAdam(table)
        >>> embeddings = optimiser.lookup(torch.tensor([[1, 3]])).requires_grad_()
        >>> embeddings.sum().backward()
        >>> optimiser.step(embeddings.grad, lr=0.1)
        >>> table.any(1).tolist()
        [False, True, False, True, False]
    """

    @abstractmethod
    def lookup(self, ids: Tensor) -> Tensor:
        """Return an up-to-date copy of the table's rows: [rows, lookups] ids to [rows, lookups, columns]."""

    @abstractmethod
    def step(self, grad: Tensor, lr: float) -> None:
        """Update the table at this learning rate, given the gradient of what `lookup` last returned."""

    def flush(self) -> None:
        """Apply any updates that were put off, so that the table can be read without `lookup`."""


class Optimisers(NamedTuple):
    """The optimisers of one network: those of its blocks and heads, and that of its table if it has one."""

    weights: list[WeightOptimiser]
    table: TableOptimiser | None


def make_optimisers(
    network: Network, recipe: Recipe, replacements: Mapping[Any, Callable[..., Any]] | None = None
) -> Optimisers:
    """Return new optimisers for a network. Weight decay applies to matrices, but not to biases and scales.

    `replacements` maps optimiser types to other implementations of them, which take the same arguments.
    """
    replacements = replacements or {}
    weights: list[Tensor] = [weight for weight in network.parameters() if weight.requires_grad]
    make_adam = replacements.get(Adam, Adam)
    weight_optimisers: list[WeightOptimiser] = [
        make_adam([weight for weight in weights if weight.dim() > 1], recipe.weight_decay),
        make_adam([weight for weight in weights if weight.dim() <= 1], 0.0),
    ]
    batch_lookups = recipe.batch_size * network.plan.features.lookups
    if not batch_lookups:
        return Optimisers(weight_optimisers, table=None)
    table_type = table_optimiser_type(len(network.table), recipe.embedding_l2, batch_lookups)
    make_table_optimiser = replacements.get(table_type, table_type)
    return Optimisers(weight_optimisers, make_table_optimiser(network.table, recipe.embedding_l2))


def table_optimiser_type(rows: int, l2: float, lookups: int) -> Callable[[Tensor, float], TableOptimiser]:
    """Return the type of optimiser for a table of so many `rows`, from which a batch makes `lookups`.

    `l2` is the strength of the penalty l2 / 2 * |table|^2, which moves every row at every step.
    """
    if not l2:
        return SparseAdam
    return WholeTableAdam if rows <= _WHOLE_TABLE_ROWS_PER_LOOKUP * lookups else LazyL2


class Adam(WeightOptimiser):
    """AdamW: Adam with decoupled weight decay. It is plain Adam if `decay` is 0.

        m = BETA1 m + (1 - BETA1) g
        v = BETA2 v + (1 - BETA2) g^2
        w = (1 - lr decay) w - lr (m / (1 - BETA1^t)) / (sqrt(v / (1 - BETA2^t)) + EPS)

    A weight that has no gradient is updated as if its gradient were zero.

    Example:
        >>> weight = torch.ones(1, requires_grad=True)
        >>> adam = Adam([weight])
        >>> weight.square().sum().backward()
        >>> adam.step(lr=0.1)
        >>> round(weight.item(), 3)
        0.9
    """

    def __init__(self, weights: list[Tensor], decay: float = 0.0) -> None:
        self._weights = weights
        self._decay = decay
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._step_counts = [weight.new_zeros(()) for weight in weights]
        self.state = [*self._means, *self._squares, *self._step_counts]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        grads = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._weights]
        _adamw(
            self._weights,
            grads,
            exp_avgs=self._means,
            exp_avg_sqs=self._squares,
            max_exp_avg_sqs=[],
            state_steps=self._step_counts,
            lr=lr,
            weight_decay=self._decay,
            eps=EPS,
        )
        for weight in self._weights:
            weight.grad = None


class _RowWise(TableOptimiser):
    """A table optimiser that reads and writes only the rows that a batch looks up.

    Finding the distinct rows would make the host wait for a GPU. So every occurrence of a row gets the row's
    summed gradient, makes the same update and writes the same result back.
    """

    def __init__(self, table: Tensor) -> None:
        self._table = table.detach()
        self._occurrence_of_row = torch.empty(len(table), dtype=torch.long, device=table.device)

    def lookup(self, ids: Tensor) -> Tensor:
        self._rows = ids.flatten().long()
        # Whichever of a row's occurrences is written last represents it, and collects their gradients.
        self._occurrence_of_row.scatter_(0, self._rows, torch.arange(len(self._rows), device=ids.device))
        self._representatives = self._occurrence_of_row.index_select(0, self._rows)
        self._weights = self._current_weights(self._rows)
        return self._weights.view(*ids.shape, -1).clone()

    def step(self, grad: Tensor, lr: float) -> None:
        self.steps += 1
        sums = torch.zeros_like(self._weights).index_add_(0, self._representatives, grad.flatten(0, 1))
        self._update(sums.index_select(0, self._representatives), lr)
        self._table.index_copy_(0, self._rows, self._weights)

    def _current_weights(self, rows: Tensor) -> Tensor:
        """Return an up-to-date copy of these rows of the table."""
        return self._table.index_select(0, rows)

    @abstractmethod
    def _update(self, grad: Tensor, lr: float) -> None:
        """Update `self._weights` in place. It and `grad` have one row for each lookup of the batch."""


class SparseAdam(_RowWise):
    """The arithmetic of `torch.optim.SparseAdam`: a row outside the batch does not change at all.

    It has no L2 penalty, and takes `l2` only so that all table optimisers are made alike.
    """

    def __init__(self, table: Tensor, l2: float = 0.0) -> None:
        super().__init__(table)
        self._means = torch.zeros_like(table)
        self._squares = torch.zeros_like(table)
        self.state = [self._means, self._squares]

    def _update(self, grad: Tensor, lr: float) -> None:
        means = self._means.index_select(0, self._rows)
        squares = self._squares.index_select(0, self._rows)
        _adamw(
            [self._weights],
            [grad],
            exp_avgs=[means],
            exp_avg_sqs=[squares],
            max_exp_avg_sqs=[],
            state_steps=[grad.new_full((), self.steps - 1)],  # the kernel counts this step itself
            lr=lr,
            weight_decay=0,
            eps=EPS / math.sqrt(1 - BETA2**self.steps),  # SparseAdam adds it before the bias correction
        )
        self._means.index_copy_(0, self._rows, means)
        self._squares.index_copy_(0, self._rows, squares)


class LazyL2(_RowWise):
    """An approximation of `WholeTableAdam` that touches only the rows of each batch.

    Under Adam with L2, a row outside the batch still shrinks by about lr l2 / sqrt(v) of itself at each step,
    and its v decays. Here both are made up for in closed form when the row is next read. After k idle
    steps whose learning rates add up to R:

        v' = BETA2^k v + (1 - BETA2^k) (l2 w)^2 / 2
        w = w exp(-R l2 / scale(max(v, v')))         where scale(v) = sqrt(v / (1 - BETA2^t)) + EPS

    A row of the batch then takes a step without momentum, which would have to go on in the idle steps:

        g = g + l2 w
        v = BETA2 v' + (1 - BETA2) g^2
        w = w - lr g / (scale(v) + lr l2)

    The table itself is out of date until `flush` is called.
    """

    def __init__(self, table: Tensor, l2: float) -> None:
        super().__init__(table)
        self._l2 = l2
        self._squares = torch.zeros_like(table)
        # A stamp is a step count and a sum of learning rates. Each row's says when it was last up to date.
        self._stamps = torch.zeros(len(table), 2, dtype=torch.float64, device=table.device)
        self._now = self._stamps.new_zeros(2)
        self.state = [self._squares, self._stamps, self._now]

    def flush(self) -> None:
        for start in range(0, len(self._table), _FLUSH_ROWS):
            stop = min(start + _FLUSH_ROWS, len(self._table))
            rows = torch.arange(start, stop, device=self._table.device)
            self._table[start:stop] = self._current_weights(rows)
            self._squares[start:stop] = self._current_squares
        self._stamps[:] = self._now

    def _current_weights(self, rows: Tensor) -> Tensor:
        """Return these rows as they are after their idle steps, and keep their v in `_current_squares`."""
        weights = self._table.index_select(0, rows)
        squares = self._squares.index_select(0, rows)
        idle_steps, idle_lr = (self._now - self._stamps.index_select(0, rows)).float().split(1, 1)
        retained = (idle_steps * math.log(BETA2)).exp_()
        # While a row shrinks, the penalty's gradient feeds v. Half its first square stands for the mean.
        penalty_squares = (weights * self._l2).square_()
        self._current_squares = torch.addcmul(squares * retained, penalty_squares, (1 - retained) * 0.5)
        scale = self._scale(torch.maximum(squares, self._current_squares))
        return weights.mul_((idle_lr * -self._l2).div(scale).clamp_(min=MIN_SHRINK_EXPONENT).exp_())

    def _update(self, grad: Tensor, lr: float) -> None:
        grad = grad.add(self._weights, alpha=self._l2)
        self._current_squares.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
        # The term lr l2 makes the L2 step implicit, so that it cannot overshoot zero however large it is.
        self._weights.addcdiv_(grad, self._scale(self._current_squares).add_(lr * self._l2), value=-lr)
        self._now[0].add_(1)
        self._now[1].add_(lr)
        self._squares.index_copy_(0, self._rows, self._current_squares)
        self._stamps.index_copy_(0, self._rows, self._now.repeat(len(self._rows), 1))

    def _scale(self, squares: Tensor) -> Tensor:
        """Return Adam's denominator for these second moments."""
        return (squares / (1 - BETA2 ** max(self.steps, 1))).sqrt_().add_(EPS)


class WholeTableAdam(TableOptimiser):
    """Exact Adam on the whole table with the gradient g + l2 w, for a table that is small."""

    def __init__(self, table: Tensor, l2: float) -> None:
        self._table = table.detach()
        self._l2 = l2
        self._adam = Adam([self._table])
        self.state = self._adam.state

    def lookup(self, ids: Tensor) -> Tensor:
        self._rows = ids.flatten().long()
        return self._table.index_select(0, self._rows).view(*ids.shape, -1)

    def step(self, grad: Tensor, lr: float) -> None:
        sums = torch.zeros_like(self._table).index_add_(0, self._rows, grad.flatten(0, 1))
        self._table.grad = sums.add_(self._table, alpha=self._l2)
        self._adam.step(lr)
