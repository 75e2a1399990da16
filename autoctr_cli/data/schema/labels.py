"""Cells as several labels, each of which may be unknown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.config.labels import Labels, chains
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

NOT_KNOWN = 2  # beside 0 and 1


def read_labels(chunk: Chunk, labels: Labels, columns: Sequence[str | None]) -> np.ndarray:
    """uint8 [rows, labels]. An empty cell is 0 if a label that it follows is, and otherwise not known."""
    found = np.full((len(chunk), len(labels)), NOT_KNOWN, np.uint8)
    for values, label, name in zip(found.T, labels, columns, strict=True):
        if name and (filled := np.take(*cells.by_value(chunk, name, _is_filled))).any():
            own = replace(chunk, columns={name: chunk.columns[name]}).where(filled)
            values[filled] = cells.labels(own, name, label.is_count, label.positive)
    for number, *earlier in sorted(chains(labels), key=len):
        if earlier:
            found[(found[:, number] == NOT_KNOWN) & (found[:, earlier[0]] == 0), number] = 0
    return found


def contradictions(values: np.ndarray, labels: Labels) -> np.ndarray:
    """For each label, how many rows have it without the one that it follows."""
    counts = (
        0 if label.follows is None else np.count_nonzero((own == 1) & (values[:, label.follows] == 0))
        for own, label in zip(values.T, labels, strict=True)
    )
    return np.fromiter(counts, int)


def contradiction_notices(counts: np.ndarray, positives: np.ndarray, labels: Labels) -> list[str]:
    return [
        f"{count:,} of the {every:,} rows that have {label.name!r} lack {labels[label.follows].name!r}, "
        "which contradicts dataset.follows. They count as they are, but the first is never predicted to be "
        "likelier than the second."
        for count, every, label in zip(counts, positives, labels, strict=True)
        if count and label.follows is not None
    ]


def combinations(values: np.ndarray) -> np.ndarray:
    """One number for each row's labels. That of a single label is the label."""
    return values if values.ndim == 1 else values @ (NOT_KNOWN + 1) ** np.arange(values.shape[1])


def _is_filled(chunk: Chunk, column: str) -> np.ndarray:
    return pc.not_equal(cells.keys(chunk, column), "").to_numpy(zero_copy_only=False)
