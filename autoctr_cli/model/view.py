"""Encoded rows as one recipe's network sees them."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.features.encoder import FINE_BINS, Encoded, Encoder
from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.model.batch import Batch
from autoctr_cli.space.columns import Columns
from autoctr_cli.space.plan import Features


def columns_of(numeric: Sequence[str], categorical: Sequence[str], recipe: Recipe) -> Columns:
    return Columns(tuple(numeric), (*categorical, *(numeric if recipe.bins else ())))


class FeatureView:
    """Applies the rarity threshold, hashing, bins and dropped columns, so one encoding serves all trials."""

    def __init__(
        self, encoder: Encoder, recipe: Recipe, hash_size: int | None = None, drop: Collection[str] = ()
    ) -> None:
        self.rare_below, self._hash_size, self._bins = recipe.rare_below, hash_size, recipe.bins
        known = [v.size(recipe.rare_below) for v in encoder.categorical]
        slots = [v.reading.slots for v in encoder.categorical]
        self._known = _indices(np.array(known).repeat(slots))  # ids from here on count as unknown
        binned = len(encoder.numeric) if recipe.bins else 0
        sizes = (*(min(size, hash_size or size) for size in known), *[recipe.bins + 1] * binned)
        slots += [1] * binned
        numeric = [column.name for column in encoder.numeric]
        columns = columns_of(numeric, [column.name for column in encoder.categorical], recipe)
        linear, lists = recipe.linear if sizes else 0.0, tuple(slots) * (sum(slots) > len(slots))
        self._whole = Features(len(numeric), sizes, recipe.width, linear, columns, lists)
        self._drops, self._kept, self.features = bool(drop), columns.kept(drop), self._whole.without(drop)
        self._kept_dense = _indices(self._kept.dense)
        fields = np.arange(len(slots)).repeat(slots)
        self._kept_slots = _indices(np.flatnonzero(np.isin(fields, self._kept.fields)))
        self._offsets = _indices(np.cumsum([0, *self.features.field_sizes])[:-1].repeat(self.features.slots))
        self._key = (tuple(known), tuple(slots), hash_size, recipe.bins, columns, frozenset(drop))

    def __eq__(self, other: object) -> bool:
        """Whether both make the same tensors of encoded rows."""
        return isinstance(other, FeatureView) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def batch(self, encoded: Encoded) -> Batch:
        """Training, scoring and the exported graph all run this, so it keeps to what ONNX has."""
        dense = torch.as_tensor(encoded.dense)
        dense = dense.index_select(1, self._kept_dense) if self._drops else dense
        return Batch(dense, self.ids(encoded) + self._offsets)

    def ids(self, encoded: Encoded) -> Tensor:
        """[rows, lookups], numbered within each field."""
        ids = torch.as_tensor(encoded.ids)
        ids = ids * (ids < self._known)  # UNKNOWN is 0
        if self._hash_size:
            # Ids are in order of frequency, so the remainder spreads common values over distinct rows.
            ids = torch.where(ids < RESERVED, ids, RESERVED + (ids - RESERVED) % (self._hash_size - RESERVED))
        if self._bins and self._whole.dense:
            coarse = (torch.as_tensor(encoded.bins).to(ids.dtype) * self._bins + (FINE_BINS - 1)) // FINE_BINS
            ids = torch.cat([ids, coarse], 1) if len(self._known) else coarse
        return ids.index_select(1, self._kept_slots) if self._drops else ids

    def table(self, whole: Tensor) -> Tensor:
        """The kept fields' rows of a table for all the columns."""
        if not self._drops:
            return whole
        fields = whole.split(self._whole.field_sizes)
        kept = torch.cat([whole[:0], *(fields[field] for field in self._kept.fields)])
        return kept[:, : self.features.table_shape[1]]


def _indices(values: Sequence[int] | np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.int32))
