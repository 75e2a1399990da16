"""The rows on which members are compared: the validation rows, and on small data folds of the others."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.core.metrics import level_shift, logloss
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.training.data import TrainingData

_MAX_ROWS = 200_000


@dataclass(frozen=True)
class Validation:
    """Logits are of all its parts in a row, each at the level of its own rows, since a level may pass."""

    data: TrainingData
    folded: bool = False

    @property
    def parts(self) -> list[tuple[Rows, Rows]]:
        """The rows to learn from and those to predict: first the validation rows, and then each fold."""
        return [
            (self.data.splits()[0], _sample(self.data.store)),
            *(self.data.folds() if self.folded else ()),
        ]

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return np.concatenate([held.labels for _, held in self.parts])

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """Uneven ones give the evidence of fewer rows, and add up to that many."""
        found = np.concatenate([np.ones(len(r)) if r.weights is None else r.weights for _, r in self.parts])
        return found.astype(np.float64) * found.sum() / (found @ found)

    def levelled(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        """From those of each part."""
        pairs = zip(logits, (held for _, held in self.parts), strict=True)
        return np.concatenate([x + level_shift(r.labels, x, r.weights) for x, r in pairs]).astype(np.float32)

    def logloss(self, logits: np.ndarray) -> float:
        return logloss(self.labels, logits, self.weights)

    def on(self, data: TrainingData) -> "Validation":
        """The same rows, under other features or with other training rows."""
        return replace(self, data=data)


@functools.lru_cache(maxsize=2)
def _sample(store: Store) -> Rows:
    return store.rows("valid").sample(_MAX_ROWS, stream(0, "members"))
