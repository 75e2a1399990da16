"""Stream a Parquet file as batches of typed columns, with a column for each leaf of its structs and maps."""

import functools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from autoctr_cli.core.files import file_version
from autoctr_cli.data.io import nested, values
from autoctr_cli.data.io.delta import ColumnMapping, delta_file
from autoctr_cli.data.io.text import Batch

_BATCH_ROWS = 1 << 16
_BUFFER_BYTES = 1 << 18  # without a buffer size, Arrow reads a row group's whole column at once

Leaf = tuple[str, str]  # a flat column and the file's column that holds it, as in ("device.os", "device")


def parquet_leaves(path: Path, expected: Collection[str]) -> list[Leaf]:
    """List a file's flat columns, with one for each leaf of a struct or a map.

    A name in `expected` is listed too if it is that of a whole record, or of a map's key that no row has.
    """
    version = file_version(path)
    leaves: list[Leaf] = []
    schema = pyarrow.parquet.read_schema(path)
    if mapping := _mapping(path):
        schema = mapping.renamed(pa.RecordBatch.from_pylist([], schema)).schema
    for field in schema:
        if nested.holds_map(field.type):
            names = list(_names_in_maps(path, field.name, version))
            asked = [name for name in expected if nested.is_within(name, field.name)]
        elif nested.is_record(field.type):
            names = nested.leaf_names(field.name, pa.nulls(0, field.type))
            asked = [name for name in expected if name == field.name]
        else:
            names = asked = [field.name]
        leaves += [(name, field.name) for name in dict.fromkeys([*names, *asked])]
    return leaves


def parquet_batches(path: Path, leaves: Sequence[Leaf]) -> Iterator[Batch]:
    """Yield the columns of `leaves` and each row's number, from 1, skipping rows that Delta deleted."""
    delta = delta_file(path)
    done = 0
    for batch in _record_batches(path, list(dict.fromkeys(holder for _, holder in leaves))):
        positions = done + np.arange(len(batch))
        done += len(batch)
        columns = [nested.leaf(holder, batch[holder], name) for name, holder in leaves]
        columns = list(map(values.with_plain_layout, columns))
        if delta and len(delta.deleted_rows):
            is_live = ~np.isin(positions, delta.deleted_rows)
            positions = positions[is_live]
            columns = [cells.filter(is_live) for cells in columns]
        yield positions + 1, columns


def _mapping(path: Path) -> ColumnMapping | None:
    """Return the column mapping of the file's Delta table, or None if the file's own names hold."""
    delta = delta_file(path)
    return delta.mapping if delta else None


@functools.lru_cache(maxsize=4096)
def _names_in_maps(path: Path, column: str, version: tuple[int, ...]) -> tuple[str, ...]:
    """Return the leaves of a column with maps. All its rows are read, since any may bring a new key.

    `version` only makes the cache miss once the file has changed.
    """
    names: dict[str, None] = {}
    for batch in _record_batches(path, [column]):
        names |= dict.fromkeys(nested.leaf_names(column, batch[column]))
        if column in names:  # it has too many keys to be flattened
            return (column,)
    return tuple(names)


def _record_batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the file's top-level `columns`, and raise if it has fewer or more rows than its footer says."""
    with pyarrow.parquet.ParquetFile(
        path,
        pre_buffer=False,
        buffer_size=_BUFFER_BYTES,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 overflows
    ) as file:
        mapping = _mapping(path)
        if mapping:
            columns = [field.name for field in file.schema_arrow if mapping.name_of(field) in columns]
        done = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
            yield mapping.renamed(batch) if mapping and columns else batch
            done += len(batch)
        if done != file.metadata.num_rows:
            raise OSError(f"it has {done:,} rows, and should have {file.metadata.num_rows:,}")
