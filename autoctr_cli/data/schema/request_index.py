"""Index the requests of some files, so that each chunk of them can be told its rows' requests.

A request's rows may lie anywhere in the files. One pass over the ids and the times finds them all, and keeps
one entry for each request. `RequestIndex.mark` then gives each row of a chunk its request and that request's
time.
"""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from autoctr_cli.core.files import replacing
from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.delays import delays, with_delay
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, are_unreadable, as_moments, is_calendar, row_keys
from autoctr_cli.data.schema.requests import Spans
from autoctr_cli.data.schema.time_numbers import have_short_years

_REQUEST = "(request)"  # the hidden column that `RequestIndex.mark` adds to a chunk
_UNMERGED_SPANS = 1_000_000  # so many may wait in any case, since each merge sorts all the spans
_CLOCK_ROWS = 1000  # enough to tell dates from a counter


@dataclass(frozen=True)
class _Clock:
    """How an index reads times. It keeps this, since a log's dialect is still being learnt as it is built.

    The length of a pause matters here, so 20240331140500 has to be read as a date, and not as a number.
    """

    calendar: bool = False  # as `keys.is_calendar` says
    short_years: bool = False  # as in `Dialect.short_years`

    @classmethod
    def of(cls, chunk: Chunk, time: str) -> "_Clock":
        """Return the clock that the first times of a chunk show."""
        first_rows = chunk.part(0, _CLOCK_ROWS)
        return cls(is_calendar(first_rows, time), have_short_years(cells.keys(first_rows, time)))

    def moments(self, chunk: Chunk, time: str) -> np.ndarray:
        """Return each row's moment [rows], or NO_MOMENT for a cell that is empty or is not a time."""
        dialect = replace(chunk.dialect, short_years=(time,) if self.short_years else ())
        read = functools.partial(times.seconds, plain_numbers=not self.calendar)
        seconds, codes = cells.by_value(replace(chunk, dialect=dialect), time, read)
        return as_moments(np.where(are_unreadable(seconds), np.nan, seconds))[codes]


@dataclass(frozen=True, eq=False)
class RequestIndex:
    """The requests of some files.

    >>> from autoctr_cli.config.dialect import Dialect
    >>> columns = {"page": pa.array(["a", "b", "a"]), "time": pa.array(["12", "11", "10"])}
    >>> chunk = Chunk("log.csv", np.arange(3), columns, Dialect("click"))
    >>> index = RequestIndex.of(lambda: [chunk.part(0, 2), chunk.part(2, 1)], "page", "time")
    >>> marked = index.mark(chunk.part(0, 2), labels=["click"])
    >>> marked.columns["time"].to_pylist(), delays(marked, ["click"]).tolist()
    (['10', '11'], [[2.0], [0.0]])

    Attributes:
        column: The column of the requests' ids. In a chunk that lacks it, every row is ALONE.
        time: The column of the rows' times, if there is one. A chunk may lack it too.
        spans: One for each request, including each row that is ALONE.
        first_cells: The time of each span's first row, as text. It is null for a request that has only one
            time, and None if they all have.
        clock: How the times are read. It is None if no chunk had any.
    """

    column: str
    time: str | None
    spans: Spans
    first_cells: pa.Array | None = None
    clock: _Clock | None = None

    @classmethod
    def of(cls, read: Callable[[], Iterable[Chunk]], column: str, time: str | None) -> "RequestIndex":
        """Index the chunks that `read` yields. It is called again only if a request has several times."""
        parts = [Spans.of_rows(np.empty(0, np.uint64), np.empty(0, np.int64))]
        index = cls(column, time, parts[0])
        for chunk in read():
            if time and time in chunk.columns and not index.clock:
                index = replace(index, clock=_Clock.of(chunk, time))
            parts.append(Spans.of_rows(index.hashes(chunk), index.moments(chunk)))
            unmerged = sum(len(part.sizes) for part in parts[1:])
            if unmerged > max(_UNMERGED_SPANS, len(parts[0].sizes)):
                parts = [Spans.join(parts).merged()]
        index = replace(index, spans=Spans.join(parts).merged().with_timeless_rows_joined())
        if (index.spans.firsts == index.spans.lasts).all():
            return index
        return replace(index, first_cells=index._read_first_cells(read()))

    @classmethod
    def load(cls, path: Path) -> "RequestIndex":
        """Read the index that `save` wrote."""
        table = feather.read_table(path)
        facts = json.loads(table.schema.metadata[b"facts"])
        spans = Spans(*(table[name].to_numpy() for name in Spans._fields))
        first_cells = table["first_cells"].combine_chunks() if "first_cells" in table.column_names else None
        clock = _Clock(**facts["clock"]) if facts["clock"] else None
        return cls(facts["column"], facts["time"], spans, first_cells, clock)

    def save(self, path: Path) -> None:
        """Write the index as an Arrow file, atomically."""
        columns = self.spans._asdict()
        if self.first_cells is not None:
            columns["first_cells"] = self.first_cells
        facts = {"column": self.column, "time": self.time, "clock": self.clock and asdict(self.clock)}
        with replacing(path) as file:
            feather.write_feather(pa.table(columns, metadata={"facts": json.dumps(facts)}), file)

    def mark(self, chunk: Chunk, labels: Sequence[str] = ()) -> Chunk:
        """Return a chunk of the indexed files with its `request_ids`, and with each request's first time.

        A row that was logged later than its request's first row gets the difference as a further delay of its
        `labels`. Mark a chunk before its side tables are joined, since a join may go by the time.
        """
        moments = self.moments(chunk)
        row_spans = self.spans.find(self.hashes(chunk), moments)
        marked = replace(chunk, columns=chunk.columns | {_REQUEST: pa.array(self.ids[row_spans])})
        if self.first_cells is None:
            return marked
        # A row without a readable time keeps its cell, so that whatever needs a time can refuse it.
        lateness = np.where(moments == NO_MOMENT, 0, moments - self.spans.firsts[row_spans]) / SECOND
        if not lateness.any():
            return marked
        time = self.time or ""
        time_cells = pc.if_else(lateness > 0, self.first_cells.take(row_spans), cells.keys(chunk, time))
        spellings = [name for name in chunk.columns if fold_name(name) == fold_name(time)]
        marked = replace(marked, columns=marked.columns | dict.fromkeys(spellings, time_cells))
        for label in labels:
            marked = with_delay(marked, label, lateness + delays(chunk, [label])[:, 0])
        return marked

    def find(self, chunk: Chunk) -> np.ndarray:
        """Return the position in `spans` of the request of each row of a chunk, marked or not."""
        return self.spans.find(self.hashes(chunk), self.moments(chunk))

    def hashes(self, chunk: Chunk) -> np.ndarray:
        """Return the hash [rows] of each row's id, which is ALONE for an empty one."""
        if self.column not in chunk.columns:
            return np.full(len(chunk), ALONE, np.uint64)
        return row_keys(chunk, self.column)

    def moments(self, chunk: Chunk) -> np.ndarray:
        """Return each row's moment [rows] on the scale of `spans`, or NO_MOMENT if it has no time."""
        if not (self.clock and self.time and self.time in chunk.columns):
            return np.full(len(chunk), NO_MOMENT)
        return self.clock.moments(chunk, self.time)

    @functools.cached_property
    def ids(self) -> np.ndarray:
        """The value of `Encoded.requests` for each of the `spans`."""
        return self.spans.ids

    def _read_first_cells(self, chunks: Iterable[Chunk]) -> pa.Array:
        """Return `first_cells`. A copied cell keeps its spelling and its zone, which a moment would lose."""
        is_wanted = self.spans.firsts < self.spans.lasts
        text_positions = np.full(len(is_wanted), -1)
        texts = []
        text_count = 0
        for chunk in chunks:
            moments = self.moments(chunk)
            row_spans = self.spans.find(self.hashes(chunk), moments)
            is_first = is_wanted[row_spans] & (moments == self.spans.firsts[row_spans])
            if is_first.any():
                spans, first_rows = np.unique(row_spans[is_first], return_index=True)
                texts.append(cells.keys(chunk.where(is_first), self.time or "").take(first_rows))
                text_positions[spans] = text_count + np.arange(len(spans))
                text_count += len(spans)
                is_wanted[spans] = False
        return pa.concat_arrays(texts).take(pa.array(text_positions, mask=text_positions < 0))


