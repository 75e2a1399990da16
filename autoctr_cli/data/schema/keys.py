"""Each row's time and keys as numbers: what says which rows belong together."""

import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.inference import are_calendar_times

NO_KEY = 0
NO_MOMENT = np.iinfo(np.int64).max
SECOND = 1_000_000  # moments are whole microseconds, so that "60 seconds older" is exact
_LATEST_SECONDS = 4e12


def row_times(chunk: Chunk, column: str) -> np.ndarray:
    """float64 in the order that splits a log, which for real times is Unix time. NaN where there is none."""
    found = np.take(*cells.by_value(chunk, column, lambda part, name: times.seconds(part, name, True)))
    return np.where(np.isfinite(found), found, np.nan)


def is_calendar(chunk: Chunk, column: str) -> bool:
    """Whether a time column holds dates. Any other numbers count as seconds."""
    return are_calendar_times(cells.keys(chunk, column))


def row_moments(chunk: Chunk, column: str, calendar: bool, required: bool) -> np.ndarray:
    """int64 microseconds. An empty cell is NO_MOMENT, unless a time is `required`."""
    read = functools.partial(times.seconds, plain_numbers=not calendar)
    seconds = np.take(*cells.by_value(chunk, column, read))
    chunk.refuse_any(column, are_unreadable(seconds) | (np.isnan(seconds) & required), times.NOT_A_TIME)
    return as_moments(seconds)


def are_unreadable(seconds: np.ndarray) -> np.ndarray:
    """Tell which of `times.seconds` are filled cells that give no moment."""
    return np.abs(seconds) > _LATEST_SECONDS


def as_moments(seconds: np.ndarray) -> np.ndarray:
    """Return int64 microseconds, and NO_MOMENT for NaN."""
    return np.where(np.isnan(seconds), NO_MOMENT, np.round(np.nan_to_num(seconds) * SECOND).astype(np.int64))


def row_keys(chunk: Chunk, column: str, read: cells.Reader[pa.Array] = cells.keys) -> np.ndarray:
    """A uint64 hash of each cell, or NO_KEY for an empty one. Unlike ids, these tell rare values apart."""
    from autoctr_cli.core.hashing import hash_texts

    values, codes = cells.by_value(chunk, column, read)
    _, offsets, content = (values := values.cast(pa.large_string())).buffers()
    ends = (
        np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
        if len(values)
        else np.zeros(1, int)
    )
    return hash_texts(np.frombuffer(content or b"", np.uint8), ends)[codes]


def key_hash(key: str) -> np.ndarray:
    """`row_keys` of one cell that is its own key."""
    from autoctr_cli.core.hashing import hash_texts

    content = np.frombuffer(key.encode(), np.uint8)
    return hash_texts(content, np.array([0, len(content)]))


def are_codes(keys: pa.Array) -> bool:
    """Whether the values are like EU, DE or APAC, among which NA is North America or Namibia."""
    values = keys.filter(pc.invert(pc.is_in(keys, pa.array(["", "NA"])))).unique()
    return pc.match_substring_regex(values, "^[A-Z]{2,5}$").true_count >= max(2, 0.8 * len(values))


def combined(rows: int, parts: Iterable[np.ndarray]) -> np.ndarray:
    """One hash of several columns' hashes, or NO_KEY where one of them is. Of no columns, a constant."""
    from autoctr_cli.core.hashing import combine

    columns = list(parts)
    values = np.empty((rows, len(columns)), np.uint64)  # for one row, np.column_stack is far slower
    for position, column in enumerate(columns):
        values[:, position] = column
    return combine(values, np.arange(values.shape[1]))
