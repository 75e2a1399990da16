"""Turn each row's keys into hashes and its time into a number, by which rows are grouped and ordered.

A moment is a time in whole microseconds, as an int64. Unlike with floats, "60 seconds older" is then exact.
"""

import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.inference import are_calendar_times

NO_KEY = 0  # the hash of an empty cell
NO_MOMENT = np.iinfo(np.int64).max  # the moment of an empty cell, which sorts after every real one
SECOND = 1_000_000  # in the unit of moments
_LATEST_SECONDS = 4e12  # the moments of later times would come near the limits of an int64
_CODE_SHARE = 0.8  # the share of a column's values that must look like codes for NA to be one too


def row_times(chunk: Chunk, column: str) -> np.ndarray:
    """Return float64 [rows] by which a log is split in time, with NaN for a missing or unreadable cell.

    Dates and Unix times become Unix seconds. Any other number is accepted too, since only the order counts.
    """
    read = functools.partial(times.seconds, plain_numbers=True)
    seconds = np.take(*cells.by_value(chunk, column, read))
    return np.where(np.isfinite(seconds), seconds, np.nan)


def is_calendar(chunk: Chunk, column: str) -> bool:
    """Return whether a time column holds dates or Unix times. If not, its numbers count as seconds."""
    return are_calendar_times(cells.keys(chunk, column))


def row_moments(chunk: Chunk, column: str, calendar: bool, required: bool) -> np.ndarray:
    """Return each row's time as int64 microseconds [rows], and refuse a cell that is not a time.

    `calendar` is what `is_calendar` said of the column in training. An empty cell gives NO_MOMENT, or is
    refused if a time is `required`.
    """
    read = functools.partial(times.seconds, plain_numbers=not calendar)
    seconds = np.take(*cells.by_value(chunk, column, read))
    chunk.refuse_any(column, are_unreadable(seconds) | (np.isnan(seconds) & required), times.NOT_A_TIME)
    return as_moments(seconds)


def are_unreadable(seconds: np.ndarray) -> np.ndarray:
    """Return a mask of the results of `times.seconds` that come from a filled cell but give no moment."""
    return np.abs(seconds) > _LATEST_SECONDS


def as_moments(seconds: np.ndarray) -> np.ndarray:
    """Convert seconds to int64 microseconds, with NO_MOMENT for NaN."""
    return np.where(np.isnan(seconds), NO_MOMENT, np.round(np.nan_to_num(seconds) * SECOND).astype(np.int64))


def row_keys(chunk: Chunk, column: str, read: cells.Reader[pa.Array] = cells.keys) -> np.ndarray:
    """Return a uint64 hash [rows] of each cell's key, with NO_KEY for an empty cell.

    Unlike the ids of a vocabulary, hashes tell rare and new values apart. `read` turns the cells into keys.
    """
    values, codes = cells.by_value(chunk, column, read)
    return key_hashes(values)[codes]


def key_hashes(values: pa.Array) -> np.ndarray:
    """Return the hash that `row_keys` gives for each of some keys that are already tidied."""
    from autoctr_cli.core.hashing import hash_texts

    values = values.cast(pa.large_string())
    _, offsets, content = values.buffers()
    if len(values):
        bounds = np.frombuffer(offsets, np.int64, count=len(values) + 1, offset=8 * values.offset)
    else:
        bounds = np.zeros(1, int)
    return hash_texts(np.frombuffer(content or b"", np.uint8), bounds)


def key_hash(key: str) -> np.ndarray:
    """Return the hash that `row_keys` gives for one key that is already tidied, as uint64 [1]."""
    from autoctr_cli.core.hashing import hash_texts

    content = np.frombuffer(key.encode(), np.uint8)
    return hash_texts(content, np.array([0, len(content)]))


def are_codes(keys: pa.Array) -> bool:
    """Return whether the keys are codes like EU, DE or APAC, among which NA is North America or Namibia."""
    values = keys.filter(pc.invert(pc.is_in(keys, pa.array(["", "NA"])))).unique()
    return pc.match_substring_regex(values, "^[A-Z]{2,5}$").true_count >= max(2, _CODE_SHARE * len(values))


def combine_hashes(rows: int, parts: Iterable[np.ndarray]) -> np.ndarray:
    """Combine the hashes of some columns, each uint64 [rows], into one hash for each of the `rows` rows.

    The result is NO_KEY in a row where any part is. If there are no parts, all the rows get the same hash.
    """
    from autoctr_cli.core.hashing import hash_keys

    columns = list(parts)
    values = np.empty((rows, len(columns)), np.uint64)  # for one row, np.column_stack is far slower
    for position, column in enumerate(columns):
        values[:, position] = column
    return hash_keys(values, np.arange(values.shape[1]))
