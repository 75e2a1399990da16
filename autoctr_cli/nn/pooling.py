"""Lists and sequences, each as one embedding."""

import itertools

import torch
from torch import Tensor, nn

from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.features.layout import AGE_BINS
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.space.plan import Features

_ABSENT = -1e4


class Pooling(nn.Module):
    """[batch, lookups, columns] to [batch, fields, columns]. A list is the mean of its items."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self._features, own = features, features.own_fields
        self._starts = [0, *itertools.accumulate(features.field_sizes)]
        self._places = [0, *itertools.accumulate(features.slots)]
        # Neighbouring fields of one lookup need no pooling, and are cut out together.
        plain = [slots == 1 and field < own for field, slots in enumerate(features.slots)]
        self._firsts = [n for n in range(len(plain)) if not (n and plain[n] and plain[n - 1])]
        self._sizes = [
            self._places[b] - self._places[a] for a, b in itertools.pairwise([*self._firsts, len(plain)])
        ]
        shapes = zip(features.sequences, features.slots[own:], strict=True)
        self.attention = nn.ModuleList(
            _Mean(features.width) if each.mean else _Attention(features.width, slots, each.aged)
            for each, slots in shapes
        )

    def forward(self, batch: Batch, embeddings: Tensor) -> Tensor:
        features, fields, aged = self._features, list[Tensor](), 0
        parts = zip(
            self._firsts, batch.ids.split(self._sizes, 1), embeddings.split(self._sizes, 1), strict=True
        )
        for field, ids, items in parts:
            if field >= features.own_fields:
                number = field - features.own_fields
                (of, has_ages, _), slots = features.sequences[number], features.slots[field]
                ages = batch.ages[:, aged : aged + slots] if has_ages and batch.ages is not None else None
                aged, start, place = aged + slots * has_ages, self._starts[of], self._places[of]
                run = max(n for n, first in enumerate(self._firsts) if first <= of)
                own = fields[run][:, of - self._firsts[run]]
                same = (ids == batch.ids[:, place : place + 1]) & (ids != start + UNKNOWN)
                items = self.attention[number](own, items, ids != start + MISSING, same, ages)
            elif features.slots[field] > 1:  # the missing value pads a list, and stands for an empty one
                items = _mean(items, ids != self._starts[field] + MISSING)
            fields.append(items)
        return torch.cat(fields, 1)


def _mean(items: Tensor, present: Tensor) -> Tensor:
    shares = present.to(items.dtype).unsqueeze(2)
    shares = shares + (1 - shares.amax(1, keepdim=True))
    return (items * shares).sum(1, keepdim=True) / shares.sum(1, keepdim=True)


class _Mean(nn.Module):
    """A sequence as a list: [batch, 1, columns]. The linear term's column stays zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, own: Tensor, items: Tensor, present: Tensor, *_: Tensor | None) -> Tensor:
        return nn.functional.pad(
            _mean(items[:, :, : self._width], present), (0, items.shape[2] - self._width)
        )


class _Attention(nn.Module):
    """sum_j softmax_j(<W q, k_j> + place_j + age_j + same_j) k_j, over a row's item q and its sequence k.

    It is [batch, 1, columns], and zero for an empty sequence. The linear term's column stays zero.
    """

    def __init__(self, width: int, slots: int, aged: bool) -> None:
        super().__init__()
        self.query = nn.Parameter(
            width * torch.eye(width)
        )  # embeddings are small, and alike ones should count
        self.place, self.same = nn.Parameter(torch.zeros(slots)), nn.Parameter(torch.ones(1))
        self.age = nn.Parameter(torch.zeros(AGE_BINS)) if aged else None

    def forward(
        self, own: Tensor, items: Tensor, present: Tensor, same: Tensor, ages: Tensor | None
    ) -> Tensor:
        width, columns = len(self.query), items.shape[2]
        query = nn.functional.pad((own[:, :width] @ self.query).float(), (0, columns - width))
        scores = (items * query.unsqueeze(1)).sum(2) + self.place + self.same * same
        if self.age is not None and ages is not None:
            scores = scores + self.age.index_select(0, ages.flatten()).view(ages.shape)
        shares = scores.masked_fill(~present, _ABSENT).softmax(1) * present
        pooled = (items * shares.unsqueeze(2)).sum(1, keepdim=True)
        return nn.functional.pad(pooled[:, :, :width], (0, columns - width))

    def count_macs(self, own: Tensor, items: Tensor, *_: Tensor | None) -> int:
        return len(own) * len(self.query) * (len(self.query) + 2 * items.shape[1])
