"""Keep a log of the rows that /observe has accepted, so that they survive a restart or a new model.

The log is an SQLite database that only its owner may read. `formats.observed_log` defines its tables.
"""

import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from autoctr_cli import formats
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.data.io.dicts import Row
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.formats import observed_log
from autoctr_cli.serving.server.snapshots import OWNER_ONLY, Snapshot, Snapshots

_DATABASE = "observed.sqlite"
# A snapshot is due after this share of the log's size, or this many batches, so that a start replays little.
_SNAPSHOT_SHARE = 1 / 8
_SNAPSHOT_BATCHES = 100_000
_PAGE_BYTES = 1 << 21  # of JSON are read at a time, which bounds a replay's memory and its hold on the lock
_COLUMNS = "model, since, latest, rows, layout, cells, only_for, kind"

# The rows of a batch are impressions with all their labels, impressions that lack some, or outcomes alone.
Kind = Literal["labelled", "shown", "outcomes"]


class Batch(NamedTuple):
    """The rows of one request to /observe, or of one of its two streams, as the log stores them.

    Attributes:
        model: The id of the model that accepted the rows.
        since: How far that model had counted when it was exported: the time of its memory's newest row in
            microseconds or, if it has no time column, its `Ledger.inputs`.
        latest: The time of the batch's newest row in microseconds, or 0 without a time column.
        rows: The rows, with only the columns that the model reads, and their requests and positions.
        layout: A hash of the names of the columns that identify the rows, as in `Impressions.layouts`.
        cells: The uint64 hash [rows] that identifies each row, as in `Impressions.cells`. It also covers the
            columns that `rows` leaves out, so it cannot be computed again.
        only_for: If set, the id of the only model that lacks these rows. All other models skip them.
        kind: What the rows are. For outcomes, `layout` is 0 and `cells` has the hashes of their keys.
        number: The batch's place in the log, counted from 1. It is 0 until the batch is read from there.
    """

    model: str
    since: int
    latest: int
    rows: Sequence[Row]
    layout: int
    cells: np.ndarray
    only_for: str | None = None
    kind: Kind = "labelled"
    number: int = 0


