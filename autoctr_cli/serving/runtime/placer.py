"""Read the requests and the positions of rows that are columns of Python values.

`Coder` encodes a row from its own cells. Its request depends on the other rows, so it is read here first.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.data.io.dicts import Columns, as_chunk
from autoctr_cli.data.schema.keys import row_keys
from autoctr_cli.data.schema.request_index import request_ids
from autoctr_cli.features.encoding import placement
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Mark, in_shown_day_order
from autoctr_cli.features.encoding.respelling import Remarks
from autoctr_cli.features.position import group_positions

_PLAIN_SLOTS = 1_000_000  # A whole number from 0 up to this is read as itself by the training code too.
# Letters, hyphens and at least one digit. No spelling of a missing value, such as "NA" or "--", is like that.
_PLAIN_ID = re.compile(r"(?=.*\d)[\w-]{1,100}", re.ASCII)


class Placed(NamedTuple):
    """Some rows, and where they were shown."""

    columns: Columns  # those that the model reads, in which every row has the first time of its request
    requests: np.ndarray | None = None  # as in `Encoded`
    positions: np.ndarray | None = None


class Placer:
    """Does for a bundle what `features/encoding/placement.py` does for chunks, and mostly by calling that.

    Example::

        placed = Placer(encoder).by_ids({"page": ["a", "a", "b"], "item": [7, 8, 9]}, count=3, remarks={})
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._request = placement.request_column(encoder)
        self._time = placement.time_column(encoder)
        self._unencoded = {*placement.placement_columns(encoder)} - {*encoder.columns, *encoder.joins.columns}

    def by_ids(self, columns: Columns, count: int, remarks: Remarks) -> Placed:
        """Place `count` rows by the request ids and the positions that are among their `columns`."""
        if not (self._request or self._encoder.position):
            return Placed(columns)
        positions = self._positions(columns, count)
        requests = None
        if count > 1 and self._request in columns:
            if self._has_several_times(columns):
                columns, requests = self._marked(columns, count, placement.mark_by_ids, remarks)
            else:  # The ids alone then decide, which spares reading the times.
                requests = self._requests(self._request, columns[self._request], count)
        encoded_columns = {name: cells for name, cells in columns.items() if name not in self._unencoded}
        return Placed(encoded_columns, requests, positions)

    def as_one_request(self, columns: Columns, count: int, remarks: Remarks) -> Placed:
        """Give the candidates of a ranking one time. They have no columns but those that the model reads."""
        if self._has_several_times(columns):
            columns, _ = self._marked(columns, count, placement.mark_as_one_request, remarks)
        return Placed(columns)

    def _positions(self, columns: Columns, count: int) -> np.ndarray | None:
        """Return `Encoded.positions`. Small whole numbers are spared the cost of Arrow."""
        effect = self._encoder.position
        if not effect or effect.column not in columns:
            return None
        slots = columns[effect.column]
        if len(slots) == count and all(type(slot) is int and 0 <= slot < _PLAIN_SLOTS for slot in slots):
            return group_positions(effect.slots, np.array(slots, np.float64))
        return effect.positions(as_chunk({effect.column: slots}, count, self._encoder.dialect))

    def _requests(self, column: str, ids: list[Any], count: int) -> np.ndarray:
        """Return `Encoded.requests` for rows of one time. The usual single id is spared the cost of Arrow."""
        if _is_plain_id(ids[0]) and all(type(cell) is type(ids[0]) and cell == ids[0] for cell in ids):
            return np.ones(count, np.uint64)
        return row_keys(as_chunk({column: ids}, count, self._encoder.dialect), column)

    def _has_several_times(self, columns: Columns) -> bool:
        times = columns.get(self._time, ()) if self._time else ()
        return len(times) > 1 and len(set(map(str, times))) > 1

    def _marked(
        self, columns: Columns, count: int, mark: Mark, remarks: Remarks
    ) -> tuple[Columns, np.ndarray | None]:
        """Return the columns with the first time of each row's request, and those requests."""
        time = self._time or ""
        encoder = self._encoder
        given = {name: cells for name, cells in columns.items() if name in (self._request, time)}
        chunk = as_chunk(given, count, encoder.dialect)
        marked = mark(
            encoder, in_shown_day_order(chunk, [time] if time in encoder.time_columns else [], remarks)
        )
        if marked.columns[time] is not chunk.columns[time]:
            columns = columns | {time: marked.columns[time].to_pylist()}
        return columns, request_ids(marked)


def _is_plain_id(cell: Any) -> bool:
    """Say whether a cell is surely an id, and neither empty nor refused."""
    return type(cell) in (str, int) and _PLAIN_ID.fullmatch(str(cell)) is not None
