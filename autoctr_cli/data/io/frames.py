"""A table in memory as a chunk of cells."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, locate

_SOURCE = "The frame"


def is_table(data: Any) -> bool:
    """Of pandas, polars, Arrow, or any other library that speaks Arrow's stream interface."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series)
    )


def as_table(data: Any) -> pa.Table:
    """A pandas frame's index is left out, and a column of several types becomes text."""
    if not is_table(data):
        raise TypeError(f"Give a path, or a pandas, polars or Arrow table, not a {type(data).__name__}.")
    names = column_names(data := as_frame(data))
    return pa.table([_column(data, at, Dialect.list_separator) for at in range(len(names))], names)


def as_frame(data: Any) -> pd.DataFrame | pa.Table:
    return data if isinstance(data, pd.DataFrame) else pa.table(data)


def column_names(frame: pd.DataFrame | pa.Table) -> list[str]:
    return list(map(str, frame.columns if isinstance(frame, pd.DataFrame) else frame.column_names))


def read_frame(frame: pd.DataFrame | pa.Table, dialect: Dialect, wanted: list[str]) -> Chunk:
    """Rows are numbered by position, from 0."""
    names = column_names(frame)
    absent = set(map(fold, dialect.optional)) - set(map(fold, names))
    columns = {
        name: pa.repeat("", len(frame))
        if fold(name) in absent
        else _column(frame, locate(name, names, _SOURCE), cells.list_separator(dialect, name))
        for name in wanted
    }
    return Chunk(_SOURCE, np.arange(len(frame)), columns, dialect)


def _column(frame: pd.DataFrame | pa.Table, position: int, separator: str) -> pa.Array:
    column = frame.iloc[:, position] if isinstance(frame, pd.DataFrame) else frame.column(position)
    try:
        typed = pa.array(column, from_pandas=True) if isinstance(column, pd.Series) else column
    except (pa.ArrowException, OverflowError):  # cells of several types, or integers beyond 64 bits
        return pa.array([_text(cell, separator) for cell in column], pa.string())
    typed = typed.combine_chunks() if isinstance(typed, pa.ChunkedArray) else typed
    typed = typed.dictionary_decode() if pa.types.is_dictionary(typed.type) else typed
    if pa.types.is_large_list(typed.type):  # as polars has them
        items = typed.type.value_type
        return typed.cast(pa.list_(pa.string() if items in (pa.large_string(), pa.string_view()) else items))
    return typed.cast(pa.string()) if typed.type in (pa.large_string(), pa.string_view()) else typed


def _text(cell: Any, separator: str) -> str | None:
    if isinstance(cell, list | tuple | set | np.ndarray):
        return separator.join(map(str, cell))
    return None if pd.isna(cell) else str(cell)
