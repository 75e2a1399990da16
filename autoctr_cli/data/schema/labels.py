"""Read a chunk's label columns as an array [rows, labels] of 0, 1 and NOT_KNOWN."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.config.labels import Label, Labels, chains
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

NOT_KNOWN = 2  # the value of a label that a row of multi-label data leaves open
_GIVE_IMPRESSIONS = (
    "the impressions that were not clicked are missing. Add them with a label of 0, or give all the "
    "impressions as dataset.path and this file in dataset.outcomes, or list what each request showed in "
    "dataset.candidates."
)
NAME_THE_LABEL = (  # the cure for a log without its label column
    "Name the label column with dataset.label=NAME. If the clicks are in another file, name that in "
    f"dataset.outcomes. If this file holds only clicks, {_GIVE_IMPRESSIONS}"
)


def read_labels(chunk: Chunk, labels: Labels, columns: Sequence[str | None]) -> np.ndarray:
    """Return the values of the `labels` as uint8 [rows, labels]. `columns` names each label's column.

    A single label must be filled in every row. In multi-label data, a label may have an empty cell or no
    column. It is then 0 if the label that it follows is 0, and otherwise NOT_KNOWN.
    """
    is_multi_label = len(labels) > 1
    values = np.full((len(chunk), len(labels)), NOT_KNOWN, np.uint8)
    for column, label, name in zip(values.T, labels, columns, strict=True):
        if not name:
            continue
        if not is_multi_label:
            column[:] = cells.labels(chunk, name, label.is_count, label.positive)
            continue
        filled = np.take(*cells.by_value(chunk, name, _is_filled))
        if filled.any():
            filled_rows = replace(chunk, columns={name: chunk.columns[name]}).where(filled)
            column[filled] = cells.labels(filled_rows, name, label.is_count, label.positive)
    # Shorter chains go first, so that a 0 is passed all the way down a funnel.
    for number, *earlier in sorted(chains(labels), key=len):
        if earlier:
            values[(values[:, number] == NOT_KNOWN) & (values[:, earlier[0]] == 0), number] = 0
    return values


def contradictions(values: np.ndarray, labels: Labels) -> np.ndarray:
    """Count the rows in which a label is 1 although the label that it follows is 0.

    `values` has the shape [rows, labels], and the result [labels].
    """
    counts = np.zeros(len(labels), int)
    for number, (column, label) in enumerate(zip(values.T, labels, strict=True)):
        if label.follows is not None:
            counts[number] = np.count_nonzero((column == 1) & (values[:, label.follows] == 0))
    return counts


def contradiction_notices(counts: np.ndarray, positives: np.ndarray, labels: Labels) -> list[str]:
    """Return a warning for each label that contradicts `dataset.follows` in some rows.

    `counts` is the result of `contradictions`, and `positives` holds each label's number of positive rows.
    """
    return [
        f"{count:,} of the {total:,} rows that have {label.name!r} lack {labels[label.follows].name!r}, "
        "which contradicts dataset.follows. They count as they are, but the first is never predicted to be "
        "likelier than the second."
        for count, total, label in zip(counts, positives, labels, strict=True)
        if count and label.follows is not None
    ]


def only_positives(source: str, label: Label) -> str:
    """Return the error message for a log in which every row has the label."""
    rule = " under dataset.positive" if label.positive else ""
    return (
        f"{source} has only positives: column {label.name!r} is a click in every row{rule}. A model needs "
        f"negatives too, and {_GIVE_IMPRESSIONS}"
    )


def label_codes(values: np.ndarray) -> np.ndarray:
    """Return one code [rows] for each row's labels [rows, labels]. A single label is its own code."""
    base = NOT_KNOWN + 1
    count = values.shape[1]
    narrowest = np.min_scalar_type(base**count)  # a long log's codes are sorted, and held in memory
    return values @ (base ** np.arange(count)).astype(narrowest)


def _is_filled(chunk: Chunk, column: str) -> np.ndarray:
    return pc.not_equal(cells.keys(chunk, column), "").to_numpy(zero_copy_only=False)
