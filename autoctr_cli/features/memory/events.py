"""Rows as a memory sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import combined, row_keys, row_moments
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.memory.design import MemoryDesign

LATE_CLICK = 3  # a label that adds a click to a row which was counted before, without one


class Events(NamedTuple):
    """When each row happened, its values, and its outcome. A row of no weight teaches nothing."""

    times: np.ndarray  # int64 microseconds; 0 in a log without time
    values: np.ndarray  # uint64 [rows, design.hashed]
    items: np.ndarray  # int32 [rows, columns of the histories]
    labels: np.ndarray  # uint8 [rows, labels]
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

    def in_order(self) -> "Events":
        """Return the rows in order of time. Those of one time keep their order."""
        return self.take(np.argsort(self.times, kind="stable"))

    def labelled(
        self, labels: np.ndarray, weights: np.ndarray | None, negative_rate: float = 1.0
    ) -> "Events":
        weights = counted_weights(labels, weights, negative_rate)
        return self._replace(labels=labels.astype(np.uint8), weights=weights)

    def outcomes(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """One label's values, and the weights under which it is counted."""
        values = self.labels[:, label]
        return np.ascontiguousarray(values), self.weights * (values != NOT_KNOWN)

    def history_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the main label's `outcomes`, with each late click in the place of the row that it is on.

        Otherwise that row would push an entry out of the user's history of non-clicks before it left again.
        """
        labels, weights = self.outcomes(0)
        late = np.flatnonzero(labels == LATE_CLICK)
        if not len(late):
            return labels, weights
        labels = labels.copy()
        columns = (self.times, *self.values.T, *self.items.T)
        hashes = combined(len(labels), (column.astype(np.uint64) << 1 | 1 for column in columns))
        non_clicks: dict[int, list[int]] = {}
        for row in np.flatnonzero((labels == 0) & (weights > 0) & np.isin(hashes, hashes[late])):
            non_clicks.setdefault(hashes[row], []).append(int(row))
        for row in late:
            if non_clicks.get(hashes[row]):
                labels[non_clicks[hashes[row]].pop()] = 1
                weights[row] = 0
        return labels, weights


def counted_weights(labels: np.ndarray, weights: np.ndarray | None, negative_rate: float) -> np.ndarray:
    """Return float32 weights [rows], under which a non-click of a sampled log stands for those left out.

    `labels` is [rows, labels]. Only a single-label log can have a `negative_rate` below 1.
    """
    shares = np.where(labels[:, 0] > 0, 1, 1 / negative_rate)
    return (shares * (1 if weights is None else weights)).astype(np.float32)


def _no_labels(design: MemoryDesign, rows: int) -> np.ndarray:
    return np.zeros((rows, len(design.rates)), np.uint8)