class ObservedLog:
    """The log of observed rows in `folder`, which keeps about the latest `max_bytes` for later models.

    Threads may share it, but only one process may have it open. A database error raises `UserError` while
    the log is being opened, and `RunError` after that.

    Example::

        with contextlib.closing(ObservedLog(Path("model.observed"), max_bytes=512_000_000)) as log:
            row_count = sum(len(batch.rows) for page in log.pages(after=0) for batch in page)
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._bytes_since_snapshot = 0
        self._batches_since_snapshot = 0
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
        """Close the database, which lets another process open it."""
        with self._lock:
            self._database.close()

    def digest_of(self, key: str) -> bytes | None:
        """Return the digest of the request that came with this idempotency key, if one did."""
        with self._transaction() as database:
            match = database.execute("SELECT digest FROM batches WHERE key = ?", [key]).fetchone()
        return match[0] if match else None

    def append(self, batches: Sequence[Batch], key: str | None, digest: bytes | None) -> None:
        """Add all the batches of one request to the log, or none. They are on the disk when this returns.

        `key` is the request's idempotency key and `digest` is its `request_digest`, if it came with a key.
        """
        size = 0
        with self._transaction() as database:
            for batch in batches:
                text = json.dumps(batch.rows, separators=(",", ":")).encode()
                layout = np.array(batch.layout, observed_log.HASH).tobytes()
                cells = np.array(batch.cells, observed_log.HASH).tobytes()
                # Keys are unique, so only the last batch has it, which is also the last to be dropped.
                request = [key, digest] if batch is batches[-1] else [None, None]
                values = [*request, batch.model, batch.since, batch.latest, text, layout, cells]
                values += [batch.only_for, batch.kind]
                placeholders = ", ".join("?" * len(values))
                database.execute(
                    f"INSERT INTO batches (key, digest, {_COLUMNS}) VALUES ({placeholders})", values
                )
                size += len(text) + len(cells)
        self._bytes_since_snapshot += size
        self._batches_since_snapshot += len(batches)

    def pages(self, after: int) -> Iterator[list[Batch]]:
        """Yield the batches whose numbers are above `after`, in order and a few megabytes at a time.

        The log is not locked between pages, and batches that are appended meanwhile are yielded too.
        """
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

    def last_followed_by(self, rows: int) -> int:
        """Return the number of the last batch that is followed by at least so many rows, or 0 if none is."""
        # `cells` has one hash for each row, so its length counts the rows without parsing them.
        later = "sum(length(cells)) OVER (ORDER BY number DESC) - length(cells)"
        query = f"SELECT max(number) FROM (SELECT number, {later} AS later FROM batches) WHERE later >= ?"
        with self._transaction() as database:
            return database.execute(query, [rows * observed_log.HASH.itemsize]).fetchone()[0] or 0

    def dropped(self) -> tuple[int, int] | None:
        """Return the highest number and the latest time among the dropped batches, or None if none was."""
        with self._transaction() as database:
            return database.execute("SELECT number, latest FROM dropped").fetchone()

    @property
    def needs_compacting(self) -> bool:
        """Whether so much has been appended since the last snapshot that `compact` should be called."""
        return (
            self._bytes_since_snapshot > _SNAPSHOT_SHARE * self._max_bytes
            or self._batches_since_snapshot > _SNAPSHOT_BATCHES
        )

    def compact(self, model: str, memory: Memory, ledger: Ledger) -> None:
        """Save a snapshot of the model with this id, and only then drop the oldest batches.

        The `memory` and the `ledger` must have counted every batch in the log.
        """
        self._bytes_since_snapshot = 0
        self._batches_since_snapshot = 0
        with self._transaction() as database:
            (last_number,) = database.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()
        self.snapshots.replace(model, Snapshot(memory, ledger, last_number))
        self._drop_oldest()

    def _drop_oldest(self) -> None:
        """Drop enough batches to leave room for those that will come before the next snapshot."""
        kept_bytes = (1 - _SNAPSHOT_SHARE) * self._max_bytes
        with self._transaction() as database:
            size = "sum(length(rows) + length(cells)) OVER (ORDER BY number DESC)"
            sizes = f"SELECT number, {size} AS size FROM batches"
            query = f"SELECT max(number) FROM ({sizes}) WHERE size > ?"
            (last_dropped,) = database.execute(query, [kept_bytes]).fetchone()
            if last_dropped:
                # The single row of `dropped` lets a later replay tell whether its model may lack rows.
                gone = "SELECT latest FROM batches WHERE number <= ?1 UNION ALL SELECT latest FROM dropped"
                database.execute(
                    f"REPLACE INTO dropped SELECT 0, ?1, max(latest) FROM ({gone})", [last_dropped]
                )
                database.execute("DELETE FROM batches WHERE number <= ?", [last_dropped])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Lend the database to one thread for one transaction, and turn its errors into `RunError`."""
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise RunError(f"{self.folder / _DATABASE} cannot be used: {error}.") from None


def _open(path: Path) -> sqlite3.Connection:
    """Open the database for this process alone, and create or migrate its tables in one transaction."""
    if not path.exists():  # Opening a file would release a lock that this process holds on it.
        path.touch(OWNER_ONLY)
    # SQLite gives a new write-ahead log the permissions of the database.
    for file in path.parent.glob(f"{path.name}*"):
        file.chmod(OWNER_ONLY)
    database = sqlite3.connect(path, timeout=0, check_same_thread=False)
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
    """Decode a row of the table `batches`, given as its `_COLUMNS` and then its number."""
    model, since, latest, text, layout, cells, only_for, kind, number = record
    layout = int(np.frombuffer(layout, observed_log.HASH)[0])
    cells = np.frombuffer(cells, observed_log.HASH)
    return Batch(model, since, latest, json.loads(text), layout, cells, only_for, kind, number)
