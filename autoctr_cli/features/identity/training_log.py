"""Build a model's first ledger, and with it its scheme, from the log on which the model was fitted."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.inference import infer_role
from autoctr_cli.data.schema.keys import row_moments
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.identity.counting import count_rows
from autoctr_cli.features.identity.files import EntryReader, FileRows
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger, periods_of
from autoctr_cli.features.identity.scheme import IdentityScheme

_MAX_PLAIN_CATEGORY_VALUES = 16  # a categorical column with more values may be an id
_MAX_REPEATED_SHARE = 0.1  # if more of the rows repeat another, equal cells are weak evidence of a duplicate
_MAX_OPEN_SHARE = 0.1  # if more of the rows leave a label open, its absence does not mean a 0

# Given a file's path and one of its chunks, it returns the rows of that chunk which are to be read.
_RowFilter = Callable[[Path, Chunk], Chunk]


def ledger_of_log(source: Log, encoder: Encoder, rows: int) -> Ledger:
    """Return a ledger of the latest `dataset.horizon` rows of the training log. Each file is one input.

    `rows` is the approximate size of the log. If it exceeds the horizon, an extra pass over the log finds the
    latest rows: by time if the memory has one, and otherwise by their position in the files.
    """
    spec = source.spec
    scheme = IdentityScheme.of(encoder, spec.horizon, _possible_outcomes(source, encoder), spec.item)
    ledger = Ledger.empty(scheme, len(encoder.label_names))
    within_horizon: _RowFilter = _every_row
    if rows > spec.horizon and scheme.time:
        ledger, within_horizon = _latest_by_time(ledger, source, scheme.time)
    elif rows > spec.horizon:
        within_horizon = _last_by_position(source)

    files = _read_files(source, encoder, scheme, within_horizon)
    indistinct = () if scheme.time else _indistinct_columns(scheme, files)
    if indistinct:
        # The hashes depend on the scheme, so the files have to be read again.
        ledger = replace(ledger, scheme=replace(scheme, indistinct=indistinct))
        files = _read_files(source, encoder, ledger.scheme, within_horizon)

    if files:
        ledger = replace(ledger, scheme=replace(ledger.scheme, sparse_labels=_sparse_labels(encoder, files)))
        ledger = ledger.numbered_for_fit(files[0].logged.impressions)
    for file in files:
        ledger = count_rows(ledger, file.logged).ledger
        if spec.negative_rate < 1:
            ledger = ledger.with_sampled(file.logged.impressions.times)
    return ledger


def _read_files(
    source: Log, encoder: Encoder, scheme: IdentityScheme, row_filter: _RowFilter
) -> list[FileRows]:
    """Return the rows of each of the log's files in which the filter keeps any row."""
    outcomes = Outcomes(encoder.label_names, encoder.weight, source.spec.negative_rate, encoder.impressions)
    reader = EntryReader(scheme, encoder, source.joins, source.dialect, outcomes)
    files = (reader.read(path, functools.partial(row_filter, path)) for path in source.paths)
    return [file for file in files if file]


def _possible_outcomes(source: Log, encoder: Encoder) -> list[str]:
    """Return the columns that the model does not read and that must not take part in identifying a row.

    These are the columns of side tables, and those that look like no id, time or constant. Such a column is
    often an outcome, like a play time. It changes when a late click arrives, and the row must still be
    recognised then.
    """
    spec = source.spec
    with_role = [*encoder.columns, *encoder.outcome_columns, spec.time, spec.user, spec.item, spec.weight]
    with_role += [
        spec.request or None,
        spec.position or None,
        *(name for file in spec.outcomes for name in file.key),
    ]
    folded_with_role = {fold_name(name) for name in with_role if name}
    unread = [name for name in source.names if fold_name(name) not in folded_with_role]
    side_columns = source.joins.given(unread)
    log_columns = [name for name in unread if name not in side_columns]
    try:
        first_chunk = next(source.joins.read(source.files["path"], source.dialect, log_columns), None)
        if not first_chunk:
            return side_columns + log_columns
        return side_columns + [name for name in log_columns if not _looks_fixed(first_chunk, name)]
    except UserError:  # the model may have dropped a column because it cannot be read
        return unread


