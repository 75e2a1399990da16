"""The rows on which members are compared: the validation rows, and on small data folds of the others."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.core.mapped import cache_of_rows
from autoctr_cli.core.metrics import level_shift, logloss, overall_loss
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.stacking import Target
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.arrays import LabelStore, Store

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
        return np.concatenate([held.evidence() for _, held in self.parts])

    @functools.cached_property
    def each_label(self) -> list["Validation"]:
        """The parts of its rows on which each label is judged."""
        labels = range(len(self.data.store.encoder.several))
        return [replace(self, data=self.data.of_label(label)) for label in labels] or [self]

    @functools.cached_property
    def targets(self) -> list[Target]:
        weights = [label.weight for label in self.data.store.encoder.several] or [1.0]
        return [Target(own.labels, own.weights, x) for own, x in zip(self.each_label, weights, strict=True)]

    def by_label(self, logits: np.ndarray, label: int | None = None) -> dict[int, np.ndarray]:
        """For the `targets`, from a member of one `label` or of all."""
        if not self._known:
            return {0: logits}
        if label is not None:
            return {label: logits[self._known[label]]}
        return {number: logits[known, number] for number, known in enumerate(self._known)}

    def levelled(self, logits: Sequence[np.ndarray], label: int | None = None) -> np.ndarray:
        """From those of each part."""
        found = []
        for x, (_, held) in zip(logits, self.parts, strict=True):
            rows, own = held.for_member(x, label)
            shifts = [
                level_shift(r.labels, each, r.weights) for r, each in rows.by_label(own, conditional=True)
            ]
            found.append(x + (np.array(shifts) if x.ndim > 1 else shifts[0]))
        return np.concatenate(found).astype(np.float32)

    def logloss(self, logits: np.ndarray, label: int | None = None) -> float:
        """Overall, of the labels that the member has."""
        pairs = [(self.targets[number], own) for number, own in self.by_label(logits, label).items()]
        return overall_loss(
            [logloss(t.labels, x, t.row_weights) for t, x in pairs], [t.weight for t, _ in pairs]
        )

    @functools.cached_property
    def _known(self) -> list[np.ndarray]:
        labels, parts = range(len(self.data.store.encoder.several)), self.parts
        return [np.concatenate([held.known(n, conditional=True) for _, held in parts]) for n in labels]

    def on(self, data: TrainingData) -> "Validation":
        """The same rows, under other features or with other training rows."""
        return replace(self, data=data)


@cache_of_rows(maxsize=6)
def _sample(store: Store) -> Rows:
    if isinstance(store, LabelStore):
        return store.part_of(_sample(store.whole))
    return store.rows("valid").sample(_MAX_ROWS, stream(0, "members"))
