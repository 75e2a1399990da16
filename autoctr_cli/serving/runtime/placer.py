"""Read the requests and the positions of rows that are columns of Python values.

`Coder` encodes a row from its own cells. Its request depends on the other rows, so it is read here first.
"""

from typing import NamedTuple

import numpy as np

from autoctr_cli.data.io.dicts import Columns, as_chunk
from autoctr_cli.data.schema.keys import row_keys
from autoctr_cli.data.schema.request_index import request_ids
from autoctr_cli.features.encoding import placement
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Mark, in_shown_day_order
from autoctr_cli.features.encoding.respelling import Remarks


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
        self._position = encoder.position.column if encoder.position else None
        self._unencoded = {*placement.placement_columns(encoder)} - {*encoder.columns, *encoder.joins.columns}

    def by_ids(self, columns: Columns, count: int, remarks: Remarks) -> Placed:
        """Place `count` rows by the request ids and the positions that are among their `columns`."""
        if not (self._request or self._position):
            return Placed(columns)
        dialect = self._encoder.dialect
        positions = None
        if self._position in columns:
            slots = as_chunk({self._position: columns[self._position]}, count, dialect)
            positions = placement.positions_in(self._encoder, slots)
        requests = None
        if count > 1 and self._request in columns:
            if self._has_several_times(columns):
                columns, requests = self._marked(columns, count, placement.mark_by_ids, remarks)
            else:  # The ids alone then decide, which spares reading the times.
                ids = as_chunk({self._request: columns[self._request]}, count, dialect)
                requests = row_keys(ids, self._request)
        encoded_columns = {name: cells for name, cells in columns.items() if name not in self._unencoded}
        return Placed(encoded_columns, requests, positions)

    def as_one_request(self, columns: Columns, count: int, remarks: Remarks) -> Placed:
        """Give the candidates of a ranking one time. They have no columns but those that the model reads."""
        if self._has_several_times(columns):
            columns, _ = self._marked(columns, count, placement.mark_as_one_request, remarks)
        return Placed(columns)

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
