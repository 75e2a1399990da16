"""Find the columns that might be a log's event time, the time at which each row happened.

Each candidate comes with the reason to doubt it, if there is one. `event_time` chooses among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import ROLE_KEYS
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import time_names, times
from autoctr_cli.data.schema.inference import are_calendar_times, infer_role
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.data.schema.time_numbers import as_floats, have_short_years, written_in_digits
from autoctr_cli.data.schema.time_text import without_missing

_GLANCE_ROWS = 2_000  # enough to see that a column holds no times
_SAMPLE_ROWS = 100_000
_FEW_EMPTY = 0.02  # up to this share, empty cells are mistakes, which the split later refuses by their row
_NEARLY_ALL = 0.98  # above this share, the few cells that are not dates are mistakes too
_MOSTLY_EMPTY = 0.5  # nothing can be split by such a column, so it is no candidate
_IN_ORDER = 0.95  # a column is in order if its ranks correlate with the row numbers by more than this
_DATE_PARTS = ("year", "month", "day")
# Numbers under these names may count time from the log's start. If none exceeds the limit given here, they
# are more likely a position in a cycle, such as a weekday or a time of day.
_CYCLES = {"day": 7, "date": 7, "week": 5, "hour": 24, "time": 2400}


@dataclass(frozen=True)
class Candidate:
    """A column that holds times, and so may be the event time."""

    name: str
    doubt: str | None = None  # why it may not be the event time, as words that follow its name
    # If it holds dates, their Unix times in a sample of rows. All candidates share those rows.
    seconds: np.ndarray | None = None


def find_candidates(log: Log) -> list[Candidate]:
    """Return the candidates among the log's own columns. A side table's dates describe its own rows.

    Columns that hold no dates, such as a count of days, are considered only if every column of dates is in
    doubt.
    """
    log = log.with_all_columns()[0]
    names = _readable_columns(log)
    glance = first_rows(log, names, _GLANCE_ROWS)
    names = [name for name in names if _may_hold_times(name, glance[name], log)]
    sample = first_rows(log, names, _SAMPLE_ROWS)
    dates = [name for name in names if _holds_dates(name, sample[name], log)]
    if any(len(sample[name].unique()) == 1 for name in dates):  # a day's rows may fill the whole sample
        sample = _spread_rows(log, names)
    candidates = [_date_candidate(name, sample[name], log) for name in dates if _can_split(sample[name])]
    if any(candidate.doubt is None for candidate in candidates):
        return candidates
    return [*candidates, *_undated_candidates([name for name in names if name not in dates], log)]


def _readable_columns(log: Log) -> list[str]:
    """Return the columns to examine: the possible features, and any named like the event time."""
    spec = log.spec
    taken = [*spec.label_names, spec.weight, spec.impressions, *spec.sequences, *spec.multi_valued]
    taken += spec.outcome_columns
    stated = {fold_name(name) for key in ROLE_KEYS for name in getattr(spec, key)}
    dropped = set(map(fold_name, spec.drop))

    def is_read(name: str) -> bool:
        is_feature = fold_name(name) not in dropped and (spec.infer_roles or fold_name(name) in stated)
        return is_feature or time_names.names_the_event_time(name)

    other_uses = {fold_name(name) for name in taken if name}
    return [name for name in log.names if fold_name(name) not in other_uses and is_read(name)]


def _may_hold_times(name: str, keys: pa.Array, log: Log) -> bool:
    """Return whether a column's name, its stated role or its first cells make it worth a closer look."""
    is_named = time_names.names_the_event_time(name) or time_names.plain_name(name) in _DATE_PARTS
    return is_named or _is_stated(name, log) or are_calendar_times(keys)


def _holds_dates(name: str, keys: pa.Array, log: Log) -> bool:
    """Return whether a column holds dates or Unix times, as opposed to a counter or a part of a date."""
    # Inference would take a name such as `time_id` for that of a category.
    as_named = "time" if time_names.names_a_time_or_its_key(name) else name
    return _is_stated(name, log) or infer_role(as_named, keys) == "timestamp" or _are_dates_in_digits(keys)


def _are_dates_in_digits(keys: pa.Array) -> bool:
    """Return whether the cells are dates such as 20240331, which a warehouse may call `date_key`."""
    filled = without_missing(keys)
    numbers = as_floats(filled.filter(pc.ascii_is_decimal(filled)))
    return bool(np.isfinite(written_in_digits(numbers)).sum() > _NEARLY_ALL * len(filled))


def _is_stated(name: str, log: Log) -> bool:
    return fold_name(name) in map(fold_name, log.spec.timestamps)


def _can_split(keys: pa.Array) -> bool:
    """Return whether most cells are filled and not all of them are equal."""
    filled = without_missing(keys)
    return len(filled) > _MOSTLY_EMPTY * len(keys) and len(filled.unique()) > 1


