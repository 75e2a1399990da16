"""Choose what to compute from an entry of `dataset.events`: its windows, and its columns' aggregates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.key_types import duration_seconds
from autoctr_cli.config.side_tables import EventFile
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import locate
from autoctr_cli.data.schema import event_times
from autoctr_cli.data.schema.aggregation import Aggregate, Aggregation
from autoctr_cli.data.schema.event_table import EventTable, read_events
from autoctr_cli.data.schema.inference import infer_role, names_a_code
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.list_forms import are_in_brackets, are_nested, vector_width
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.data.schema.text_forms import holds_text
from autoctr_cli.data.schema.time_text import without_missing

_CALENDAR_WINDOWS = ("10s", "1m", "10m", "1h", "1d", "7d", "30d")
_PLAIN_WINDOWS = tuple(str(10**power) for power in range(9))  # for times that are numbers of any unit
_WINDOW_MARK = ".count_"  # between the names of a table and of a window
_WINDOW_COUNT = 4  # each window adds up to a side row for each event
_STRAY_SHARE = 0.01  # of the events at either end, whose times may be mistakes and so do not widen the span
_SAMPLE_ROWS = 20_000
_ID_SHARE = 0.9  # a column with more distinct cells than this names its events, and does not describe them
_FEW_VALUES = 100


def event_tables(spec: DatasetSpec, entry: int, rows: SideRows, link: Link) -> list[EventTable]:
    """Return the table of the counts, and then that of the other aggregates if there are any.

    They are apart because counts also change when an event leaves a window, which takes many more rows.
    `entry` is the position in `dataset.events` of the file that has the `rows`.
    """
    file = spec.events[entry]
    lag = round((spec.lag or 0) * SECOND)
    moments = event_times.written_moments(rows, link)
    resolution = event_times.find_resolution(rows, moments, link)
    windows = _windows(file, moments, resolution, link.calendar)
    counts = [Aggregate(f"{link.name}.count", "count")]
    counts += [
        Aggregate(f"{link.name}{_WINDOW_MARK}{name}", "count", window=size) for size, name in windows.items()
    ]
    others = list(_aggregates_of_columns(file, rows, moments, link.name))

    def link_of(aggregates: list[Aggregate]) -> Link:
        aggregation = Aggregation(tuple(aggregates), entry, tuple(rows.columns), resolution, lag)
        return replace(link, aggregation=aggregation)

    events = read_events(rows, link_of(others), moments)
    return [EventTable.from_events(link_of(group), events) for group in (counts, others) if group]


def with_stated_windows(spec: DatasetSpec, tables: list[EventTable]) -> DatasetSpec:
    """Return the spec with the windows that its `tables` got, so that more events give the same columns."""
    files = list(spec.events)
    for table in tables:
        aggregation = table.aggregation
        if not aggregation.sources:
            names = (aggregate.name for aggregate in aggregation.aggregates if aggregate.window)
            windows = tuple(name.rpartition(_WINDOW_MARK)[2] for name in names)
            files[aggregation.entry] = replace(files[aggregation.entry], windows=windows)
    return replace(spec, events=tuple(files))


def _windows(file: EventFile, moments: np.ndarray, resolution: int, calendar: bool) -> dict[int, str]:
    """Return the name of each window by its microseconds: the file's own, or the longest that suit it.

    A window suits if the events span it twice over, since its count would otherwise just grow with the date.
    """
    if file.windows is not None:
        if calendar and any(window.isdecimal() for window in file.windows):
            raise UserError(f"dataset.events: give each window of {file.path} a unit, as in 10m, 1h or 7d.")
        return _by_length(file.windows)
    ladder = _by_length(_CALENDAR_WINDOWS if calendar else _PLAIN_WINDOWS)
    first, last = np.quantile(moments, [_STRAY_SHARE, 1 - _STRAY_SHARE])
    suitable = [size for size in ladder if resolution <= size <= (last - first) / 2]
    return {size: ladder[size] for size in suitable[-_WINDOW_COUNT:]}


def _by_length(windows: tuple[str, ...]) -> dict[int, str]:
    """Return the windows by their microseconds. A plain number counts as seconds, as it does in a time."""
    return {round((duration_seconds(name) or int(name)) * SECOND): name.replace(" ", "") for name in windows}


def _aggregates_of_columns(
    file: EventFile, rows: SideRows, moments: np.ndarray, table: str
) -> Iterator[Aggregate]:
    """Yield the aggregates of the columns under `values`, or else of those that describe an event."""
    sampled = np.argsort(moments, kind="stable")[:: len(moments) // _SAMPLE_ROWS + 1]
    for name in _value_columns(file, rows):
        sample = without_missing(rows.text(name).take(sampled))
        role = infer_role(name, sample, rows.chunks[0].dialect.list_separator)
        is_number = role in ("numeric", "both") or _are_grades(name, sample, role)
        if file.values is None and not _describes_events(name, sample, role, is_number):
            continue
        if is_number:
            yield Aggregate(f"{table}.mean_{name}", "mean", name)
            yield Aggregate(f"{table}.recent_{name}", "recent", name)
        yield Aggregate(f"{table}.latest_{name}", "latest" if is_number else "category", name)


def _value_columns(file: EventFile, rows: SideRows) -> list[str]:
    if file.values is None:
        return rows.columns
    try:
        positions = [locate(name, rows.columns, rows.chunks[0].path) for name in file.values]
    except UserError as error:
        raise UserError(f"{error} See values in dataset.events, which takes neither key nor time.") from None
    return [rows.columns[position] for position in dict.fromkeys(positions)]


def _are_grades(name: str, sample: pa.Array, role: str) -> bool:
    """Return whether categories have a mean, as ratings and truth values do, unlike the ids of shops."""
    if role != "categorical" or names_a_code(name):
        return False
    return not pc.match_substring_regex(sample, f"{cells.NUMBER}|^(true|false)$").false_count


def _describes_events(name: str, sample: pa.Array, role: str, is_number: bool) -> bool:
    """Return whether a column is worth aggregating. Another time, such as a delivery's, may lie ahead."""
    is_vector = are_in_brackets(sample) and vector_width(sample) > 1
    if role in ("timestamp", "row_id") or is_vector or are_nested(sample) or not len(sample):
        return False
    values_recur = len(sample.unique()) <= max(_FEW_VALUES, _ID_SHARE * len(sample))
    return is_number or values_recur or holds_text(name, sample)
