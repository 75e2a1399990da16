"""Find the data-lake table that a file belongs to, and refuse the table formats that cannot be read."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from autoctr_cli.core.errors import UserError

EXPORT_CURE = "Export its rows as plain Parquet files."
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")


def find_table(folder: Path, is_table: Callable[[Path], bool]) -> tuple[Path, Path] | None:
    """Return the root of the nearest table at or above `folder`, and the path from there down to `folder`.

    `is_table` recognises a root. The result is None if there is none. The path is tried both as written and
    resolved, since a symbolic link may lead into a table as well as out of one.
    """
    as_written = Path(os.path.abspath(folder))  # noqa: PTH100 (it removes `..` and keeps links)
    for start in dict.fromkeys([as_written, folder.resolve()]):
        for root in (start, *start.parents):
            if is_table(root):
                return root.resolve(), start.relative_to(root)
    return None


def refuse_unreadable_tables(files: Iterable[Path]) -> None:
    """Refuse files that belong to an Iceberg or a Hudi table.

    These formats keep deleted rows in their folders, and only their metadata says which rows those are.
    """
    for folder in dict.fromkeys(path.parent for path in files):
        for kind, is_table in (("an Iceberg", _is_iceberg), ("a Hudi", _is_hudi)):
            if table := find_table(folder, is_table):
                raise UserError(
                    f"{table[0]} is {kind} table, whose files may hold deleted rows. {EXPORT_CURE}"
                )


def _is_iceberg(folder: Path) -> bool:
    return any(_ICEBERG_METADATA.fullmatch(path.name) for path in (folder / "metadata").glob("*.json*"))


def _is_hudi(folder: Path) -> bool:
    return (folder / ".hoodie").is_dir()