def _looks_fixed(chunk: Chunk, name: str) -> bool:
    """Return whether a column looks like an id, a time or a constant, which a late outcome will not change.

    A column with an empty cell does not, since that cell might be filled later.
    """
    keys = cells.keys(chunk, name)
    if pc.equal(keys, "").true_count:
        return False
    value_count = len(keys.unique())
    role = infer_role(name, keys)
    may_be_id = role == "row_id" or (role == "categorical" and value_count > _MAX_PLAIN_CATEGORY_VALUES)
    return may_be_id or role == "timestamp" or value_count == 1


def _sparse_labels(encoder: Encoder, files: list[FileRows]) -> tuple[str, ...]:
    """Return the labels that many of the log's rows leave open, such as a rating that few users give."""
    open_shares = np.concatenate([file.logged.events.labels == NOT_KNOWN for file in files]).mean(0)
    shares_by_name = zip(encoder.label_names, open_shares, strict=True)
    return tuple(name for name, share in shares_by_name if share > _MAX_OPEN_SHARE)


def _every_row(_: Path, chunk: Chunk) -> Chunk:
    return chunk


def _latest_by_time(ledger: Ledger, source: Log, time: str) -> tuple[Ledger, _RowFilter]:
    """Find the log's latest `horizon` rows by the column `time`.

    Returns:
        The ledger with the periods of all earlier rows noted as forgotten, and a filter for the latest rows.
    """

    def moments(chunk: Chunk) -> np.ndarray:
        return row_moments(chunk, time, ledger.scheme.calendar, required=False)

    chunks = source.joins.read(source.paths, source.dialect, [time])
    times = np.concatenate([moments(chunk) for chunk in chunks])
    earlier_count = max(len(times) - ledger.scheme.horizon, 0)
    oldest_kept = np.partition(times, earlier_count)[earlier_count]
    ledger = ledger.with_forgotten(periods_of(times[times < oldest_kept]))
    return ledger, lambda _, chunk: chunk.where(moments(chunk) >= oldest_kept)


def _last_by_position(source: Log) -> _RowFilter:
    """Return a filter for the last `horizon` rows of the log's files, which are taken to be the latest."""
    first_kept_rows: dict[Path, int] = {}  # a file that is not listed lies wholly beyond the horizon
    still_wanted = source.spec.horizon
    for path in reversed(source.paths):
        chunks = source.joins.read([path], source.dialect, source.spec.label_names)
        row_numbers = np.concatenate([np.empty(0, np.int64), *(chunk.rows for chunk in chunks)])
        kept_rows = row_numbers[-still_wanted:]
        if len(kept_rows):
            first_kept_rows[path] = kept_rows[0]
        still_wanted -= len(kept_rows)
        if not still_wanted:
            break
    return lambda path, chunk: chunk.where(chunk.rows >= first_kept_rows.get(path, np.inf))


def _indistinct_columns(scheme: IdentityScheme, files: list[FileRows]) -> tuple[str, ...]:
    """Return `IdentityScheme.indistinct` for a log without time: the columns that do not tell its rows apart.

    There are none if the anchor seldom repeats. If it repeats but whole rows do not, they are the anchor's
    columns. If whole rows repeat too, they are all the columns that the rows were identified by.
    """
    parts = []
    for file in files:
        is_first_entry_of_row = np.diff(file.numbers, prepend=-1) != 0  # an aggregated row has several
        parts.append(file.logged.impressions.take(is_first_entry_of_row))
    rows = Impressions.join(parts)
    if not _often_repeat(rows.anchors):
        return ()
    if not _often_repeat(rows.cells):
        return scheme.anchor
    return tuple(sorted({name for file in files for name in file.columns}))


def _often_repeat(hashes: np.ndarray) -> bool:
    return len(np.unique(hashes)) < (1 - _MAX_REPEATED_SHARE) * len(hashes)
