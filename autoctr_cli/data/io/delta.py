"""Read the transaction log of a local Delta table, through the optional `deltalake` package.

The table's files are streamed like any other Parquet file. The log adds which of them are live (part of the
latest version), their partition values, the rows that deletion vectors have removed, and the names of mapped
columns.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import numpy as np
import pyarrow as pa

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.extras import require
from autoctr_cli.data.io.lakes import EXPORT_CURE, find_table

# The protocol forbids reading a table that has a reader feature which the reader does not honour.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",  # only as long as no column has that type
    "variantType-preview",
}
_NO_ROWS = np.empty(0, np.int64)

SchemaField = Mapping[str, Any]  # a field of the table's schema, in the JSON form of the protocol


@dataclass(frozen=True)
class ColumnMapping:
    """Translates the columns of a Delta table's files, which have physical names or ids, to their names."""

    mode: str  # whether a file's column is matched by physical "name" or by "id"
    fields: list[SchemaField]  # the table's current schema

    def name_of(self, stored: pa.Field) -> str | None:
        """Return the name of a file's column, or None if the table has dropped the column."""
        field = self._find(stored, self.fields)
        return None if field is None else field["name"]

    def renamed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give a file's columns, and the fields of its structs, the names that they have in the table."""
        return pa.record_batch(self._renamed(batch.schema, batch.columns, self.fields))

    def _renamed(
        self, stored_fields: Iterable[pa.Field], columns: list[pa.Array], fields: list[SchemaField]
    ) -> dict[str, pa.Array]:
        """Return the columns by their names in `fields`, without dropped ones. Structs are renamed too."""
        renamed = {}
        for stored, cells in zip(stored_fields, columns, strict=True):
            field = self._find(stored, fields)
            if field is None:
                continue
            if pa.types.is_struct(cells.type):
                children = self._renamed(cells.type, cells.flatten(), field["type"]["fields"])
                cells = pa.StructArray.from_arrays(children.values(), list(children), mask=cells.is_null())
            renamed[field["name"]] = cells
        return renamed

    def _find(self, stored: pa.Field, fields: list[SchemaField]) -> SchemaField | None:
        """Return the schema's field for a file's column, or None if the schema has none."""
        if self.mode == "id":
            key = "delta.columnMapping.id"
            wanted = int((stored.metadata or {}).get(b"PARQUET:field_id", -1))
        else:
            key = "delta.columnMapping.physicalName"
            wanted = stored.name
        return next((field for field in fields if field["metadata"].get(key) == wanted), None)


@dataclass(frozen=True)
class DeltaFile:
    """What the log of a Delta table says about one of its live files."""

    table: Path  # the table's root folder
    partition: dict[str, str | None]  # the value of each partition column, as text
    deleted_rows: np.ndarray  # positions in the file, from 0
    mapping: ColumnMapping | None

    def digest(self) -> str:
        """Return a hash of the deleted rows and the column mapping, or `""` if the file has neither.

        Both can change while the file's bytes stay the same, so a checksum of the data must include this.
        """
        if not (len(self.deleted_rows) or self.mapping):
            return ""
        return hashlib.sha256(self.deleted_rows.tobytes() + repr(self.mapping).encode()).hexdigest()


# The live files of each table as they were last listed. Readers use these, so that a commit which lands
# between two passes over the files does not change the rows.
_listed_tables: dict[Path, dict[Path, DeltaFile]] = {}


def live_delta_files(files: list[Path]) -> list[Path]:
    """Read the logs anew, and leave out the files of a Delta table that its latest version does not list."""
    places = {folder: find_table(folder, _is_delta) for folder in {path.parent for path in files}}
    for table in sorted({place[0] for place in places.values() if place}):
        _listed_tables[table] = _read_log(table)
    return [path for path in files if not places[path.parent] or delta_file(path)]


def delta_file(path: Path) -> DeltaFile | None:
    """Return what a Delta log says of a file, or None if it is no live file of a table."""
    place = find_table(path.parent, _is_delta)
    if place is None:
        return None
    table, folder = place
    if table not in _listed_tables:
        if path.suffix != ".parquet":  # some other file that is kept there, which needs no extra
            return None
        _listed_tables[table] = _read_log(table)
    return _listed_tables[table].get(folder / path.name)


