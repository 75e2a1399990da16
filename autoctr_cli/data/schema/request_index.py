"""Index the requests of some files, so that each chunk of them can be told its rows' requests.

A request's rows may lie anywhere in the files. One pass over the ids and the times finds them all, and keeps
one entry for each request. `RequestIndex.mark` then gives each row of a chunk its request and that request's
time.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.delays import delays, with_delay
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, are_unreadable, as_moments, row_keys, row_times
from autoctr_cli.data.schema.requests import Spans

_REQUEST = "(request)"  # the hidden column that `RequestIndex.mark` adds to a chunk
_UNMERGED_SPANS = 1_000_000  # so many may wait in any case, since each merge sorts all the spans


@dataclass(frozen=True, eq=False)
class RequestIndex:
    """The requests of some files.

    >>> from autoctr_cli.config.dataset import Dialect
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
    """

    column: str
    time: str | None
    spans: Spans
    first_cells: pa.Array | None = None

    @classmethod
    def of(cls, read: Callable[[], Iterable[Chunk]], column: str, time: str | None) -> "RequestIndex":
        """Index the chunks that `read` yields. It is called again only if a request has several times."""
        parts = [Spans.of_rows(np.empty(0, np.uint64), np.empty(0, np.int64))]
        for chunk in read():
            parts.append(Spans.of_rows(*_hashes_and_moments(chunk, column, time)))
            unmerged = sum(len(part.sizes) for part in parts[1:])
            if unmerged > max(_UNMERGED_SPANS, len(parts[0].sizes)):
                parts = [Spans.join(parts).merged()]
        index = cls(column, time, Spans.join(parts).merged().with_timeless_rows_joined())
        if (index.spans.firsts == index.spans.lasts).all():
            return index
        return replace(index, first_cells=index._read_first_cells(read()))

    def mark(self, chunk: Chunk, labels: Sequence[str] = ()) -> Chunk:
        """Return a chunk of the indexed files with its `request_ids`, and with each request's first time.

        A row that was logged later than its request's first row gets the difference as a further delay of its
        `labels`. Mark a chunk before its side tables are joined, since a join may go by the time.
        """
        hashes, moments = _hashes_and_moments(chunk, self.column, self.time)
        row_spans = self.spans.find(hashes, moments)
        marked = replace(chunk, columns=chunk.columns | {_REQUEST: pa.array(self.ids[row_spans])})
        if self.first_cells is None:
            return marked
        # A row without a readable time keeps its cell, so that whatever needs a time can refuse it.
        lateness = np.where(moments == NO_MOMENT, 0, moments - self.spans.firsts[row_spans]) / SECOND
        if not lateness.any():
            return marked
        time = self.time or ""
        times = pc.if_else(lateness > 0, self.first_cells.take(row_spans), cells.keys(chunk, time))
        spellings = [name for name in chunk.columns if fold_name(name) == fold_name(time)]
        marked = replace(marked, columns=marked.columns | dict.fromkeys(spellings, times))
        for label in labels:
            marked = with_delay(marked, label, lateness + delays(chunk, [label])[:, 0])
        return marked

    def find(self, chunk: Chunk) -> np.ndarray:
        """Return the position in `spans` of the request of each row of a chunk, marked or not."""
        return self.spans.find(*_hashes_and_moments(chunk, self.column, self.time))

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
            hashes, moments = _hashes_and_moments(chunk, self.column, self.time)
            row_spans = self.spans.find(hashes, moments)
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

    >>> from autoctr_cli.config.dataset import Dialect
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


def _hashes_and_moments(chunk: Chunk, column: str, time: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the arguments of `find_requests` for a chunk. A cell that is not a time counts as empty."""
    hashes = row_keys(chunk, column) if column in chunk.columns else np.full(len(chunk), ALONE, np.uint64)
    if time is None or time not in chunk.columns:
        return hashes, np.full(len(chunk), NO_MOMENT)
    seconds = row_times(chunk, time)
    return hashes, as_moments(np.where(are_unreadable(seconds), np.nan, seconds))
