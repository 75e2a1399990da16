"""The rows on which members are compared: the validation rows, and on small data folds of the others."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.core.mapped import clearable_cache
from autoctr_cli.core.metrics import intercept_shift, logloss, overall_loss
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.stacking import Target
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.arrays import LabelStore, Store

_MAX_ROWS = 200_000  # of the validation rows; every member keeps a logit for each


@dataclass(frozen=True)
class Validation:
    """The held-out rows on which members are compared and blended.

    They come in *parts*: the validation rows, and then, if `folded`, each fold of the training rows. An array
    of held-out rows has all the parts, one after another.

    Example::

        validation = Validation(data)
        logits = validation.centred([fitted.predict(held, hardware) for _, held in validation.parts])
        loss = validation.logloss(logits)
    """

    data: TrainingData
    folded: bool = False

    @property
    def parts(self) -> list[tuple[Rows, Rows]]:
        """The rows to learn from and the rows to predict, for each part."""
        return [
            (self.data.splits()[0], _sample(self.data.store)),
            *(self.data.folds() if self.folded else ()),
        ]

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The labels of all the held-out rows, as [rows, labels]."""
        return np.concatenate([held.labels for _, held in self.parts])

    @functools.cached_property
    def clicks(self) -> np.ndarray:
        """The only label as a vector [rows]. A multi-label validation must be narrowed by `each_label`."""
        return np.concatenate([held.clicks for _, held in self.parts])

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The weights [rows]. Uneven weights are worth fewer independent rows, and add up to that number."""
        return np.concatenate([held.evidence() for _, held in self.parts])

    @functools.cached_property
    def each_label(self) -> list["Validation"]:
        """One validation for each label, narrowed to the rows on which that label is judged."""
        labels = self.data.store.encoder.member_labels
        return [replace(self, data=self.data.of_label(label)) for label in labels]

    @functools.cached_property
    def targets(self) -> list[Target]:
        """What each label's blend is fitted to: its clicks, its rows' weights and its own weight."""
        pairs = zip(self.each_label, self.data.store.encoder.labels, strict=True)
        return [Target(narrowed.clicks, narrowed.weights, spec.weight) for narrowed, spec in pairs]

    def by_label(self, logits: np.ndarray, label: int | None = None) -> dict[int, np.ndarray]:
        """Split a member's logits [rows, its labels] into vectors that match the `targets`, by position.

        `label` is the only label that the member predicts, or None if it predicts them all.
        """
        numbers = range(len(self._known)) if label is None else [label]
        return {number: column[self._known[number]] for number, column in zip(numbers, logits.T, strict=True)}

    def centred(self, logits: Sequence[np.ndarray], label: int | None = None) -> np.ndarray:
        """Join a member's logits of each part into float32 [rows, its labels].

        Within each part, each label's logits are shifted so that they predict the right number of clicks.
        A part's click rate may be a transient drift, and no member should win by happening to match it.
        """
        shifted = []
        for part_logits, (_, held) in zip(logits, self.parts, strict=True):
            judged, judged_logits = held.for_member(part_logits, label)
            pairs = judged.by_label(judged_logits, conditional=True)
            shifts = [intercept_shift(rows.clicks, column, rows.weights) for rows, column in pairs]
            shifted.append(part_logits + np.array(shifts, part_logits.dtype))
        return np.concatenate(shifted).astype(np.float32)

    def logloss(self, logits: np.ndarray, label: int | None = None) -> float:
        """Return a member's overall logloss, over the labels that it predicts. See `by_label`."""
        losses = []
        weights = []
        for number, label_logits in self.by_label(logits, label).items():
            target = self.targets[number]
            losses.append(logloss(target.labels, label_logits, target.row_weights))
            weights.append(target.weight)
        return overall_loss(losses, weights)

    @functools.cached_property
    def _known(self) -> list[np.ndarray]:
        """The masks of the held-out rows on which each label is judged."""
        labels = range(len(self.data.store.encoder.labels))
        parts = self.parts
        return [np.concatenate([held.known(n, conditional=True) for _, held in parts]) for n in labels]


@clearable_cache(maxsize=6)
def _sample(store: Store) -> Rows:
    """Return the validation rows, or a fixed sample of them, which all the labels share."""
    if isinstance(store, LabelStore):
        return store.part_of(_sample(store.whole))
    return store.rows("valid").sample(_MAX_ROWS, stream(0, "members"))