def _is_delta(folder: Path) -> bool:
    return (folder / "_delta_log").is_dir()


def _read_log(table: Path) -> dict[Path, DeltaFile]:
    """Return the live files by their path inside the table."""
    require("deltalake", purpose=f"The Delta table {table}", extra="delta")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        log = DeltaTable(table.as_uri())
        schema = json.loads(log.schema().to_json())
        _check_features(table, log.protocol().reader_features or [], schema["fields"])
        actions = pa.table(log.get_add_actions())
        paths = [_inside(table, uri) for uri in actions["path"].to_pylist()]
        deleted_rows = _deleted_rows(table, log, actions)
    except (DeltaError, OSError, ValueError, pa.ArrowException) as error:
        raise _unreadable(table, str(error).strip().partition("\n")[0].rstrip(".")) from None
    for path in paths:
        if not (table / path).is_file():
            raise _unreadable(table, f"{table / path} is missing")
    mode = log.metadata().configuration.get("delta.columnMapping.mode", "none")
    mapping = None if mode == "none" else ColumnMapping(mode, schema["fields"])
    return {
        path: DeltaFile(table, partition, deleted_rows.get(path, _NO_ROWS), mapping)
        for path, partition in zip(paths, _partitions(actions), strict=True)
    }


def _check_features(table: Path, features: list[str], fields: list[SchemaField]) -> None:
    """Refuse a table that needs a reader feature, or has a column type, that is not supported here."""
    if unknown := sorted(set(features) - _READER_FEATURES):
        raise _unreadable(table, f"it needs the reader feature {unknown[0]!r}")
    for field in fields:
        if '"variant"' in json.dumps(field["type"]).replace('"name": "variant"', ""):
            raise _unreadable(table, f"its column {field['name']!r} has the type variant")


def _inside(table: Path, uri: str) -> Path:
    """Return the relative path of a file that the log names, and refuse one outside the table's folder."""
    parts = urlsplit(uri)
    if parts.scheme in ("", "file") and not parts.netloc:
        path = table / (url2pathname(parts.path) if parts.scheme else unquote(uri))
        if path.is_relative_to(table) and ".." not in path.parts:
            return path.relative_to(table)
    raise _unreadable(table, f"its file {uri} is outside its folder, as in a shallow clone")


def _deleted_rows(table: Path, log: Any, actions: pa.Table) -> dict[Path, np.ndarray]:
    """Return the positions of the deleted rows, from 0, for each file that has a deletion vector."""
    if "deletionVectors" not in (log.protocol().reader_features or []):
        return {}
    if "deletion_vector" in actions.column_names:
        for vector in actions["deletion_vector"].drop_null().to_pylist():
            if vector["storageType"] == "p":  # an absolute path, which could be that of a remote store
                _inside(table, vector["pathOrInlineDv"])
    deleted_rows = {}
    for batch in pa.RecordBatchReader.from_stream(log.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            is_kept = kept.values.to_numpy(zero_copy_only=False)
            deleted_rows[_inside(table, uri.as_py())] = np.flatnonzero(~is_kept)
    return deleted_rows


def _partitions(actions: pa.Table) -> list[dict[str, str | None]]:
    """Return each file's partition values as text, which is how `name=value` folders give them."""
    if "partition" not in actions.column_names or not len(actions):
        return [{} for _ in range(len(actions))]
    values = actions["partition"].combine_chunks()
    columns = {field.name: _as_text(values.field(field.name)) for field in values.type}
    return [{name: cells[row] for name, cells in columns.items()} for row in range(len(actions))]


def _as_text(cells: pa.Array) -> list[str | None]:
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        # Arrow would need a database of time zones to print these.
        in_utc = _as_text(cells.cast(pa.timestamp(cells.type.unit)))
        return [text and f"{text}Z" for text in in_utc]
    return cells.cast(pa.string()).to_pylist()


def _unreadable(table: Path, cause: str) -> UserError:
    return UserError(f"{table} is a Delta table that cannot be read: {cause}. {EXPORT_CURE}")
