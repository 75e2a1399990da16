"""Pool the looked-up items of each list and each sequence into one embedding.

A list, such as an ad's tags, becomes the mean of its items. A sequence, such as the ads that a user clicked
lately, is pooled by attention to the current row's value of the same field, or else by its mean too.
Both have a fixed number of slots, and the missing value pads those that are not used.

In the shapes here, `columns` is the width of the embeddings, plus one if the table has a linear term.
"""

import bisect
import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.features.layout import AGE_BINS
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.space.plan import InputSizes

_PADDING_SCORE = -1e4  # gets no attention, but is finite, so that the softmax of an empty sequence is too


class FieldLayout(NamedTuple):
    """Where one field lies in a batch and in the embedding table.

    Attributes:
        slots: The field's columns in `Batch.ids`.
        ages: The field's columns in `Batch.ages`. Only a sequence that has ages has any.
        owner: The field that owns the table rows: the field itself, unless it is a sequence.
        first_row: The first of those rows. The ids MISSING and UNKNOWN count from there.
    """

    slots: slice
    ages: slice
    owner: int
    first_row: int


def field_layouts(features: InputSizes) -> list[FieldLayout]:
    """Return the layout of every field, in their order."""
    first_rows = [0, *itertools.accumulate(features.field_sizes)]
    sequences = dict(enumerate(features.sequences, features.table_fields))
    layouts = []
    slots = slice(0, 0)
    ages = slice(0, 0)
    for field, slot_count in enumerate(features.slots):
        sequence = sequences.get(field)
        age_count = slot_count if sequence and sequence.aged else 0
        slots = slice(slots.stop, slots.stop + slot_count)
        ages = slice(ages.stop, ages.stop + age_count)
        owner = sequence.field if sequence else field
        layouts.append(FieldLayout(slots, ages, owner, first_rows[owner]))
    return layouts


class Pooling(nn.Module):
    """The layer from looked-up rows, [rows, lookups, columns], to embeddings, [rows, fields, columns]."""

    def __init__(self, features: InputSizes) -> None:
        super().__init__()
        self._features = features
        self._layouts = field_layouts(features)
        # The lookups are cut into runs. Neighbouring fields that have one slot each need no pooling, so
        # they share a run. Every other field is a run of its own.
        is_plain = [
            slots == 1 and field < features.table_fields for field, slots in enumerate(features.slots)
        ]
        self._run_starts = [
            field for field, plain in enumerate(is_plain) if not (field and plain and is_plain[field - 1])
        ]
        bounds = itertools.pairwise([*self._run_starts, len(is_plain)])
        self._run_slots = [sum(features.slots[start:stop]) for start, stop in bounds]
        sequence_slots = features.slots[features.table_fields :]
        self.attention = nn.ModuleList(
            MeanPooling(features.width)
            if sequence.mean
            else AttentionPooling(features.width, slots, sequence.aged)
            for sequence, slots in zip(features.sequences, sequence_slots, strict=True)
        )

    def forward(self, batch: Batch, embeddings: Tensor) -> Tensor:
        """Pool the `embeddings` that were looked up for the batch's ids."""
        ids_by_run = batch.ids.split(self._run_slots, 1)
        items_by_run = embeddings.split(self._run_slots, 1)
        pooled: list[Tensor] = []
        for field, ids, items in zip(self._run_starts, ids_by_run, items_by_run, strict=True):
            if field >= self._features.table_fields:
                pooled.append(self._pool_sequence(field, batch, ids, items, pooled))
            elif self._features.slots[field] > 1:
                pooled.append(_masked_mean(items, ids != self._layouts[field].first_row + MISSING))
            else:
                pooled.append(items)
        return torch.cat(pooled, 1)

    def _pool_sequence(
        self, field: int, batch: Batch, ids: Tensor, items: Tensor, earlier_runs: list[Tensor]
    ) -> Tensor:
        """Return one sequence as [rows, 1, columns]. Its owner's embedding is among the `earlier_runs`."""
        number = field - self._features.table_fields
        layout = self._layouts[field]
        has_ages = self._features.sequences[number].aged
        ages = batch.ages[:, layout.ages] if has_ages and batch.ages is not None else None
        owner_run = bisect.bisect_right(self._run_starts, layout.owner) - 1
        target = earlier_runs[owner_run][:, layout.owner - self._run_starts[owner_run]]
        target_slot = self._layouts[layout.owner].slots.start
        target_id = batch.ids[:, target_slot : target_slot + 1]
        # Two unknown values share an id, but are hardly ever the same item.
        is_target = (ids == target_id) & (ids != layout.first_row + UNKNOWN)
        is_present = ids != layout.first_row + MISSING
        return self.attention[number](target, items, is_present, is_target, ages)


