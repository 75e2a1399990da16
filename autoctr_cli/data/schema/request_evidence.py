"""Read as much of a log as it takes to recognise its columns of requests and positions."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import id_names
from autoctr_cli.data.schema.column_uses import column_uses
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, is_calendar
from autoctr_cli.data.schema.request_index import RequestIndex
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.data.schema.time_candidates import first_rows, rows_with_labels

_GLANCE_ROWS = 10_000  # enough to see that the rows of a column's values do not share their times
_SAMPLE_ROWS = 200_000  # even in a shuffled log, some requests have several rows among so many
_LONG_CELL_BYTES = 200  # on average; no id is as long
_HOUR = 3600 * SECOND


@dataclass(frozen=True)
class Evidence:
    """What the log's own files show. Nothing is read until it is needed.

    Example::

        evidence = Evidence(Log(spec, dataset_files(spec)))
        request_sizes = evidence.index_of_sample("page_id").spans.sizes
    """

    source: Log

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns that may be read, which are all but the labels and the dropped ones."""
        spec = self.source.spec
        needed = _folded([spec.time, spec.request])
        unread = _folded([*spec.label_names, *spec.left_out]) - needed
        return [name for name in self.source.names if fold_name(name) not in unread]

    @functools.cached_property
    def free_names(self) -> list[str]:
        """The columns for which the config has no use."""
        spec = self.source.spec
        used = _folded(spec.drop).union(*column_uses(spec).values())
        return [name for name in self.names if fold_name(name) not in used]

    @functools.cached_property
    def time(self) -> str | None:
        """The event time, unless it is no column of the log's own files."""
        return self.spelt(self.source.spec.time)

    @functools.cached_property
    def user(self) -> str | None:
        """The column of users that the config or its own name shows, if there is one."""
        return self.spelt(self.source.spec.user) or next(filter(id_names.names_a_person, self.names), None)

    @functools.cached_property
    def timed_source(self) -> Log:
        """The log, with what it takes to read its times."""
        return self.source.with_day_order([self.time]) if self.time else self.source

    @functools.cached_property
    def glance(self) -> Chunk:
        """A few first rows of the `names`, without the columns of long cells, such as texts and vectors."""
        source = self.timed_source
        no_rows = Chunk(source.files["path"][0], np.arange(0), {}, source.dialect)
        chunk = next(rows_with_labels(source, self.names), no_rows)
        short_columns = {
            name: column
            for name, column in chunk.columns.items()
            if name in self.names and column.nbytes <= _LONG_CELL_BYTES * len(chunk)
        }
        return replace(chunk, columns=short_columns).part(0, _GLANCE_ROWS)

    @functools.cached_property
    def glance_moments(self) -> np.ndarray:
        """The moment [rows] of each row of the `glance`, or NO_MOMENT."""
        if not (self.time and self.time in self.glance.columns):
            return np.full(len(self.glance), NO_MOMENT)
        return RequestIndex.of(lambda: [self.glance], self.time, self.time).moments(self.glance)

    @functools.cached_property
    def has_fine_time(self) -> bool:
        """Whether rows share their time only if they were logged together.

        Rows may share a day or an hour for many reasons, and the steps of a counter may be days.
        """
        if not self.time:
            return False
        known_moments = self.glance_moments[self.glance_moments != NO_MOMENT]
        return bool((known_moments % _HOUR).any()) and is_calendar(self.glance, self.time)

    @functools.cached_property
    def sample(self) -> Chunk:
        """The first rows of the columns that the `glance` has, as keys."""
        keys = self.first_keys(list(self.glance.columns))
        return replace(self.glance, rows=np.arange(max(map(len, keys.values()), default=0)), columns=keys)

    def first_keys(self, names: list[str]) -> dict[str, pa.Array]:
        """Return the keys of some columns in the rows of the `sample`."""
        return first_rows(self.timed_source, names, _SAMPLE_ROWS)

    def spelt(self, name: str | None) -> str | None:
        """Return the one of `names` that the config means by this name, or None."""
        return next((column for column in self.names if fold_name(column) in _folded([name])), None)

    def index_of_sample(self, column: str) -> RequestIndex:
        """Return the requests that a column would give in the `sample`."""
        return RequestIndex.of(lambda: [self.sample], column, self.time)

    def index_of_all_rows(self, column: str) -> RequestIndex:
        """Return the requests that a column would give in the whole log, which takes a pass over it."""
        columns = [column, *filter(None, [self.time])]
        return RequestIndex.of(lambda: rows_with_labels(self.timed_source, columns), column, self.time)


def _folded(names: Iterable[str | None]) -> set[str]:
    return {fold_name(name) for name in names if name}
