"""The rows that /observe has accepted, in SQLite, beside a snapshot of the memory that they made."""

import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from autoctr_cli import formats
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.core.files import adding_files
from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.memory.storage import load_memory, save_memory

_DATABASE, _SNAPSHOT = "observed.sqlite", "memory-{}-{}.safetensors"  # of a model, up to a batch
_SNAPSHOT_SHARE, _SNAPSHOT_BATCHES = 1 / 8, 100_000  # whichever comes first, so that a start is quick
_PAGE_BYTES = 1 << 21
_TABLES = f"""
CREATE TABLE IF NOT EXISTS batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE,
    model TEXT, since INTEGER, latest INTEGER, rows BLOB
);
CREATE TABLE IF NOT EXISTS dropped (only INTEGER PRIMARY KEY, number INTEGER, latest INTEGER);
PRAGMA user_version = {formats.OBSERVED_LOG.version};
"""


class Batch(NamedTuple):
    """The rows of one request."""

    number: int
    model: str  # the id of the one that accepted them
    since: int  # the time up to which that model's own memory was complete
    latest: int  # the time of the newest row
    rows: list[dict[str, Any]]


class Observations:
    """It keeps the latest `most` bytes of rows, for the models to come. One process may have it open."""

    def __init__(self, folder: Path, most: int) -> None:
        self.folder, self._most, self._lock = folder, most, threading.Lock()
        self._unsaved_bytes = self._unsaved_batches = 0
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._database = sqlite3.connect(folder / _DATABASE, 0, check_same_thread=False)
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
            (stored,) = self._database.execute("PRAGMA user_version").fetchone()
            formats.OBSERVED_LOG.check(stored, str(folder))
            self._database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {_TABLES}")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UserError(
                    f"Another server is writing {folder}. Give each its own with out=DIR."
                ) from None
            raise UserError(
                f"{folder / _DATABASE} cannot be used: {error}. Name another folder with out=DIR."
            ) from None
        for draft in list(folder.glob(".*.partial/memory-*")):  # of a snapshot that a kill cut short
            shutil.rmtree(draft.parent)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def has(self, key: str) -> bool:
        with self._transaction() as database:
            return bool(database.execute("SELECT 1 FROM batches WHERE key = ?", [key]).fetchone())

    def append(self, key: str | None, model: str, since: int, latest: int, rows: list[Any]) -> None:
        """It is on the disk when this returns."""
        text = json.dumps(rows, separators=(",", ":")).encode()
        with self._transaction() as database:
            database.execute(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?)", [key, model, since, latest, text]
            )
        self._unsaved_bytes, self._unsaved_batches = (
            self._unsaved_bytes + len(text),
            self._unsaved_batches + 1,
        )

    def pages(self, after: int) -> Iterator[list[Batch]]:
        """The batches with higher numbers, in order. Others may be appended meanwhile."""
        while True:
            page, size = [], 0
            with self._transaction() as database:
                query = (
                    "SELECT number, model, since, latest, rows FROM batches WHERE number > ? ORDER BY number"
                )
                for found in (cursor := database.execute(query, [after])):
                    page.append(found)
                    if (size := size + len(found[-1])) > _PAGE_BYTES:
                        break
                cursor.close()
            if not page:
                return
            yield [
                Batch(number, model, since, latest, json.loads(text))
                for number, model, since, latest, text in page
            ]
            after = page[-1][0]

    def dropped(self) -> tuple[int, int] | None:
        """The last number and the latest time of the batches that it no longer has."""
        with self._transaction() as database:
            return database.execute("SELECT number, latest FROM dropped").fetchone()

    def snapshot(self, model: str, memory: Memory) -> tuple[Memory, int]:
        """That of this model and the last batch that it counts, or else its own `memory` and 0."""
        paths = self.folder.glob(_SNAPSHOT.format(model, "*"))
        if not (number := max((int(path.stem.rpartition("-")[2]) for path in paths), default=0)):
            return memory, 0
        path = self.folder / _SNAPSHOT.format(model, number)
        try:
            return load_memory(path, memory.design), number
        except UserError:
            raise UserError(
                f"{path} is damaged. Remove it to go on with the rows of the log alone."
            ) from None

    @property
    def is_due(self) -> bool:
        return self._unsaved_bytes > _SNAPSHOT_SHARE * self._most or self._unsaved_batches > _SNAPSHOT_BATCHES

    def compact(self, model: str, memory: Memory) -> None:
        """Save a `memory` that counts every batch, and only then drop the oldest ones."""
        self._unsaved_bytes = self._unsaved_batches = 0
        with self._transaction() as database:
            (last,) = database.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()
        name = _SNAPSHOT.format(model, last)
        with adding_files(self.folder) as draft:
            save_memory(draft / name, memory)
            _sync(draft / name)
        _sync(self.folder)
        for path in self.folder.glob(_SNAPSHOT.format("*", "*")):
            if path.name != name:
                path.unlink()
        with self._transaction() as database:
            sizes = "SELECT number, sum(length(rows)) OVER (ORDER BY number DESC) AS size FROM batches"
            room = (1 - _SNAPSHOT_SHARE) * self._most
            (cut,) = database.execute(f"SELECT max(number) FROM ({sizes}) WHERE size > ?", [room]).fetchone()
            if cut:
                gone = "SELECT latest FROM batches WHERE number <= ?1 UNION ALL SELECT latest FROM dropped"
                database.execute(f"REPLACE INTO dropped SELECT 0, ?1, max(latest) FROM ({gone})", [cut])
                database.execute("DELETE FROM batches WHERE number <= ?", [cut])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise RunError(f"{self.folder / _DATABASE} cannot be used: {error}.") from None


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
