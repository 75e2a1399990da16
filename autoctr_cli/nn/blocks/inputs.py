"""The tensors that reach one block, aligned on demand and shared with other blocks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import Shape, linear_cost
from autoctr_cli.nn.blocks.layers import ConcatLinear

T = TypeVar("T")
Sources = Sequence[Hashable]
_BF16_SUM_COST = 4  # of one more product's output value, in copied input values


class Inputs:
    """What one block reads. Blocks with the same sources share tensors, computed once per forward pass."""

    def __init__(
        self, tensors: Mapping[Any, Tensor], sources: Sources, memo: dict[Any, Any], second: Sources = ()
    ) -> None:
        self._tensors, self._memo, self._second = tensors, memo, second
        self._dense = tuple(source for source in sources if tensors[source].dim() == 2)
        self._fields = tuple(source for source in sources if tensors[source].dim() == 3)

    @property
    def second(self) -> "Inputs":
        """The block's second input set, or the first again if it has no other."""
        return Inputs(self._tensors, self._second, self._memo) if self._second else self

    def flat(self) -> Tensor:
        """Everything as one vector: [batch, dense + fields * width]."""
        sources = self._dense + self._fields
        return self._once(("flat", sources), lambda: _join([self._low(s).flatten(1) for s in sources]))

    def dense(self) -> Tensor:
        """The plain values: [batch, dense]."""
        return self._once(("flat", self._dense), lambda: _join([self._low(s) for s in self._dense]))

    def parts(self, outputs: int, dense: bool = False) -> list[Tensor]:
        """`flat()` or `dense()` for a `ConcatLinear`: in parts, where adding their products is cheaper."""
        parts = [self._low(source).flatten(1) for source in self._dense + (() if dense else self._fields)]
        extra = outputs * (len(parts) - 1) * (_BF16_SUM_COST if parts[0].dtype == torch.bfloat16 else 1)
        if parts[0].is_cpu and sum(part.shape[1] for part in parts) > extra:
            return parts
        return [self.dense() if dense else self.flat()]

    def projected(self, project: nn.Module | None) -> Tensor | None:
        """The plain values through the layer of `dense_as_field`."""
        if isinstance(project, ConcatLinear):
            return project(*self.parts(project.out_features, dense=True))
        return project(self.dense()) if project else None

    def fields(self, low: bool = False) -> Tensor:
        """The embeddings: [batch, fields, width], in the working precision if `low`."""
        parts = [self._low(source) if low else self._tensors[source] for source in self._fields]
        return self._once(("fields", self._fields, *(part.dtype for part in parts)), lambda: _join(parts))

    def as_fields(self, project: nn.Module | None) -> Tensor:
        """The embeddings, and after them the one that `dense_as_field` makes of the plain values."""
        parts = [self.fields()] if self._fields else []
        extra = self.projected(project)
        return _join(parts if extra is None else [*parts, extra.unsqueeze(1)])

    def of_fields(self, term: Callable[[Tensor], T], low: bool = False) -> T:
        """`term(self.fields(low))`, shared by all blocks that read these embeddings."""
        return self._once((term, self._fields, low), lambda: term(self.fields(low)))

    def _low(self, source: Hashable) -> Tensor:
        return self._once(("low", source), lambda: _working_precision(self._tensors[source]))

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


def _working_precision(tensor: Tensor) -> Tensor:
    """Cast once under autocast, which would otherwise widen each concatenation and cast it again."""
    kind = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else tensor


def dense_as_field(inputs: Shape) -> nn.Linear | None:
    """The projection that turns all dense inputs into one more embedding, if there are any."""
    return ConcatLinear(inputs.dense, inputs.width) if inputs.dense else None


def with_dense_as_field(inputs: Shape) -> tuple[int, Cost]:
    """The number of embeddings after `dense_as_field`, and its cost."""
    cost = linear_cost(inputs.dense, inputs.width) if inputs.dense else Cost()
    return inputs.fields + bool(inputs.dense), cost


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
