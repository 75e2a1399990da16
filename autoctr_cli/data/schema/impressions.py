"""Expand aggregated rows, whose labels count clicks out of a column of impressions.

Each such row is cut into parts that have one outcome each. A row of 3 clicks in 100 impressions becomes a
click that stands for 3 impressions and a non-click that stands for 97. Any sum over the weighted parts equals
the sum over the single impressions, so the rest of the code needs only labels of 0 and 1, and weights.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

# How many impressions a part stands for, and whether it is the first of the adjacent parts of its row.
PART = np.dtype([("impressions", "<f8"), ("first", "?")])

_PART_SIZE = "(impressions of this part)"  # the column that `by_outcome` adds to a chunk
_MAX_COUNT = 1e15  # a float64 holds every count up to here exactly


def by_outcome(chunk: Chunk, labels: Sequence[str], impressions: str, is_multi_label: bool) -> Chunk:
    """Cut each aggregated row into adjacent parts whose labels are 0 or 1.

    `labels` names the columns that count clicks, and `impressions` the column that they are counted out of. A
    row without impressions gives one part of no weight. A chunk that is already cut is returned as it is.

    In multi-label data, an empty count stays unknown, and the impressions of a rarer label are taken to be
    among those of a commoner one. That keeps each label's own count, and the order of `dataset.follows`.

    >>> from autoctr_cli.config.dialect import Dialect
    >>> columns = {"clicks": pa.array([3]), "shown": pa.array([100])}
    >>> chunk = Chunk("log.csv", np.array([2]), columns, Dialect("clicks"))
    >>> parts = by_outcome(chunk, ["clicks"], "shown", is_multi_label=False)
    >>> parts.columns["clicks"].to_pylist(), row_weights(parts, None).tolist()
    ([1, 0], [3.0, 97.0])
    """
    if _PART_SIZE in chunk.columns:
        return chunk
    shown, counts = _read_counts(chunk, labels, impressions, is_multi_label)
    # Line up a row's impressions, and give a label with the count n the first n of them. Between two
    # neighbouring counts, all the impressions then have the same labels, and so make one part.
    cuts = np.sort(np.column_stack([np.zeros(len(chunk)), np.nan_to_num(counts), shown]), axis=1)
    sizes = np.diff(cuts, axis=1)
    is_kept = sizes > 0
    is_kept[:, 0] |= shown == 0
    rows, pieces = np.nonzero(is_kept)
    positions = pa.array(rows)
    columns = {name: column.take(positions) for name, column in chunk.columns.items()}
    for name, count in zip(labels, counts[rows].T, strict=True):
        columns[name] = pa.array((count > cuts[rows, pieces]).astype(np.int8), mask=np.isnan(count))
    columns[_PART_SIZE] = pa.array(sizes[rows, pieces])
    return replace(chunk, rows=chunk.rows[rows], columns=columns)


def parts_of(chunk: Chunk) -> np.ndarray | None:
    """Return a PART for each row of a chunk that `by_outcome` has cut, or None for any other chunk."""
    if _PART_SIZE not in chunk.columns:
        return None
    parts = np.empty(len(chunk), PART)
    parts["impressions"] = chunk.columns[_PART_SIZE].to_numpy()
    parts["first"] = np.diff(chunk.rows, prepend=-1) != 0
    return parts


def starts_a_row(chunk: Chunk) -> np.ndarray:
    """Return a mask that is true for the first part of each row of the file, or for all rows if uncut."""
    parts = parts_of(chunk)
    return np.ones(len(chunk), bool) if parts is None else parts["first"]


def row_weights(chunk: Chunk, weight: str | None) -> np.ndarray | None:
    """Return each row's weight times the impressions that it stands for, as float32 [rows].

    `weight` names the column of weights. The result is None if there is none and the chunk is not cut into
    parts.
    """
    weights = cells.weights(chunk, weight) if weight else None
    parts = parts_of(chunk)
    if parts is None:
        return weights
    return (parts["impressions"] * (1 if weights is None else weights)).astype(np.float32)


def _read_counts(
    chunk: Chunk, labels: Sequence[str], impressions: str, is_multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the impressions as [rows] and the labels' counts as [rows, labels], with NaN where unknown."""
    shown = _numbers(chunk, impressions)
    is_count = (shown >= 0) & (shown < _MAX_COUNT)
    chunk.refuse_any(impressions, ~is_count, "is not a count of impressions. Use a number of 0 or more.")
    counts = np.column_stack([_numbers(chunk, name) for name in labels])
    for name, count in zip(labels, counts.T, strict=True):
        is_wrong = (count < 0) | (np.isnan(count) & (not is_multi_label))
        chunk.refuse_any(name, is_wrong, "is not a count of clicks. Use a number of 0 or more.")
        too_many = np.flatnonzero(count > shown)
        if len(too_many):
            row = int(too_many[0])
            raise chunk.refuse(
                name,
                row,
                f"is more than the {shown[row]:.15g} impressions in column {impressions!r}. "
                "Mend the row, or check dataset.label and dataset.impressions.",
            )
    return shown, counts


def _numbers(chunk: Chunk, column: str) -> np.ndarray:
    return np.take(*cells.by_value(chunk, column, cells.numbers))
