"""The files of a table format that keeps a log of which ones count."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from autoctr_cli.core.errors import UserError

_DELTA_LOG = "_delta_log"
_EXPORT = "Export its rows as plain Parquet files."


def live_files(files: list[Path]) -> list[Path]:
    """A table's folder also holds the files that were replaced or deleted."""
    for folder in {
        above for parent in {path.absolute().parent for path in files} for above in _roots(parent)
    }:
        if (folder / ".hoodie").is_dir() or any(folder.glob("metadata/*.metadata.json")):
            kind = "a Hudi" if (folder / ".hoodie").is_dir() else "an Iceberg"
            raise UserError(f"{folder} is {kind} table, whose files may hold deleted rows. {_EXPORT}")
        if (folder / _DELTA_LOG).is_dir():
            live = _delta_files(folder)
            files = [p for p in files if p.absolute() in live or not p.absolute().is_relative_to(folder)]
    return files


def _roots(folder: Path) -> Iterator[Path]:
    """Where the table of a folder of parts may begin."""
    yield folder
    if "=" in folder.name or folder.name == "data" or (folder.parent / _DELTA_LOG).is_dir():
        yield from _roots(folder.parent) if folder != folder.parent else ()


def _delta_files(table: Path) -> set[Path]:
    live = set[Path]()
    try:
        for action in _delta_actions(table / _DELTA_LOG):
            added, removed = action.get("add") or {}, action.get("remove")
            settings = dict((action.get("metaData") or {}).get("configuration") or {})
            if added.get("deletionVector") or settings.get("delta.columnMapping.mode", "none") != "none":
                raise ValueError("it has deletion vectors or renamed columns")
            if added:
                live.add(table / unquote(added["path"]))
            elif removed:
                live.discard(table / unquote(removed["path"]))
        if lost := sorted(path for path in live if not path.is_file()):
            raise ValueError(f"{lost[0]} is missing")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, pa.ArrowException) as error:
        raise UserError(f"{table} is a Delta table that cannot be read: {error}. {_EXPORT}") from None
    return live


def _delta_actions(log: Path) -> Iterator[dict[str, Any]]:
    """Those of the latest checkpoint, and of each commit after it."""
    version, commits = -1, sorted(log.glob(f"{'[0-9]' * 20}.json"))
    if checkpoints := sorted(log.glob(f"{'[0-9]' * 20}.checkpoint.parquet")):
        version = int(checkpoints[-1].name[:20])
        with pyarrow.parquet.ParquetFile(checkpoints[-1]) as file:
            if "sidecar" in file.schema_arrow.names and file.read(["sidecar"])[0].drop_null():
                raise ValueError("its checkpoint has sidecar files")
            yield from file.read(["add", "metaData"]).to_pylist()
    for expected, commit in enumerate((c for c in commits if int(c.stem) > version), version + 1):
        if int(commit.stem) != expected:
            raise ValueError(f"its log lacks version {expected}")
        yield from map(json.loads, filter(None, commit.read_bytes().splitlines()))
