"""The rows that /observe has accepted, in SQLite, for their owner alone to read."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli import formats
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.data.io.dicts import Row
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.formats import observed_log
from autoctr_cli.serving.server.snapshots import OWNER_ONLY, Snapshot, Snapshots

_DATABASE = "observed.sqlite"
_SNAPSHOT_SHARE, _SNAPSHOT_BATCHES = 1 / 8, 100_000  # whichever comes first, so that a start is quick
_PAGE_BYTES = 1 << 21
_COLUMNS = "model, since, latest, rows, layout, cells, only_for"


class Batch(NamedTuple):
    """The rows of one request."""

    model: str  # the id of the one that accepted them
    since: int  # that model's own clock, or without a time the number of its ledger's inputs
    latest: int  # the time of the newest row
    rows: Sequence[Row]  # with the columns that the model reads, and no others
    layout: int  # as in `Impressions`
    cells: np.ndarray  # as in `Impressions`. The columns that were not kept took part in these hashes
    only_for: str | None = None  # the one model that lacks these rows, if all the others hold them
    number: int = 0  # its place in the log, once it is there


class Observations:
    """It keeps the latest `most` bytes of rows, for the models to come. One process may have it open."""

    def __init__(self, folder: Path, most: int) -> None:
        self.folder = folder
        self._most = most
        self._lock = threading.Lock()
        self._unsaved_bytes = self._unsaved_batches = 0
        folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self._database = _open(folder / _DATABASE)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UserError(
                    f"Another server is writing {folder}. Give each its own with out=DIR."
                ) from None
            raise UserError(
                f"{folder / _DATABASE} cannot be used: {error}. Name another folder with out=DIR."
            ) from None
        self.snapshots = Snapshots(folder)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def digest_of(self, key: str) -> bytes | None:
        """Return the digest of the request that came with this idempotency key, if one did."""
        with self._transaction() as database:
            match = database.execute("SELECT digest FROM batches WHERE key = ?", [key]).fetchone()
        return match[0] if match else None

    def append(self, batch: Batch, key: str | None, digest: bytes | None) -> None:
        """The batch is on the disk when this returns."""
        text = json.dumps(batch.rows, separators=(",", ":")).encode()
        layout, cells = (
            np.array(hashes, observed_log.HASH).tobytes() for hashes in (batch.layout, batch.cells)
        )
        values = [key, digest, batch.model, batch.since, batch.latest, text, layout, cells, batch.only_for]
        with self._transaction() as database:
            places = ", ".join("?" * len(values))
            database.execute(f"INSERT INTO batches (key, digest, {_COLUMNS}) VALUES ({places})", values)
        self._unsaved_bytes += len(text) + len(cells)
        self._unsaved_batches += 1

    def pages(self, after: int) -> Iterator[list[Batch]]:
        """Yield the batches with higher numbers, in order. Others may be appended meanwhile."""
        query = f"SELECT length(rows), {_COLUMNS}, number FROM batches WHERE number > ? ORDER BY number"
        while True:
            records = []
            size = 0
            with self._transaction() as database:
                cursor = database.execute(query, [after])
                for length, *record in cursor:
                    records.append(record)
                    size += length
                    if size > _PAGE_BYTES:
                        break
                cursor.close()
            if not records:
                return
            page = list(map(_as_batch, records))
            yield page
            after = page[-1].number

    def last_before(self, rows: int) -> int:
        """Return the number of the last batch that is followed by at least so many rows, or 0."""
        later = "sum(length(cells)) OVER (ORDER BY number DESC) - length(cells)"
        query = f"SELECT max(number) FROM (SELECT number, {later} AS later FROM batches) WHERE later >= ?"
        with self._transaction() as database:
            return database.execute(query, [rows * observed_log.HASH.itemsize]).fetchone()[0] or 0

    def dropped(self) -> tuple[int, int] | None:
        """Return the last number and the latest time of the batches that it no longer has."""
        with self._transaction() as database:
            return database.execute("SELECT number, latest FROM dropped").fetchone()

    @property
    def is_due(self) -> bool:
        return self._unsaved_bytes > _SNAPSHOT_SHARE * self._most or self._unsaved_batches > _SNAPSHOT_BATCHES

    def compact(self, model: str, memory: Memory, ledger: Ledger) -> None:
        """Save a memory and a ledger that count every batch, and only then drop the oldest batches."""
        self._unsaved_bytes = self._unsaved_batches = 0
        with self._transaction() as database:
            (last,) = database.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()
        self.snapshots.replace(model, Snapshot(memory, ledger, last))
        with self._transaction() as database:
            size = "sum(length(rows) + length(cells)) OVER (ORDER BY number DESC)"
            sizes = f"SELECT number, {size} AS size FROM batches"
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


def _open(path: Path) -> sqlite3.Connection:
    """Create the database, or bring it up to date in one transaction."""
    if not path.exists():  # Opening a file would release a lock that this process holds on it.
        path.touch(OWNER_ONLY)
    # SQLite gives a new write-ahead log the permissions of the database.
    for file in path.parent.glob(f"{path.name}*"):
        file.chmod(OWNER_ONLY)
    database = sqlite3.connect(path, 0, check_same_thread=False)
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        with database:
            database.execute("BEGIN EXCLUSIVE")
            observed_log.bring_up_to_date(database, formats.OBSERVED_LOG, str(path.parent))
    except BaseException:
        database.close()
        raise
    return database


def _as_batch(record: list[Any]) -> Batch:
    model, since, latest, text, layout, cells, only_for, number = record
    layout = int(np.frombuffer(layout, observed_log.HASH)[0])
    cells = np.frombuffer(cells, observed_log.HASH)
    return Batch(model, since, latest, json.loads(text), layout, cells, only_for, number)
