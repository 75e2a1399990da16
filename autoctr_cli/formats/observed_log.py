"""The tables of a server's log of observed rows, and the migration of an older log."""

import hashlib
import json
import sqlite3
from typing import Any

import numpy as np

from autoctr_cli.formats.format import Format

_TABLES = (
    """CREATE TABLE batches (
        number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE,
        model TEXT, since INTEGER, latest INTEGER, rows BLOB,
        digest BLOB, layout BLOB, cells BLOB, only_for TEXT, kind TEXT
    )""",
    "CREATE TABLE dropped (only INTEGER PRIMARY KEY, number INTEGER, latest INTEGER)",
)
HASH = np.dtype("<u8")  # of `layout` and `cells`

_FORMAT_1_LAYOUT = 1  # like no real one, so these rows are matched by their time and the memory's keys


def request_digest(rows: list[dict[str, Any]]) -> bytes:
    """Return what tells whether a request that comes with a known key is a retry."""
    return hashlib.sha256(json.dumps(rows, sort_keys=True, separators=(",", ":")).encode()).digest()


def bring_up_to_date(database: sqlite3.Connection, current: Format, name: str) -> None:
    """Create the tables, or migrate those that are there. The caller has begun a transaction."""
    (stored,) = database.execute("PRAGMA user_version").fetchone()
    current.check(stored, name)
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'batches'").fetchone():
        for table in _TABLES:
            database.execute(table)
    elif stored <= 2:
        if stored <= 1:
            _identify_rows(database)
        database.execute("ALTER TABLE batches ADD COLUMN kind TEXT DEFAULT 'labelled'")
    database.execute(f"PRAGMA user_version = {current.version}")


def _identify_rows(database: sqlite3.Connection) -> None:
    """Turn format 1 into format 2, in which every row has an identity.

    Format 1 counted every row that it was given, so each gets an identity of its own. It took a model without
    a time to hold all the rows that other models had accepted, so those stay with the model that did.
    """
    for column in ("digest BLOB", "layout BLOB", "cells BLOB", "only_for TEXT"):
        database.execute(f"ALTER TABLE batches ADD COLUMN {column}")
    layout = np.array([_FORMAT_1_LAYOUT], HASH).tobytes()
    for (number,) in database.execute("SELECT number FROM batches").fetchall():
        (text,) = database.execute("SELECT rows FROM batches WHERE number = ?", [number]).fetchone()
        rows = json.loads(text)
        cells = ((number << 32) + np.arange(len(rows))).astype(HASH).tobytes()
        database.execute(
            "UPDATE batches SET digest = ?, layout = ?, cells = ? WHERE number = ?",
            [request_digest(rows), layout, cells, number],
        )
    last_model = "SELECT model FROM batches ORDER BY number DESC LIMIT 1"
    database.execute(f"UPDATE batches SET only_for = model WHERE latest = 0 AND model != ({last_model})")
