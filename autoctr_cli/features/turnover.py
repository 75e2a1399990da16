"""Find the columns whose values are replaced over time, such as the articles of a news site."""

from dataclasses import dataclass

import numpy as np

from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.recency import is_split_by_time, latest_rows, unseen_shares

_LEAST_TURNOVER = 0.1  # of the validation rows. A smaller share of new values is not worth training for
_COMPARED_ROWS = 50_000  # the latest training rows, which show whether one column determines another
_MAX_CONFLICTS = 0.05  # the share of a value's repeats that may disagree about a column which it determines


@dataclass(frozen=True)
class Turnover:
    """How fast the values of one categorical column are replaced.

    >>> Turnover("title", share=0.8, entity="article_id").entity
    'article_id'
    """

    column: str
    share: float  # of the rows that would have had a known value, those that have a new one
    entity: str  # the column that identifies what this one describes, which may be this one itself


def find_turnovers(encoder: Encoder, train: Rows, valid: Rows) -> tuple[Turnover, ...]:
    """Return the columns whose values turn over, those with the most values first.

    There are none unless the validation rows come after the training rows. No label is read.
    """
    if not is_split_by_time(train, valid):
        return ()
    fields = [field for field in encoder.categorical if field.reading.kind == "category"]
    columns = [field.name for field in sorted(fields, key=lambda field: -len(field.values))]
    unseen = unseen_shares(train, valid, [encoder.slot(column) for column in columns])
    shares = {
        column: (found - expected) / (1 - expected)
        for column, (found, expected) in zip(columns, unseen, strict=True)
        if found - expected >= _LEAST_TURNOVER
    }
    if not shares:
        return ()
    latest = latest_rows(train, _COMPARED_ROWS)
    ids = {column: latest.ids(encoder.slot(column)) for column in shares}
    entities: list[str] = []
    turnovers = []
    for column, share in shares.items():
        entity = next((other for other in entities if _determines(ids[other], ids[column])), column)
        if entity == column:
            entities.append(column)
        turnovers.append(Turnover(column, share, entity))
    return tuple(turnovers)


def _determines(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether the rows that share a known id in `first` [rows] nearly always share one in `second`."""
    is_known = first >= RESERVED
    known = first[is_known].astype(np.int64)
    value_count = len(np.unique(known))
    pair_count = len(np.unique(known << 32 | second[is_known]))
    return pair_count - value_count < _MAX_CONFLICTS * (len(known) - value_count)
