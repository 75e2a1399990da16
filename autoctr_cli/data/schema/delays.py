"""How long after its row's time a positive label became known. A chunk carries this in hidden columns.

An outcome is delayed if it comes from a file of `dataset.outcomes`, or if its row was logged later than the
first row of its request. The memory counts it only from then on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk

_PREFIX = "(delay of "


def with_delay(chunk: Chunk, label: str, seconds: np.ndarray) -> Chunk:
    """Return the chunk with a label known at least so many `seconds` [rows] after each row's time."""
    longest = np.maximum(seconds, delays(chunk, [label])[:, 0])
    return replace(chunk, columns=chunk.columns | {_column(label): pa.array(longest, pa.float64())})


def delays(chunk: Chunk, labels: Sequence[str]) -> np.ndarray:
    """Return the seconds [rows, labels] after which each label was known. Without a delay they are 0."""
    seconds = np.zeros((len(chunk), len(labels)))
    for position, label in enumerate(labels):
        if _column(label) in chunk.columns:
            seconds[:, position] = chunk.columns[_column(label)].to_numpy()
    return seconds


def is_delay(column: str) -> bool:
    """Return whether a chunk's column is one of these hidden ones, and so no cell of the log."""
    return column.startswith(_PREFIX)


def _column(label: str) -> str:
    return f"{_PREFIX}{fold_name(label)})"
