"""Present a table of events as a side table of their aggregates, which is joined as of each row's time.

The side table has a row for every moment at which an aggregate of a key changes. For the orders of one user
at 10:00:00 and 10:30:00, its counts are:

    valid from   count   count_1h
    10:00:01     1       1
    10:30:01     2       2
    11:00:01     2       1
    11:30:01     2       0

So training, the runtime and a raw ONNX graph all look the aggregates up as they do a price. A model stores
only the events, and computes that table when it is loaded.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import event_times
from autoctr_cli.data.schema.aggregation import Aggregate, Aggregation
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, combine_hashes, row_keys
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.running import RECENT_TIMES, Steps, count_changes
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.data.schema.side_table import SideTable, key_columns
from autoctr_cli.formats.tables import CONTENT, HASH, KEY, MOMENT

EVENTS_ENDED = "events ended"  # the kind of a `stale_notice` among `Remarks`

_INDEX = (HASH, MOMENT, KEY, CONTENT)  # the columns of the stored events, which come before the user's
_TIMES_BY_KIND = {"mean": None, "recent": RECENT_TIMES, "latest": 1}  # how far back each mean reaches
_NUMBER_CURE = (
    "Write it without units or thousands separators, or list the other columns under values in "
    "dataset.events."
)


@dataclass(frozen=True, eq=False)
class EventTable(SideTable):
    """The aggregates that `link.aggregation` lists. Counts are int32, and other numbers float64.

    Example::

        orders = EventTable.from_events(link, read_events(rows, link, moments))
        counts = orders.cells("orders.count", orders.find(chunk))  # 0 where a row has no earlier event

    Attributes:
        events: What `read_events` gives, in which MOMENT is when an event becomes known.
    """

    events: pa.Table

    @classmethod
    def from_events(cls, link: Link, events: pa.Table) -> "EventTable":
        """Compute the aggregates of sorted events."""
        assert link.aggregation
        aggregates = link.aggregation.aggregates
        hashes = events[HASH].to_numpy()
        moments = events[MOMENT].to_numpy()
        if link.aggregation.sources:
            steps = Steps(hashes, moments)
            positions = steps.first_events
            starts = moments[positions]
            columns = [_running_value(steps, events, aggregate) for aggregate in aggregates]
        else:
            windows = [aggregate.window for aggregate in aggregates]
            positions, starts, columns = count_changes(hashes, moments, windows)
        index = {HASH: hashes[positions], MOMENT: starts, KEY: events[KEY].take(positions)}
        named = {aggregate.name: column for aggregate, column in zip(aggregates, columns, strict=True)}
        kept_events = events.select([*_INDEX, *link.aggregation.sources])
        return cls(link, pa.table(index | named).combine_chunks(), kept_events)

    @property
    def aggregation(self) -> Aggregation:
        """What is computed from the events."""
        assert self.link.aggregation
        return self.link.aggregation

    @property
    def stored(self) -> pa.Table:
        return self.events

    def cells(self, name: str, positions: pa.Array) -> pa.Array:
        found = super().cells(name, positions)
        return found if self.aggregation.sources else found.fill_null(0)

    def renamed(self, names: Sequence[str]) -> "EventTable":
        pairs = zip(self.aggregation.aggregates, names, strict=True)
        aggregates = [replace(aggregate, name=name) for aggregate, name in pairs]
        return self._with_aggregates(aggregates, super().renamed(names).table)

    def only(self, columns: Collection[str]) -> "EventTable":
        aggregates = [aggregate for aggregate in self.aggregation.aggregates if aggregate.name in columns]
        if len(aggregates) == len(self.columns):
            return self
        return self._with_aggregates(aggregates, super().only(columns).table)

    def is_continued_by(self, rows: SideRows) -> bool:
        """Return whether `rows` are events with this table's key, and with all its file's columns."""
        has_columns = {*map(fold_name, self.aggregation.columns)} <= {*map(fold_name, rows.columns)}
        return rows.are_events and self._has_key_of(rows) and has_columns

    def updated(self, rows: SideRows) -> "EventTable":
        """Return the table with the events in `rows`, which may repeat stored ones or correct them."""
        newer = read_events(rows, self.link, event_times.written_moments(rows, self.link))
        kept = self.events.filter(~_are_given_again(self.events, newer))
        return self.from_events(self.link, _sorted(pa.concat_tables([kept, newer])))

    def stale_notice(self, moments: np.ndarray) -> str | None:
        """Return a warning if some rows' times lie further past the last event than a pause would explain."""
        link = self.link
        last_event, longest_pause = self._last_event_and_longest_pause
        if not ((moments > last_event + longest_pause) & (moments != NO_MOMENT)).any():
            return None
        seconds = (last_event - self.aggregation.lag - self.aggregation.resolution) // SECOND
        when = str(np.datetime64(seconds, "s")).replace("T", " ") if link.calendar else seconds
        return (
            f"The events of {link.name} end at {when}, so later rows are read as if none had happened "
            "since. Give newer ones in dataset.events, to a fit or to `autoctr update`."
        )

    @functools.cached_property
    def _last_event_and_longest_pause(self) -> tuple[int, int]:
        """The pause is taken of the later half of the events, since the first few may lie far apart."""
        moments = np.sort(self.events[MOMENT].to_numpy())
        pauses = np.diff(moments[len(moments) // 2 :])
        return int(moments[-1]), int(pauses.max(initial=self.aggregation.resolution))

    def _with_aggregates(self, aggregates: Sequence[Aggregate], table: pa.Table) -> "EventTable":
        aggregation = replace(self.aggregation, aggregates=tuple(aggregates))
        events = self.events.select([*_INDEX, *aggregation.sources])
        return EventTable(replace(self.link, aggregation=aggregation), table, events)


def open_side_table(link: Link, stored: pa.Table) -> SideTable:
    """Return the side table or the table of events of which this is the `SideTable.stored`."""
    return EventTable.from_events(link, stored) if link.aggregation else SideTable(link, stored)


def read_events(rows: SideRows, link: Link, moments: np.ndarray) -> pa.Table:
    """Return the index columns and the aggregated columns of the events, sorted by key and then by time.

    `moments` are the events' `event_times.written_moments`.
    """
    assert link.aggregation
    spelt = {fold_name(name): name for name in rows.columns}
    identifying = [spelt[name] for name in sorted(map(fold_name, link.aggregation.columns))]
    parts = []
    for chunk in rows.chunks:
        columns = key_columns(chunk, rows, link)
        # The hash of an empty cell would make the combined one NO_KEY too.
        hashed_cells = (row_keys(chunk, name) | np.uint64(1) for name in identifying)
        columns[CONTENT] = combine_hashes(len(chunk), hashed_cells)
        for source, is_number in link.aggregation.sources.items():
            columns[source] = _values(chunk, spelt[fold_name(source)], is_number)
        parts.append(pa.table(columns))
    known_from = pa.array(event_times.known_from(rows, moments, link))
    return _sorted(pa.concat_tables(parts).add_column(_INDEX.index(MOMENT), MOMENT, known_from))


def _values(chunk: Chunk, column: str, is_number: bool) -> pa.Array:
    if not is_number:
        return cells.keys(chunk, column)
    # NA may be a category's code, but among numbers it is a missing value.
    plain = replace(chunk, dialect=replace(chunk.dialect, na_codes=()))
    numbers, codes = cells.by_value(plain, column, lambda part, name: cells.numbers(part, name, _NUMBER_CURE))
    return pa.array(numbers[codes])


def _sorted(events: pa.Table) -> pa.Table:
    """Sort by key and time, and then by content, so that no sum depends on the order of a file."""
    order = np.lexsort([events[name].to_numpy() for name in (CONTENT, MOMENT, HASH)])
    return events.take(order).combine_chunks()


def _running_value(steps: Steps, events: pa.Table, aggregate: Aggregate) -> pa.Array:
    column = events[aggregate.source]
    if aggregate.is_number:
        return steps.mean(column.to_numpy(), _TIMES_BY_KIND[aggregate.kind])
    return steps.latest_cell(column.combine_chunks())


def _are_given_again(stored: pa.Table, newer: pa.Table) -> np.ndarray:
    """Return a mask of the `stored` events that the `newer` ones replace.

    A file that has a key's events of some time has all of them, perhaps with corrected cells. But it may
    begin or end amid the events of one time, such as a date. There it replaces only those that it repeats.
    """
    moments = stored[MOMENT].to_numpy()
    newer_moments = newer[MOMENT].to_numpy()
    is_at_an_edge = (moments == newer_moments.min()) | (moments == newer_moments.max())
    is_repeated = np.isin(_identities(stored), _identities(newer))
    has_newer = np.isin(_hashed(stored, HASH, MOMENT), _hashed(newer, HASH, MOMENT))
    return np.where(is_at_an_edge, is_repeated, has_newer)


def _identities(events: pa.Table) -> np.ndarray:
    """Return a hash [events] that tells all the sorted events apart, by numbering the equal ones."""
    hashes = _hashed(events, HASH, MOMENT, CONTENT)
    positions = np.arange(len(hashes))
    is_first = np.append(True, hashes[1:] != hashes[:-1])
    copy_numbers = positions - np.maximum.accumulate(np.where(is_first, positions, 0)) + 1
    return combine_hashes(len(hashes), [hashes, copy_numbers.astype(np.uint64)])


def _hashed(events: pa.Table, *columns: str) -> np.ndarray:
    return combine_hashes(len(events), (events[name].to_numpy().view(np.uint64) for name in columns))
