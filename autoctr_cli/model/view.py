"""Encoded rows as one recipe's network sees them."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.features.encoder import FINE_BINS, Encoded, Encoder
from autoctr_cli.data.schema.fields import RESERVED, UNKNOWN
from autoctr_cli.space.columns import Columns
from autoctr_cli.space.plan import Features


def columns_of(numeric: Sequence[str], categorical: Sequence[str], recipe: Recipe) -> Columns:
    return Columns(tuple(numeric), (*categorical, *(numeric if recipe.bins else ())))


class FeatureView:
    """Applies the rarity threshold, hashing, bins and dropped columns, so one encoding serves all trials."""

    def __init__(
        self, encoder: Encoder, recipe: Recipe, hash_size: int | None = None, drop: Collection[str] = ()
    ) -> None:
        known = [v.size(recipe.rare_below) for v in encoder.categorical]
        slots = [v.reading.slots for v in encoder.categorical]
        self.known = np.array(known, np.int32).repeat(slots)  # ids from here on count as unknown
        self._hash_size, self.bins = hash_size, recipe.bins
        binned = len(encoder.numeric) if recipe.bins else 0
        sizes = [min(size, hash_size or size) for size in known] + [recipe.bins + 1] * binned
        slots += [1] * binned
        numeric = [column.name for column in encoder.numeric]
        columns = columns_of(numeric, [column.name for column in encoder.categorical], recipe)
        self._whole = Features(
            len(numeric),
            tuple(sizes),
            recipe.width,
            recipe.linear if sizes else 0.0,
            columns,
            tuple(slots) * (sum(slots) > len(slots)),
        )
        self._kept = columns.kept(drop) if drop else None
        kept = self._kept or columns.kept(())
        self.kept_dense = np.array(kept.dense, int)
        self.kept_slots = np.flatnonzero(np.isin(np.arange(len(slots)).repeat(slots), kept.fields))
        self.features = self._whole.without(drop)
        self.offsets = np.cumsum([0, *self.features.field_sizes], dtype=np.int32)[:-1].repeat(
            self.features.slots
        )
        self._key = (self.known.tobytes(), hash_size, recipe.bins, columns, frozenset(drop))

    def __eq__(self, other: object) -> bool:
        """Whether both make the same tensors of encoded rows."""
        return isinstance(other, FeatureView) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def rows(self, encoded: Encoded) -> np.ndarray:
        """Each lookup's row in the embedding table: int32 [rows, lookups]."""
        return self.ids(encoded) + self.offsets

    def ids(self, encoded: Encoded) -> np.ndarray:
        ids = np.where(encoded.ids < self.known, encoded.ids, UNKNOWN)
        if self._hash_size:
            # Ids are in order of frequency, so the remainder spreads common values over distinct rows.
            ids = np.where(ids < RESERVED, ids, RESERVED + (ids - RESERVED) % (self._hash_size - RESERVED))
        if self.bins:
            coarse = (encoded.bins.astype(np.int32) * self.bins + FINE_BINS - 1) // FINE_BINS
            ids = np.concatenate([ids, coarse], 1)
        return ids.take(self.kept_slots, 1) if self._kept else ids

    def tensors(self, encoded: Encoded, device: torch.device) -> tuple[Tensor, Tensor]:
        dense = encoded.dense.take(self.kept_dense, 1) if self._kept else encoded.dense
        return torch.from_numpy(dense).to(device), torch.from_numpy(self.rows(encoded)).to(device)

    def table(self, whole: Tensor) -> Tensor:
        """The kept fields' rows of a table for all the columns."""
        if not self._kept:
            return whole
        fields = whole.split(self._whole.field_sizes)
        kept = torch.cat([whole[:0], *(fields[field] for field in self._kept.fields)])
        return kept[:, : self.features.table_shape[1]]
