"""Encoded rows as one recipe's network sees them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.features.encoding.columns import FINE_BINS
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.space.columns import Columns
from autoctr_cli.nn.space.plan import Attended, Features


def column_roles(encoder: Encoder) -> dict[str, list[str]]:
    """What `columns_of` takes, and a manifest keeps."""
    roles = {role: [column.name for column in getattr(encoder, role)] for role in ("numeric", "categorical")}
    derived = {"recalled": encoder.derived.dense_owners, "derived": encoder.derived.field_owners}
    return roles | (derived if encoder.derived else {})


def columns_of(
    numeric: Sequence[str],
    categorical: Sequence[str],
    recipe: Recipe,
    recalled: Sequence[str] = (),
    derived: Sequence[str] = (),
) -> Columns:
    return Columns((*numeric, *recalled), (*categorical, *(numeric if recipe.bins else ()), *derived))


class FeatureView:
    """Applies the rarity threshold, hashing, bins and dropped columns, so one encoding serves all trials.

    Its fields are the categorical ones, the binned numbers, the crosses and the sequences.
    """

    def __init__(
        self, encoder: Encoder, recipe: Recipe, hash_size: int | None = None, drop: Collection[str] = ()
    ) -> None:
        self.rare_below, self._hash_size, self._bins = recipe.rare_below, hash_size, recipe.bins
        known = [v.size(recipe.rare_below) for v in encoder.categorical]
        slots = [v.reading.slots for v in encoder.categorical]
        self._known = _indices(np.array(known).repeat(slots))  # ids from here on count as unknown
        self._binned = binned = len(encoder.numeric) if recipe.bins else 0
        crosses = [
            replace(each, size=min(each.size, hash_size or each.size)) for each in encoder.derived.crosses
        ]
        self.crosses = [(each, encoder.slot(each.first), encoder.slot(each.second)) for each in crosses]
        sizes = (*(min(size, hash_size or size) for size in known), *[recipe.bins + 1] * binned)
        sizes += (*(each.size for each in crosses), *[0] * len(placed := encoder.derived.placed))
        mean = not encoder.derived.attends
        sequences = tuple(
            Attended(encoder.category(p.sequence.of) or 0, p.ages is not None, mean) for p in placed
        )
        lengths = [each.sequence.slots for each in placed]
        slots += [1] * (binned + len(crosses)) + lengths
        columns = columns_of(**column_roles(encoder), recipe=recipe)
        linear, lists = (
            recipe.linear if sizes else 0.0,
            tuple(slots) * bool(sum(slots) > len(slots) or placed),
        )
        shape = len(columns.dense), sizes, recipe.width
        self._whole = Features(*shape, linear, columns, lists, sequences, encoder.chains)
        self._drops, self._kept, self.features = bool(drop), columns.kept(drop), self._whole.without(drop)
        self._kept_dense = _indices(self._kept.dense)
        fields = np.arange(len(slots)).repeat(slots)
        self._kept_slots = _indices(np.flatnonzero(np.isin(fields, self._kept.fields)))
        starts = np.cumsum([0, *self.features.field_sizes])
        shared = [*range(self.features.own_fields), *(each.field for each in self.features.sequences)]
        self._offsets = _indices(starts[shared].repeat(self.features.slots))
        self._items = _positions(encoder.slots, [(p.start, p.sequence.slots) for p in placed])
        self._known_items = _indices(np.array([known[each.field] for each in sequences]).repeat(lengths))
        kept = [p for field, p in enumerate(placed, self._whole.own_fields) if field in self._kept.fields]
        self._ages = _positions(
            encoder.slots, [(p.ages, p.sequence.slots) for p in kept if p.ages is not None]
        )
        self._key = (tuple(known), tuple(slots), hash_size, recipe.bins, columns, frozenset(drop), *crosses)

    def __eq__(self, other: object) -> bool:
        """Whether both make the same tensors of encoded rows."""
        return isinstance(other, FeatureView) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def batch(self, encoded: Encoded) -> Batch:
        """Training, scoring and the exported graph all run this, so it keeps to what ONNX has."""
        dense = torch.as_tensor(encoded.dense)
        dense = dense.index_select(1, self._kept_dense) if self._drops else dense
        ages = torch.as_tensor(encoded.ids).index_select(1, self._ages) if len(self._ages) else None
        return Batch(dense, self.ids(encoded) + self._offsets, ages=ages)

    def ids(self, encoded: Encoded) -> Tensor:
        """[rows, lookups], numbered within each field. A sequence's are those of the field that it shares."""
        every = torch.as_tensor(encoded.ids)
        own = every[:, : len(self._known)] if len(self._items) else every
        own = own * (own < self._known)  # UNKNOWN is 0
        parts = [self._hashed(own)] if len(self._known) else []
        if self._binned:
            parts.append(
                (torch.as_tensor(encoded.bins).to(own.dtype) * self._bins + (FINE_BINS - 1)) // FINE_BINS
            )
        for cross, first, second in self.crosses:
            parts.append(cross.ids(own[:, first].long(), own[:, second].long()).to(own.dtype).unsqueeze(1))
        if len(self._items):
            items = every.index_select(1, self._items)
            parts.append(self._hashed(items * (items < self._known_items)))
        ids = torch.cat(parts, 1) if len(parts) > 1 else parts[0] if parts else own
        return ids.index_select(1, self._kept_slots) if self._drops else ids

    def _hashed(self, ids: Tensor) -> Tensor:
        """Ids are in order of frequency, so the remainder spreads common values over distinct rows."""
        if not self._hash_size:
            return ids
        return torch.where(ids < RESERVED, ids, RESERVED + (ids - RESERVED) % (self._hash_size - RESERVED))

    def table(self, whole: Tensor) -> Tensor:
        """The kept fields' rows of a table for all the columns."""
        if not self._drops:
            return whole
        fields = whole.split(self._whole.field_sizes)
        kept = torch.cat([whole[:0], *(fields[field] for field in self._kept.fields)])
        return kept[:, : self.features.table_shape[1]]


def _indices(values: Sequence[int] | np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.int32))


def _positions(offset: int, spans: list[tuple[int, int]]) -> Tensor:
    """Of spans that are each a start and a length."""
    return _indices([offset + start + step for start, length in spans for step in range(length)])
