"""Read where new rows were shown: in which request, and in which slot.

Neither is a feature, and new rows need not say either. A row without a request is scored by itself, and one
without a slot gets no term for it.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.request_index import mark_requests, request_ids
from autoctr_cli.features.encoding.encoder import Encoded, Encoder

_SHARED_ID = "(the id of all the rows)"  # the hidden column that `mark_as_one_request` adds to a chunk


def request_column(encoder: Encoder) -> str | None:
    """Return the name under which the requests' ids are read, or None if the model's log had none."""
    return as_spelt(encoder, encoder.request.name) if encoder.request else None


def time_column(encoder: Encoder) -> str | None:
    """Return the name under which the requests' times are read, or None if the model's log had none."""
    time = encoder.request.time if encoder.request else None
    return as_spelt(encoder, time) if time else None


def placement_columns(encoder: Encoder) -> list[str]:
    """Return the columns that are read if new rows have them: the request, its time, and the position."""
    position = encoder.position.column if encoder.position else None
    return [name for name in (request_column(encoder), time_column(encoder), position) if name]


def mark_by_ids(encoder: Encoder, chunk: Chunk) -> Chunk:
    """Give each row of an unjoined chunk its request and that request's time, if the chunk has their ids."""
    column = request_column(encoder)
    return mark_requests(chunk, column, time_column(encoder)) if column and column in chunk.columns else chunk


def mark_as_one_request(encoder: Encoder, chunk: Chunk) -> Chunk:
    """Do what `mark_by_ids` would if all the rows had the same id."""
    if not encoder.request:
        return chunk
    with_ids = replace(chunk, columns=chunk.columns | {_SHARED_ID: pa.array(np.ones(len(chunk), np.int64))})
    return mark_requests(with_ids, _SHARED_ID, time_column(encoder))


def placed(encoder: Encoder, chunk: Chunk, encoded: Encoded) -> Encoded:
    """Return a chunk's `encoded` rows with the requests that it is marked with, and with its positions."""
    return encoded._replace(requests=request_ids(chunk), positions=positions_in(encoder, chunk))


def positions_in(encoder: Encoder, chunk: Chunk) -> np.ndarray | None:
    """Return `Encoded.positions`, which is None unless both the model and the chunk have a position."""
    effect = encoder.position
    return effect.positions(chunk) if effect and effect.column in chunk.columns else None


def as_spelt(encoder: Encoder, name: str) -> str:
    """Return a name as `Encoder.columns` spells it, so that a column with two roles is read only once."""
    if name in encoder.columns:
        return name
    return next((column for column in encoder.columns if fold_name(column) == fold_name(name)), name)
