"""Encoded rows as one recipe's network sees them."""

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.data.encoder import FINE_BINS, RESERVED, UNKNOWN, Encoded, Encoder
from autoctr_cli.space.plan import Features
from autoctr_cli.training.recipe import Recipe


class View:
    """Applies the rarity threshold, hashing and bins, so one cached encoding serves every recipe."""

    def __init__(self, encoder: Encoder, recipe: Recipe, hash_size: int | None = None) -> None:
        self._known = np.array([v.size(recipe.rare_below) for v in encoder.categorical], np.int32)
        self._hash_size, self._bins = hash_size, recipe.bins
        sizes = [min(size, hash_size or size) for size in self._known.tolist()]
        sizes += [recipe.bins + 1] * len(encoder.numeric) if recipe.bins else []
        self._offsets = np.cumsum([0, *sizes], dtype=np.int32)[:-1]
        self.features = Features(
            len(encoder.numeric), tuple(sizes), recipe.width, recipe.linear if sizes else 0.0
        )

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
        return ids

    def tensors(self, encoded: Encoded, device: torch.device) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(encoded.dense).to(device), torch.from_numpy(self.rows(encoded)).to(device)
