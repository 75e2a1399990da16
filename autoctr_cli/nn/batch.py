"""The tensors that a network reads, for some rows of the data."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Some rows as tensors, each of which has the rows on its first axis.

    A new kind of input is one more attribute here. The methods carry every attribute that is not None.

    Attributes:
        numbers: The plain values, as float32 [rows, dense].
        ids: The rows of the embedding table to look up, as integers [rows, lookups]. A list or a sequence
            has one for each of its slots.
        labels: The targets, as float32 [rows, labels] from 0 to 1. Prediction needs none.
        weights: The weight of each target in the loss, as float32 [rows, labels], with 0 where a label is
            not known. None weighs them all by 1.
        ages: The age bin of each item of the sequences that have ages, as integers [rows, their slots].
        relative: The relative features, as float32 [rows, relative], if the network has any.
        requests: Each row's request, as int32 [rows]. They are numbered without gaps in the order of their
            first rows. A scalar makes all the rows one request, and with None each row is alone.
        offsets: What each row's position adds to its logits in the loss, as float32 [rows, labels].

    Example:
        >>> batch = Batch(numbers=torch.zeros(5, 2), ids=torch.zeros(5, 3, dtype=torch.int32))
        >>> [len(part) for part in batch.split(2)]
        [2, 2, 1]
    """

    numbers: Tensor
    ids: Tensor
    labels: Tensor | None = None
    weights: Tensor | None = None
    ages: Tensor | None = None
    relative: Tensor | None = None
    requests: Tensor | None = None
    offsets: Tensor | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def to(self, device: torch.device) -> "Batch":
        """Return the batch with its tensors on `device`."""
        return self._map(lambda tensor: tensor.to(device))

    def take(self, positions: Tensor) -> "Batch":
        """Return a copy of the rows at these positions."""
        return self._map(lambda tensor: tensor.index_select(0, positions))

    def split(self, size: int) -> Iterator["Batch"]:
        """Yield the rows in order, as views of at most `size` rows, or more to keep a request whole."""
        for start, stop in itertools.pairwise(self._cuts(size)):
            yield self._map(operator.itemgetter(slice(start, stop)))

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Return one batch that has the rows of all these batches, in order."""
        names = (name for name, tensor in vars(batches[0]).items() if tensor is not None)
        return Batch(**{name: torch.cat([getattr(batch, name) for batch in batches]) for name in names})

    def _cuts(self, size: int) -> list[int]:
        """Return the rows at which the parts of `split` begin, and then the end of the last."""
        if self.requests is None or len(self) <= size:
            return [*range(0, len(self), size), len(self)]
        requests = self.requests.cpu().numpy()
        least_from_here = np.minimum.accumulate(requests[::-1])[::-1]
        is_past_all_earlier = least_from_here[1:] > np.maximum.accumulate(requests)[:-1]
        allowed = np.append(np.flatnonzero(is_past_all_earlier) + 1, len(self))
        cuts = [0]
        while cuts[-1] < len(self):
            nearest, beyond = allowed.searchsorted([cuts[-1], cuts[-1] + size], "right")
            cuts.append(int(allowed[max(nearest, beyond - 1)]))
        return cuts

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(**{name: change(tensor) for name, tensor in vars(self).items() if tensor is not None})