def mark_requests(chunk: Chunk, column: str, time: str | None, labels: Sequence[str] = ()) -> Chunk:
    """Do what `RequestIndex.mark` does for rows in memory, which hold all there is of their requests."""
    if not len(chunk):
        return replace(chunk, columns=chunk.columns | {_REQUEST: pa.array([], pa.uint64())})
    return RequestIndex.of(lambda: [chunk], column, time).mark(chunk, labels)


def request_ids(chunk: Chunk) -> np.ndarray | None:
    """Return `Encoded.requests` for a marked chunk, or for any rows taken from one, and otherwise None."""
    if _REQUEST not in chunk.columns:
        return None
    return chunk.columns[_REQUEST].to_numpy(zero_copy_only=False, writable=True)


class OpenRequests:
    """Follows the chunks of indexed files as they are read, and says which rows' requests have become whole.

    A reader keeps each chunk until `finished` has passed its number. If the rows of a request are neighbours,
    that is one chunk at a time. In a shuffled file, it is nearly all of them.

    >>> from autoctr_cli.config.dialect import Dialect
    >>> chunk = Chunk("log.csv", np.arange(4), {"page": pa.array(["a", "b", "b", "c"])}, Dialect("click"))
    >>> requests = OpenRequests(RequestIndex.of(lambda: [chunk], "page", time=None))
    >>> requests.add(chunk.part(0, 2)), requests.finished
    ({0: array([0])}, 0)
    >>> requests.add(chunk.part(2, 2)), requests.finished
    ({0: array([1]), 1: array([0, 1])}, 2)
    """

    def __init__(self, index: RequestIndex) -> None:
        self._index = index
        self._unread_rows = np.where(index.spans.hashes == ALONE, 0, index.spans.sizes)  # by span
        self._chunk_count = 0
        # By the number of a chunk, the positions and the spans of its rows whose request is not yet whole.
        self._waiting: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def finished(self) -> int:
        """How many of the first chunks have had all their rows returned by `add`."""
        return min(self._waiting, default=self._chunk_count)

    def add(self, chunk: Chunk) -> dict[int, np.ndarray]:
        """Take the next chunk, before any of its rows are dropped or cut into parts.

        Return the rows of the requests that are now whole, as positions by the number of their chunk. Chunks
        count from 0, and every row is returned once.
        """
        row_spans = self._index.find(chunk)
        np.subtract.at(self._unread_rows, row_spans, 1)
        self._waiting[self._chunk_count] = (np.arange(len(chunk)), row_spans)
        self._chunk_count += 1
        whole_rows = {}
        for number, (positions, spans) in list(self._waiting.items()):
            is_open = self._unread_rows[spans] > 0
            if not is_open.all():
                whole_rows[number] = positions[~is_open]
                self._waiting[number] = (positions[is_open], spans[is_open])
            if not is_open.any():
                del self._waiting[number]
        return whole_rows
