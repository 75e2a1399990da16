"""Encoded rows as one recipe's network sees them."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.data.encoder import FINE_BINS, RESERVED, UNKNOWN, Encoded, Encoder
from autoctr_cli.space.columns import Columns
from autoctr_cli.space.plan import Features
from autoctr_cli.training.recipe import Recipe


def columns_of(numeric: Sequence[str], categorical: Sequence[str], recipe: Recipe) -> Columns:
    return Columns(tuple(numeric), (*categorical, *(numeric if recipe.bins else ())))


class View:
    """Applies the rarity threshold, hashing, bins and dropped columns, so one encoding serves all trials."""

    def __init__(
        self, encoder: Encoder, recipe: Recipe, hash_size: int | None = None, drop: Collection[str] = ()
    ) -> None:
        self._known = np.array([v.size(recipe.rare_below) for v in encoder.categorical], np.int32)
        self._hash_size, self._bins = hash_size, recipe.bins
        sizes = [min(size, hash_size or size) for size in self._known.tolist()]
        sizes += [recipe.bins + 1] * len(encoder.numeric) if recipe.bins else []
        numeric = [column.name for column in encoder.numeric]
        columns = columns_of(numeric, [column.name for column in encoder.categorical], recipe)
        self._whole = Features(
            len(numeric), tuple(sizes), recipe.width, recipe.linear if sizes else 0.0, columns
        )
        self._kept = columns.kept(drop) if drop else None
        self.features = self._whole.without(drop)
        self._offsets = np.cumsum([0, *self.features.field_sizes], dtype=np.int32)[:-1]
        self._key = (self._known.tobytes(), hash_size, recipe.bins, columns, frozenset(drop))

    def __eq__(self, other: object) -> bool:
        """Whether both make the same tensors of encoded rows."""
        return isinstance(other, View) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def rows(self, encoded: Encoded) -> np.ndarray:
        """Each field's row in the embedding table: int32 [rows, fields]."""
        return self.ids(encoded) + self._offsets

    def ids(self, encoded: Encoded) -> np.ndarray:
        ids = np.where(encoded.ids < self._known, encoded.ids, UNKNOWN)
        if self._hash_size:
            # Ids are in order of frequency, so the remainder spreads common values over distinct rows.
            ids = np.where(ids < RESERVED, ids, RESERVED + (ids - RESERVED) % (self._hash_size - RESERVED))
        if self._bins:
            coarse = (encoded.bins.astype(np.int32) * self._bins + FINE_BINS - 1) // FINE_BINS
            ids = np.concatenate([ids, coarse], 1)
        return ids.take(np.array(self._kept.fields, int), 1) if self._kept else ids

    def tensors(self, encoded: Encoded, device: torch.device) -> tuple[Tensor, Tensor]:
        dense = encoded.dense.take(np.array(self._kept.dense, int), 1) if self._kept else encoded.dense
        return torch.from_numpy(dense).to(device), torch.from_numpy(self.rows(encoded)).to(device)

    def table(self, whole: Tensor) -> Tensor:
        """The kept fields' rows of a table for all the columns."""
        if not self._kept:
            return whole
        fields = whole.split(self._whole.field_sizes)
        kept = torch.cat([whole[:0], *(fields[field] for field in self._kept.fields)])
        return kept[:, : self.features.table_shape[1]]
