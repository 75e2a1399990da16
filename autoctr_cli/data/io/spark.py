"""Leave out the parts that a Spark job wrote but never committed, or that a later job replaced.

Databricks writes `_started_<id>` and `_committed_<id>` beside the parts, which have `-tid-<id>-` in their
names. Structured Streaming lists the parts of each finished batch in a `_spark_metadata` folder.
"""

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.lakes import find_table

_STREAM_LOG = "_spark_metadata"
_BATCH_FILE = re.compile(r"([0-9]+)(\.compact)?")
_TRANSACTION = re.compile(r"-tid-([0-9]+)-")
_DAMAGE = (ValueError, LookupError, TypeError, RecursionError)  # what parsing a damaged marker raises


def committed_files(files: list[Path]) -> list[Path]:
    """Return the files that are committed. A file that no marker or streaming log covers counts as such."""
    transactions_in = functools.cache(_read_markers)
    stream_above = functools.cache(lambda folder: find_table(folder, _is_stream))
    parts_of = functools.cache(_read_stream_log)

    def is_committed(path: Path) -> bool:
        if stream := stream_above(path.parent):
            return path.name in parts_of(stream[0] / _STREAM_LOG)
        return transactions_in(path.parent).include(path.name)

    return list(filter(is_committed, files))


@dataclass(frozen=True)
class _Transactions:
    """What Databricks' markers say of the parts in one folder."""

    started: set[str]  # the ids of the transactions that began
    added: dict[str, set[str]]  # the names of the parts, by the id of the transaction that committed them
    removed: set[str]  # the names of the parts that a later transaction replaced

    def include(self, name: str) -> bool:
        """Return whether the part with this file name belongs to the table."""
        if name in self.removed:
            return False
        transaction = _TRANSACTION.search(name)
        if transaction is None:
            return True
        if transaction[1] in self.added:
            return name in self.added[transaction[1]]  # the others are from attempts that failed
        return transaction[1] not in self.started  # VACUUM removes the markers of old commits


def _read_markers(folder: Path) -> _Transactions:
    """Read the `_started_*` and `_committed_*` files of one folder."""
    started = {path.name.removeprefix("_started_") for path in folder.glob("_started_*")}
    transactions = _Transactions(started, {}, set())
    for marker in folder.glob("_committed_*"):
        content = marker.read_bytes()
        if not content:  # the commit is still being written
            continue
        try:
            commit = json.loads(content)
            transactions.added[marker.name.removeprefix("_committed_")] = set(commit["added"])
            transactions.removed.update(commit["removed"])
        except _DAMAGE:
            raise _damaged(marker, "is damaged") from None
    return transactions


def _is_stream(folder: Path) -> bool:
    return (folder / _STREAM_LOG).is_dir()


def _read_stream_log(log: Path) -> set[str]:
    """Return the file names of the parts that a streaming job has committed.

    The log has the full paths to which the job wrote, which a copy of the folder does not keep. The names
    alone are enough, since each has a UUID.
    """
    batches = {}
    for path in log.iterdir():
        if match := _BATCH_FILE.fullmatch(path.name):
            batches[int(match[1])] = path
    # A compacted batch repeats all that still counts of the batches before it.
    first = max((number for number, path in batches.items() if path.suffix == ".compact"), default=0)
    names: set[str] = set()
    for number in range(first, max(batches, default=-1) + 1):
        if number not in batches:
            raise _damaged(log, f"lacks batch {number}")
        try:
            _version, *lines = batches[number].read_bytes().splitlines()
            for entry in map(json.loads, filter(None, lines)):
                name = unquote(entry["path"]).rpartition("/")[2]
                if entry["action"] == "add":
                    names.add(name)
                else:
                    names.discard(name)
        except _DAMAGE:
            raise _damaged(batches[number], "is damaged") from None
    return names


def _damaged(path: Path, problem: str) -> UserError:
    return UserError(
        f"{path} {problem}, so it is unknown which parts Spark committed. "
        "Copy it again, or export the rows anew."
    )
