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
_BUFFER_BYTES = 1 << 18

Leaf = tuple[str, str]  # the name of a column, and that of the file's column which holds it


def parquet_leaves(path: Path, expected: Collection[str]) -> list[Leaf]:
    """List the file's columns. Those that are `expected` may also be whole records, or keys of no row."""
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
    listed = delta_file(path)
    done = 0
    for batch in _record_batches(path, list(dict.fromkeys(holder for _, holder in leaves))):
        positions = done + np.arange(len(batch))
        done += len(batch)
        columns = [nested.leaf(holder, batch[holder], name) for name, holder in leaves]
        columns = list(map(values.with_plain_layout, columns))
        if listed and len(listed.deleted_rows):
            is_live = ~np.isin(positions, listed.deleted_rows)
            positions = positions[is_live]
            columns = [cells.filter(is_live) for cells in columns]
        yield positions + 1, columns


def _mapping(path: Path) -> ColumnMapping | None:
    """A Delta table may know the file's columns by other names than the file does."""
    listed = delta_file(path)
    return listed.mapping if listed else None


@functools.lru_cache(maxsize=4096)
def _names_in_maps(path: Path, column: str, version: tuple[int, ...]) -> tuple[str, ...]:
    """Read all the rows, since any of them may bring a new key."""
    names: dict[str, None] = {}
    for batch in _record_batches(path, [column]):
        names |= dict.fromkeys(nested.leaf_names(column, batch[column]))
        if column in names:
            return (column,)
    return tuple(names)


def _record_batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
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
