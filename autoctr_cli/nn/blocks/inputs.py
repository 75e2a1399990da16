"""The tensors that reach one block, joined on demand and shared with other blocks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.across import AcrossRequests
from autoctr_cli.nn.blocks.base import Shape, linear_cost
from autoctr_cli.nn.blocks.layers import ConcatLinear

T = TypeVar("T")
Sources = Sequence[Hashable]

# In bf16, adding up one more output value of a matrix product takes as long as copying so many input values.
# In fp32 the two take about equally long.
_BF16_SUM_COST = 4


class Inputs:
    """The argument of a block's `forward`: its plain values and embeddings, in whichever form it needs.

    Each joined tensor is computed once per forward pass, and shared by all blocks that have the same
    sources. A block must therefore not change one in place.

    Args:
        tensors: The raw features and the outputs of earlier blocks, by source. Each is either
            [rows, dense] values or [rows, fields, width] embeddings.
        sources: The keys of the tensors that this block reads.
        memo: The cache that all blocks share during one forward pass. It also holds the `requests`.
        second: The keys of the block's second input set, if it has one.

    Example:
        >>> tensors = {"dense": torch.zeros(8, 3), "sparse": torch.zeros(8, 5, 4)}
        >>> inputs = Inputs(tensors, ["dense", "sparse"], memo={})
        >>> inputs.dense().shape, inputs.fields().shape, inputs.flat().shape
        (torch.Size([8, 3]), torch.Size([8, 5, 4]), torch.Size([8, 23]))
    """

    def __init__(
        self, tensors: Mapping[Any, Tensor], sources: Sources, memo: dict[Any, Any], second: Sources = ()
    ) -> None:
        self._tensors = tensors
        self._memo = memo
        self._second_sources = second
        self._dense_sources = tuple(source for source in sources if tensors[source].dim() == 2)
        self._field_sources = tuple(source for source in sources if tensors[source].dim() == 3)

    @property
    def second(self) -> "Inputs":
        """The block's second input set, or the first set again if it has no other."""
        return Inputs(self._tensors, self._second_sources, self._memo) if self._second_sources else self

    @property
    def requests(self) -> AcrossRequests:
        """The operations over each row's request. Only a block whose type `looks_across` may use them."""
        return self._memo[AcrossRequests]

    def flat(self) -> Tensor:
        """Return the plain values and then the embeddings as one matrix: [rows, dense + fields * width]."""
        return self._joined(self._dense_sources + self._field_sources)

    def dense(self) -> Tensor:
        """Return the plain values, [rows, dense]. The block must have some."""
        return self._joined(self._dense_sources)

    def fields(self, working_precision: bool = False) -> Tensor:
        """Return the embeddings, [rows, fields, width]. The block must have some.

        Under autocast, `working_precision` casts them to bf16, as `flat` and `dense` always do.
        """
        parts = [
            self._cast(source) if working_precision else self._tensors[source]
            for source in self._field_sources
        ]
        key = ("fields", self._field_sources, *(part.dtype for part in parts))
        return self._once(key, lambda: _concatenate(parts))

    def parts(self, outputs: int, dense: bool = False) -> list[Tensor]:
        """Return the arguments for a `ConcatLinear` with so many `outputs`, each as [rows, values].

        Side by side, the parts equal `flat()`, or `dense()` if `dense` is set. On a CPU the sources stay
        apart if adding up their products is cheaper than copying them into one matrix.
        """
        sources = self._dense_sources if dense else self._dense_sources + self._field_sources
        parts = [self._cast(source).flatten(1) for source in sources]
        cost_per_sum = _BF16_SUM_COST if parts[0].dtype == torch.bfloat16 else 1
        summing_cost = outputs * (len(parts) - 1) * cost_per_sum
        copying_cost = sum(part.shape[1] for part in parts)
        if parts[0].is_cpu and copying_cost > summing_cost:
            return parts
        return [self._joined(sources)]

    def projected(self, project: nn.Module | None) -> Tensor | None:
        """Return the plain values as one embedding, [rows, width], or None if `project` is None.

        `project` is the layer that `dense_as_field` made for the block.
        """
        if isinstance(project, ConcatLinear):
            return project(*self.parts(project.out_features, dense=True))
        return project(self.dense()) if project else None

    def as_fields(self, project: nn.Module | None) -> Tensor:
        """Return the embeddings, followed by the `projected` plain values: [rows, fields (+ 1), width]."""
        parts = [self.fields()] if self._field_sources else []
        projected = self.projected(project)
        if projected is not None:
            parts.append(projected.unsqueeze(1))
        return _concatenate(parts)

    def shared_term(self, term: Callable[[Tensor], T], working_precision: bool = False) -> T:
        """Return `term(self.fields())`, computed once for all the blocks that read these embeddings."""
        key = (term, self._field_sources, working_precision)
        return self._once(key, lambda: term(self.fields(working_precision)))

    def _joined(self, sources: tuple[Hashable, ...]) -> Tensor:
        """Return these sources side by side as one matrix, in the working precision."""
        return self._once(
            ("flat", sources), lambda: _concatenate([self._cast(source).flatten(1) for source in sources])
        )

    def _cast(self, source: Hashable) -> Tensor:
        return self._once(("cast", source), lambda: _to_working_precision(self._tensors[source]))

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


def dense_as_field(inputs: Shape) -> nn.Linear | None:
    """Return a layer that projects a block's plain values to one embedding, or None if it has none.

    Blocks that work on embeddings take in plain values this way (Song et al., 2020, Appendix A).
    """
    return ConcatLinear(inputs.dense, inputs.width) if inputs.dense else None


def plan_dense_as_field(inputs: Shape) -> tuple[int, Cost]:
    """Return the number of embeddings including that of `dense_as_field`, and the cost of that layer."""
    if not inputs.dense:
        return inputs.fields, Cost()
    return inputs.fields + 1, linear_cost(inputs.dense, inputs.width)


def _to_working_precision(tensor: Tensor) -> Tensor:
    """Cast to autocast's type if autocast is on.

    Left to itself, autocast would widen every concatenation to fp32, and then cast the result down again.
    """
    device_type = tensor.device.type
    if torch.is_autocast_enabled(device_type):
        return tensor.to(torch.get_autocast_dtype(device_type))
    return tensor


def _concatenate(parts: list[Tensor]) -> Tensor:
    """Join tensors along their second axis. A single tensor is returned without a copy."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
