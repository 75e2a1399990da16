"""Refuse `dataset.label_is_count` for a log whose rows each stand for many impressions.

That setting makes a click of every row whose count is above 0. In an aggregated log nearly every row then is
a click, and the model predicts a probability near 1 whatever the click rate is.
"""

import re
from collections.abc import Sequence

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import words
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.splits import Log

_IMPRESSIONS_NAME = re.compile(
    r"\b(impressions?|imprs?|imps?|views|pageviews|shows?|shown|served|sent|sends|delivered|exposures?"
    r"|displays|trials|requests|visits|visitors|total|count|n)\b"
)
# A column without such a name counts as the impressions only if it correlates with the clicks by this much.
_MIN_CORRELATION = 0.3


def refuse_aggregated(log: Log, unstated: Sequence[str]) -> None:
    """Refuse `dataset.label_is_count` if the log's first rows look like clicks out of impressions.

    `unstated` are the columns to which the config gives no role. Only they can be the impressions.
    """
    spec = log.spec
    label = spec.main_label
    if not label.is_count or label.positive or spec.impressions:
        return
    for chunk, _ in log.whole_rows(unstated, train_only=True):
        clicks = np.nan_to_num(cells.numbers(chunk, label.name))
        column = _impressions_column(chunk, clicks, unstated)
        most_rows_have_many = np.mean(clicks > 1) > 0.5
        if not (column or most_rows_have_many):
            return
        source = f"out of column {column!r}" if column else "over many impressions"
        raise UserError(
            f"Column {label.name!r} of {log.files['path'][0]} seems to count clicks {source}, and "
            f"dataset.label_is_count would make a click of {np.mean(clicks > 0):.1%} of its rows. To predict "
            f"the click rate, set dataset.impressions={column or 'COLUMN'}. To predict whether a row has any "
            "click, replace dataset.label_is_count with 'dataset.positive=>0'."
        )


def _impressions_column(chunk: Chunk, clicks: np.ndarray, names: Sequence[str]) -> str | None:
    """Return the column among `names` that most likely holds the impressions behind `clicks`, or None.

    It must hold whole numbers that no row's clicks exceed, and either be named like impressions or correlate
    with the clicks.
    """
    if not clicks.std():
        return None
    scores = {}
    for name in names:
        shown = _whole_numbers(chunk, name)
        if shown is None or (shown < clicks).any() or shown.max() <= 1:
            continue
        correlation = np.corrcoef(shown, clicks)[0, 1] if shown.std() else 0.0
        if _IMPRESSIONS_NAME.search(words(name)):
            scores[name] = 1 + correlation  # a telling name counts as much as a perfect correlation
        elif correlation > _MIN_CORRELATION:
            scores[name] = correlation
    return max(scores, key=scores.__getitem__, default=None)


def _whole_numbers(chunk: Chunk, column: str) -> np.ndarray | None:
    """Return a column's numbers if every cell is a whole number, and otherwise None."""
    try:
        values = cells.numbers(chunk, column)
    except UserError:
        return None
    return values if (values == np.floor(values)).all() else None