def _date_candidate(name: str, keys: pa.Array, log: Log) -> Candidate:
    """Judge a column of dates.

    A name such as `shown_at` is trusted. One that says nothing, such as `created`, needs the rows in its
    order.
    """
    empty_share = 1 - len(without_missing(keys)) / len(keys)
    if empty_share > _FEW_EMPTY:
        return Candidate(name, f"is empty in {empty_share:.0%} of the rows")
    if time_names.names_another_time(name):
        return Candidate(name, "is named like another date, such as a user's or an item's")
    seconds = _seconds(name, keys, log)
    if time_names.names_the_event_time(name) or (seconds is not None and _is_in_order(seconds)):
        return Candidate(name, seconds=seconds)
    return Candidate(name, "is not named like an event time, and the rows are not in its order")


def _undated_candidates(names: Sequence[str], log: Log) -> Iterator[Candidate]:
    """Yield the times that are not dates: counts of days or seconds, dates in parts, odd spellings."""
    by_plain_name = {time_names.plain_name(name): name for name in names}
    units = [name for name in names if time_names.plain_name(name) in (*_CYCLES, *_DATE_PARTS)]
    stamps = [name for name in names if time_names.names_a_stamp(name)]
    names = units + stamps
    sample = _spread_rows(log, names)
    if all(part in by_plain_name for part in _DATE_PARTS):
        year, month, day = (by_plain_name[part] for part in _DATE_PARTS)
        if any(_can_split(sample[name]) for name in (year, month, day)):
            yield Candidate(day, f"is a date only with {year!r} and {month!r}, so join them in one column")
    for name in names:
        plain = time_names.plain_name(name)
        is_date_part = plain in ("year", "month") or (plain == "day" and "month" in by_plain_name)
        if is_date_part or not _can_split(sample[name]):
            continue
        if candidate := _undated_candidate(name, sample[name]):
            yield candidate


def _undated_candidate(name: str, keys: pa.Array) -> Candidate | None:
    """Judge a column that is named like a time but has no dates. Return None if it is no candidate."""
    filled = without_missing(keys)
    plain = time_names.plain_name(name)
    is_stamp = time_names.names_a_stamp(name)
    if pc.match_substring_regex(filled, cells.NUMBER).false_count:
        has_years = pc.match_substring_regex(filled, r"(19|20)\d\d").true_count > len(filled) / 2
        return Candidate(name, "has cells that cannot be read as times") if has_years else None
    numbers = filled.cast(pa.float64()).to_numpy()
    is_cyclic = numbers.max() <= _CYCLES.get(plain, 0)
    is_hour_of_day = is_cyclic and plain == "hour"  # a log may be sorted by that across many days
    is_ascending = (np.diff(numbers) >= 0).all()
    if is_stamp or (is_ascending and not is_hour_of_day):
        return Candidate(name)
    return None if is_cyclic else Candidate(name, "holds numbers that may or may not rise with time")


def _seconds(name: str, keys: pa.Array, log: Log) -> np.ndarray | None:
    """Return a sample's Unix times, or None if reading them needs a setting such as `dataset.day_first`."""
    dialect = log.with_day_order([name]).dialect
    dialect = replace(dialect, short_years=(name,) if have_short_years(keys) else ())
    try:
        seconds = times.seconds(Chunk(Path(), np.arange(len(keys)), {name: keys}, dialect), name)
    except UserError:
        return None
    return np.where(np.isfinite(seconds), seconds, np.nan)


def _is_in_order(seconds: np.ndarray) -> bool:
    """Return whether the rows run from old to new or the reverse, except for a few that were written late."""
    known = seconds[~np.isnan(seconds)]
    if len(np.unique(known)) < 2:
        return False
    rows = np.arange(len(known))
    orders = (np.argsort(sign * known, kind="stable") for sign in (1, -1))
    return any(np.corrcoef(order, rows)[0, 1] > _IN_ORDER for order in orders)


def first_rows(log: Log, names: Sequence[str], rows: int) -> dict[str, pa.Array]:
    """Return the keys of the named columns in the log's first `rows` rows."""
    chunks = []
    for chunk in rows_with_labels(log, names):
        chunks.append(chunk.part(0, rows))
        rows -= len(chunk)
        if rows <= 0:
            break
    return {name: _concatenated([cells.keys(chunk, name) for chunk in chunks]) for name in names}


def _spread_rows(log: Log, names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the keys of the named columns in rows that are evenly spaced over the whole log."""
    kept = {name: _concatenated([]) for name in names}
    step = 1
    done = 0
    for chunk in rows_with_labels(log, names):
        picked = chunk.where((done + np.arange(len(chunk))) % step == 0)
        kept = {name: _concatenated([keys, cells.keys(picked, name)]) for name, keys in kept.items()}
        done += len(chunk)
        while done > step * _SAMPLE_ROWS:
            kept = {name: keys.take(np.arange(0, len(keys), 2)) for name, keys in kept.items()}
            step *= 2
    return kept


def rows_with_labels(log: Log, names: Sequence[str]) -> Iterator[Chunk]:
    """Stream the named columns and the labels. Without the labels, a row of empty times would be skipped."""
    labels = [name for name in log.names if fold_name(name) in map(fold_name, log.spec.label_names)]
    return log.joins.read(log.files["path"], log.dialect, [*labels, *names] if names else [])


def _concatenated(parts: list[pa.Array]) -> pa.Array:
    return pa.chunked_array(parts, pa.string()).combine_chunks()