class MeanPooling(nn.Module):
    """The mean of a sequence's items, from [rows, slots, columns] to [rows, 1, columns].

    It takes the arguments of `AttentionPooling`. A sequence adds nothing to the linear term.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, target: Tensor, items: Tensor, is_present: Tensor, *_: Tensor | None) -> Tensor:
        mean = _masked_mean(items[:, :, : self._width], is_present)
        return nn.functional.pad(mean, (0, items.shape[2] - self._width))


class AttentionPooling(nn.Module):
    """Target attention: a mean of a sequence's items k_j, weighted by their relevance to the row's item t.

        score_j = <t W, k_j> + place[j] + same * [k_j is t] + age[the age bin of k_j]       [rows, slots]
        y = sum_j softmax(score)_j k_j                                                      [rows, width]

    The softmax is over the slots that hold an item, and an empty sequence gives zero. W is called `query`.
    A sequence adds nothing to the linear term.
    """

    def __init__(self, width: int, slots: int, aged: bool) -> None:
        super().__init__()
        # Embeddings start small. The factor lets their similarity count from the beginning.
        self.query = nn.Parameter(width * torch.eye(width))
        self.place = nn.Parameter(torch.zeros(slots))
        self.same = nn.Parameter(torch.ones(1))
        self.age = nn.Parameter(torch.zeros(AGE_BINS)) if aged else None

    def forward(
        self, target: Tensor, items: Tensor, is_present: Tensor, is_target: Tensor, ages: Tensor | None
    ) -> Tensor:
        """Return the pooled sequence, [rows, 1, columns].

        Args:
            target: The embedding of the row's own item, [rows, columns].
            items: The embeddings of the sequence, [rows, slots, columns].
            is_present: Which slots hold an item, [rows, slots].
            is_target: Which slots hold the row's own item, [rows, slots].
            ages: The items' age bins, [rows, slots], if the sequence has them.
        """
        width = len(self.query)
        linear_padding = (0, items.shape[2] - width)
        query = nn.functional.pad((target[:, :width] @ self.query).float(), linear_padding)
        scores = (items * query.unsqueeze(1)).sum(2) + self.place + self.same * is_target
        if self.age is not None and ages is not None:
            scores = scores + self.age.index_select(0, ages.flatten()).view(ages.shape)
        shares = scores.masked_fill(~is_present, _PADDING_SCORE).softmax(1) * is_present
        pooled = (items * shares.unsqueeze(2)).sum(1, keepdim=True)
        return nn.functional.pad(pooled[:, :, :width], linear_padding)

    def count_macs(self, target: Tensor, items: Tensor, *_: Tensor | None) -> int:
        """Count the products of the query, of the scores and of the weighted sum."""
        width = len(self.query)
        return len(target) * width * (width + 2 * items.shape[1])


def _masked_mean(items: Tensor, is_present: Tensor) -> Tensor:
    """Return the mean of the present items, from [rows, slots, columns] to [rows, 1, columns].

    A row that has no item gets the mean of its padding, which is the embedding of the missing value.
    """
    shares = is_present.to(items.dtype).unsqueeze(2)
    is_empty = 1 - shares.amax(1, keepdim=True)
    shares = shares + is_empty
    return (items * shares).sum(1, keepdim=True) / shares.sum(1, keepdim=True)
