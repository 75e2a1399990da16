"""A pandas frame as a chunk of cells."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, locate

_SOURCE = "The frame"


def read_frame(frame: pd.DataFrame, dialect: Dialect, wanted: list[str]) -> Chunk:
    """Rows are numbered by position, from 0."""
    names = list(map(str, frame.columns))
    absent = set(map(fold, dialect.optional)) - set(map(fold, names))
    columns = {
        name: pa.repeat("", len(frame))
        if fold(name) in absent
        else _cells(frame.iloc[:, locate(name, names, _SOURCE)], cells.list_separator(dialect, name))
        for name in wanted
    }
    return Chunk(_SOURCE, np.arange(len(frame)), columns, dialect)


def _cells(column: pd.Series, separator: str) -> pa.Array:
    try:
        typed = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of several types, or integers beyond 64 bits
        return pa.array([_text(cell, separator) for cell in column], pa.string())
    typed = typed.combine_chunks() if isinstance(typed, pa.ChunkedArray) else typed
    typed = typed.dictionary_decode() if pa.types.is_dictionary(typed.type) else typed
    return typed.cast(pa.string()) if typed.type in (pa.large_string(), pa.string_view()) else typed


def _text(cell: Any, separator: str) -> str | None:
    if isinstance(cell, list | tuple | set | np.ndarray):
        return separator.join(map(str, cell))
    return None if pd.isna(cell) else str(cell)
