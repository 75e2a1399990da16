"""The ledger with which a model begins: that of the log on which it was fitted."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.inference import infer_role
from autoctr_cli.data.schema.keys import row_moments
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.identity.files import EntryReader, FileEntries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger, periods_of
from autoctr_cli.features.identity.scheme import Scheme

_FEW_VALUES = 16  # a category with more may be an id
_REPEATED_SHARE = 0.1  # of the rows. Above it, equal cells say little about two rows being one

_RowFilter = Callable[[Path, Chunk], Chunk]


def ledger_of_log(source: Log, encoder: Encoder, rows: int) -> Ledger:
    """Return the ledger of the latest `dataset.horizon` rows of a log that has about so many `rows`."""
    spec = source.spec
    scheme = Scheme.of(encoder, spec.horizon, _possible_outcomes(source, encoder))
    ledger = Ledger.empty(scheme, len(encoder.label_names))
    within_horizon: _RowFilter = _every_row
    if rows > spec.horizon and scheme.time:
        ledger, within_horizon = _latest_by_time(ledger, source, scheme.time)
    elif rows > spec.horizon:
        within_horizon = _last_by_position(source)

    def read(scheme: Scheme) -> list[FileEntries]:
        outcomes = Outcomes(encoder.label_names, encoder.weight, spec.negative_rate, encoder.impressions)
        reader = EntryReader(scheme, encoder, source.joins, source.dialect, outcomes)
        files = (reader.read(path, functools.partial(within_horizon, path)) for path in source.paths)
        return [file for file in files if file]

    files = read(scheme)
    if not scheme.time and (indistinct := _indistinct_columns(scheme, files)):
        ledger = replace(ledger, scheme=replace(scheme, indistinct=indistinct))
        files = read(ledger.scheme)
    if files:
        ledger = ledger.numbered_for_fit(files[0].entries.impressions)
    for file in files:
        ledger, _ = ledger.admit(file.entries)
        if spec.negative_rate < 1:
            ledger = ledger.sampling(file.entries.impressions.times)
    return ledger


def _possible_outcomes(source: Log, encoder: Encoder) -> list[str]:
    """Return the columns that the model does not read and that look like no id, time or constant.

    Such a column is often an outcome, like a play time. It changes when a late click arrives, and the row
    must still be recognised.
    """
    spec = source.spec
    named = [*encoder.columns, *encoder.outcome_columns, spec.time, spec.user, spec.item, spec.weight]
    taken = {fold(name) for name in named if name}
    unread = [name for name in source.names if fold(name) not in taken]
    side = source.joins.given(unread)
    own = [name for name in unread if name not in side]
    try:
        chunk = next(source.joins.read(source.files["path"], source.dialect, own), None)
        return side + [name for name in own if not (chunk and _identifies(chunk, name))]
    except UserError:  # a column may have been dropped because it cannot be read
        return unread


def _identifies(chunk: Chunk, name: str) -> bool:
    keys = cells.keys(chunk, name)
    if pc.equal(keys, "").true_count:
        return False
    values = len(keys.unique())
    role = infer_role(name, keys)
    return values == 1 or role in ("row_id", "timestamp") or (role == "categorical" and values > _FEW_VALUES)


def _every_row(_: Path, chunk: Chunk) -> Chunk:
    return chunk


def _latest_by_time(ledger: Ledger, source: Log, time: str) -> tuple[Ledger, _RowFilter]:
    """Return the ledger with the earlier periods as forgotten, and the filter that keeps the other rows."""

    def moments(chunk: Chunk) -> np.ndarray:
        return row_moments(chunk, time, ledger.scheme.calendar, required=False)

    chunks = source.joins.read(source.paths, source.dialect, [time])
    times = np.concatenate([moments(chunk) for chunk in chunks])
    earlier = max(len(times) - ledger.scheme.horizon, 0)
    start = np.partition(times, earlier)[earlier]
    ledger = ledger.forgetting(periods_of(times[times < start]))
    return ledger, lambda _, chunk: chunk.where(moments(chunk) >= start)


def _last_by_position(source: Log) -> _RowFilter:
    """Return the filter that keeps the last rows of the files, since a log is appended to."""
    first_rows: dict[Path, int] = {}
    wanted = source.spec.horizon
    for path in reversed(source.paths):
        chunks = source.joins.read([path], source.dialect, source.spec.label_names)
        rows = np.concatenate([np.empty(0, np.int64), *(chunk.rows for chunk in chunks)])[-wanted:]
        if len(rows):
            first_rows[path] = rows[0]
        wanted -= len(rows)
        if not wanted:
            break
    return lambda path, chunk: chunk.where(chunk.rows >= first_rows.get(path, np.inf))


def _indistinct_columns(scheme: Scheme, files: list[FileEntries]) -> tuple[str, ...]:
    """Return the columns in which many of an untimed log's rows are equal, if its anchor is such a set."""
    rows = Impressions.join(
        [file.entries.impressions.take(np.diff(file.rows, prepend=-1) != 0) for file in files]
    )

    def often_repeat(hashes: np.ndarray) -> bool:
        return len(np.unique(hashes)) < (1 - _REPEATED_SHARE) * len(hashes)

    if not often_repeat(rows.anchors):
        return ()
    if not often_repeat(rows.cells):
        return scheme.anchor
    return tuple(sorted({name for file in files for name in file.columns}))
