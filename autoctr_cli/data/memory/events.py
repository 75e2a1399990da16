"""Rows as a memory sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.memory.design import MemoryDesign
from autoctr_cli.data.schema.keys import row_keys, row_moments
from autoctr_cli.data.schema.labels import NOT_KNOWN


class Events(NamedTuple):
    """When each row happened, its values, and its outcome. A row of no weight teaches nothing."""

    times: np.ndarray  # int64 microseconds; 0 in a log without time
    values: np.ndarray  # uint64 [rows, design.hashed]
    items: np.ndarray  # int32 [rows, columns of the histories]
    labels: np.ndarray  # uint8 [rows], or of several [rows, labels]
    weights: np.ndarray  # float32

    @classmethod
    def of(cls, design: MemoryDesign, chunk: Chunk, items: np.ndarray, needs_times: bool) -> "Events":
        """Without their outcomes."""
        rows, time = len(chunk), design.time
        times = row_moments(chunk, time, design.calendar, needs_times) if time else np.zeros(rows, np.int64)
        values = np.empty((rows, len(design.hashed)), np.uint64)
        for position, name in enumerate(design.hashed):
            values[:, position] = row_keys(chunk, name)
        return cls(times, values, items, _no_labels(design, rows), np.zeros(rows, np.float32))

    @classmethod
    def none(cls, design: MemoryDesign) -> "Events":
        values = np.empty((0, len(design.hashed)), np.uint64)
        items = np.empty((0, len(design.histories.columns) if design.histories else 0), np.int32)
        return cls(np.empty(0, np.int64), values, items, _no_labels(design, 0), np.empty(0, np.float32))

    @classmethod
    def join(cls, parts: Sequence["Events"]) -> "Events":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, positions: np.ndarray | slice) -> "Events":
        return Events(*(array[positions] for array in self))

    def labelled(
        self, labels: np.ndarray, weights: np.ndarray | None, negative_rate: float = 1.0
    ) -> "Events":
        """A non-click of a sampled log stands for those that were left out."""
        shares = np.where(labels > 0, 1, 1 / negative_rate) if labels.ndim == 1 else np.ones(len(labels))
        shares = shares * (1 if weights is None else weights)
        return self._replace(labels=labels.astype(np.uint8), weights=shares.astype(np.float32))

    def outcomes(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """One label's values, and the weights under which it is counted."""
        if self.labels.ndim == 1:
            return self.labels, self.weights
        own = self.labels[:, label]
        return (own == 1).astype(np.uint8), self.weights * (own != NOT_KNOWN)


def _no_labels(design: MemoryDesign, rows: int) -> np.ndarray:
    return np.zeros((rows, len(design.rates)) if design.other_rates else rows, np.uint8)
