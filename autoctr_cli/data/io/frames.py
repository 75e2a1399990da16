"""Read a pandas, polars or Arrow table in memory as a chunk of cells."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import nested, objects, values
from autoctr_cli.data.io.candidates import ListReader
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk, locate

_SOURCE = "The frame"  # what an error message says in place of a file's name


def is_table(data: Any) -> bool:
    """Return whether `data` is a pandas frame, or a table with Arrow's stream interface, as in polars."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series)
    )


def as_table(data: Any) -> pa.Table:
    """Convert a table to Arrow. A pandas index is left out, and a column of mixed types becomes text."""
    if not is_table(data):
        raise TypeError(f"Give a path, or a pandas, polars or Arrow table, not a {type(data).__name__}.")
    frame = as_frame(data)
    names = column_names(frame)
    return pa.table([_column(frame, position) for position in range(len(names))], names)


def as_rows(data: Any) -> list[dict[str, Any]]:
    """Return a table's rows as dicts of canonical values (see `values`), with nested records flattened."""
    table = as_table(data)
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.combine_chunks()
        for leaf in nested.leaf_names(name, cells):
            columns[leaf] = values.canonical(nested.leaf(name, cells, leaf))
    return pa.table(columns).to_pylist()


def as_frame(data: Any) -> pd.DataFrame | pa.Table:
    """Return a pandas frame as it is, and any other table as an Arrow table."""
    if isinstance(data, pd.DataFrame):
        return data
    try:
        return pa.table(data)
    except pa.ArrowException as error:  # as for the Int128 of polars
        raise UserError(
            f"{_SOURCE} has a type that Arrow lacks: {error}. Cast that column to text."
        ) from None


def column_names(frame: pd.DataFrame | pa.Table) -> list[str]:
    """Return the names of a frame's columns as text, since pandas also allows numbers and tuples."""
    return list(map(str, frame.columns if isinstance(frame, pd.DataFrame) else frame.column_names))


def plain_frame(frame: pd.DataFrame | pa.Table, dialect: Dialect) -> pd.DataFrame | pa.Table:
    """Return a frame that lists candidates as a table with one row for each, and any other frame as it is."""
    list_reader = ListReader.of(dialect, column_names(frame), needs_labels=False)
    if not list_reader:
        return frame
    requests = read_frame(frame, dialect, list_reader.sources(list_reader.columns))
    return list_reader.expand_all(requests, list_reader.columns)[1]


def read_frame(frame: pd.DataFrame | pa.Table, dialect: Dialect, wanted: list[str]) -> Chunk:
    """Read the `wanted` columns as one chunk, whose rows are numbered from 0.

    A name such as `device.os` may lie within a column of records. A column that the frame lacks is refused,
    unless the dialect calls it optional. It is then empty.
    """
    names = column_names(frame)
    present = set(map(fold_name, names))
    optional = set(map(fold_name, dialect.optional))
    columns = {}
    for name in wanted:
        is_absent = fold_name(name) not in present
        leaf = _leaf(frame, name) if is_absent else None
        if leaf is not None:
            columns[name] = leaf
        elif is_absent and fold_name(name) in optional:
            columns[name] = pa.repeat("", len(frame))
        else:
            columns[name] = _column(frame, locate(name, names, _SOURCE))
    return Chunk(_SOURCE, np.arange(len(frame)), columns, dialect)


def _leaf(frame: pd.DataFrame | pa.Table, wanted: str) -> pa.Array | None:
    """Find a column such as `device.os` within a column of records, whatever the case of either."""
    for position, name in enumerate(column_names(frame)):
        if not nested.is_within(fold_name(wanted), fold_name(name)):
            continue
        cells = _column(frame, position)
        if nested.is_record(cells.type) or cells.null_count == len(cells):
            alike = (leaf for leaf in nested.leaf_names(name, cells) if fold_name(leaf) == fold_name(wanted))
            return values.decoded(nested.leaf(name, cells, next(alike, wanted)))
    return None


def _column(frame: pd.DataFrame | pa.Table, position: int) -> pa.Array:
    """Return the column at a position as a plain Arrow array."""
    if isinstance(frame, pa.Table):
        return values.decoded(frame.column(position))
    column = frame.iloc[:, position]
    # Arrow has no type for the intervals of `pd.cut`, and would guess that of objects.
    kind = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    if kind == np.dtype(object) or isinstance(kind, pd.IntervalDtype | pd.SparseDtype):
        cells = column.to_numpy(object, copy=True)
        cells[column.isna().to_numpy(bool)] = None
        return values.decoded(objects.as_array(cells.tolist()))
    return values.decoded(pa.array(column, from_pandas=True))
