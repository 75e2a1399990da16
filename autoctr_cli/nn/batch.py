"""What a network reads. A new kind of input is a part here, made by the view and read by the network."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Some rows as tensors, each part with the rows on its first axis."""

    numbers: Tensor  # float32 [rows, dense]
    ids: Tensor  # [rows, lookups] rows of the embedding table; a list or sequence has one for each slot
    labels: Tensor | None = None  # float32 [rows, labels]
    weights: Tensor | None = None  # float32 [rows, labels], with 0 where a label is not known
    ages: Tensor | None = None  # [rows, lookups of the sequences that have ages], as bins

    def __len__(self) -> int:
        return len(self.ids)

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda part: part.to(device))

    def take(self, positions: Tensor) -> "Batch":
        return self._map(lambda part: part.index_select(0, positions))

    def split(self, size: int) -> Iterator["Batch"]:
        return (self._map(operator.itemgetter(slice(at, at + size))) for at in range(0, len(self), size))

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        names = (name for name, part in vars(batches[0]).items() if part is not None)
        return Batch(**{name: torch.cat([getattr(batch, name) for batch in batches]) for name in names})

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(**{name: change(part) for name, part in vars(self).items() if part is not None})
