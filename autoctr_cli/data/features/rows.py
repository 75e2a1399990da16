"""Encoded rows with their labels and weights."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.core.metrics import Metrics, gauc, logloss, score
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.schema.keys import NO_KEY

_PIECE_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Rows:
    """A split, or the part of it at the ascending positions `subset`."""

    features: Encoded
    all_labels: np.ndarray
    subset: np.ndarray | None = None
    all_weights: np.ndarray | None = None
    all_times: np.ndarray | None = None
    all_users: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.all_labels if self.subset is None else self.subset)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self._part(self.all_labels)

    @property
    def times(self) -> np.ndarray | None:
        """As `row_times` gives them, if `dataset.time` is set."""
        return None if self.all_times is None else self._part(self.all_times)

    @property
    def users(self) -> np.ndarray | None:
        """As `row_keys` gives them, if `dataset.user` is set. Workers do not have them."""
        return None if self.all_users is None else self._part(self.all_users)

    @property
    def given_weights(self) -> np.ndarray:
        """In the log's own unit, which other rows share. Without weights, each is 1."""
        return np.ones(len(self)) if self.all_weights is None else self._part(self.all_weights)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """With a mean of 1, so that their unit changes neither the loss nor the pull of a penalty."""
        if self.all_weights is None:
            return None
        weights = self._part(self.all_weights)
        return weights / np.float32(weights.mean(dtype=np.float64))

    @property
    def click_rate(self) -> float:
        return float(np.average(self.labels, weights=self.weights))

    def logloss(self, logits: np.ndarray) -> float:
        return logloss(self.labels, logits, self.weights)

    def score(self, logits: np.ndarray) -> Metrics:
        """GAUC is by user. A row without one is in no group."""
        found, users = score(self.labels, logits, self.weights), self.users
        if users is None:
            return found
        keyed = users != NO_KEY
        weights = None if self.weights is None else self.weights[keyed]
        return replace(found, gauc=gauc(self.labels[keyed], logits[keyed], users[keyed], weights))

    def take(self, positions: np.ndarray | None = None) -> Encoded:
        """A copy of the rows at these positions, or of all."""
        positions = np.arange(len(self)) if positions is None else positions
        positions = positions if self.subset is None else self.subset[positions]
        return Encoded(*(array.take(positions, axis=0) for array in self.features))

    def ids(self, slot: int) -> np.ndarray:
        return self._part(self.features.ids[:, slot])

    def pieces(self) -> Iterator[np.ndarray]:
        """All positions in order, in pieces that fit into memory."""
        return (np.arange(at, min(at + _PIECE_ROWS, len(self))) for at in range(0, len(self), _PIECE_ROWS))

    def predict(self, predict: Callable[[Encoded], np.ndarray]) -> np.ndarray:
        return np.concatenate([predict(self.take(piece)) for piece in self.pieces()])

    def sample(self, rows: int | None, rng: np.random.Generator) -> "Rows":
        """About `rows` random rows with the click rate of the whole, and at least one of each class."""
        if rows is None or rows >= len(self):
            return self
        counted = True if self.weights is None else self.weights > 0
        classes = [np.flatnonzero((self.labels == label) & counted) for label in (0, 1)]
        share = min(rows / sum(map(len, classes)), 1)
        parts = [rng.choice(c, max(1, round(len(c) * share)), replace=False) for c in classes]
        chosen = np.sort(np.concatenate(parts))
        return replace(self, subset=chosen if self.subset is None else self.subset[chosen])

    def _part(self, array: np.ndarray) -> np.ndarray:
        return array if self.subset is None else array[self.subset]
