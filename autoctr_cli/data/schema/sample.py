"""Sample the first training rows of a log, from which roles and spellings are inferred."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.inference import are_calendar_times
from autoctr_cli.data.schema.keys import are_codes
from autoctr_cli.data.schema.list_forms import are_in_brackets
from autoctr_cli.data.schema.splits import TRAIN, Log
from autoctr_cli.data.schema.time_numbers import have_short_years

_ROWS = 100_000
_TIME_ROWS = 10_000  # enough to tell dates from a counter
_LIST_ITEMS = 2_000_000  # about the most to take of one column of a chunk, since a vector may have a thousand


@dataclass(frozen=True)
class Sample:
    """The keys of some columns in the first training rows, and the type that the file gave each column."""

    keys: dict[str, pa.Array]
    types: dict[str, pa.DataType]
    na_codes: tuple[str, ...]  # the columns in which NA is a code, such as Namibia's, and not a missing value
    request_columns: tuple[str, ...] = ()  # the columns that describe the request, and not the candidate

    @classmethod
    def of(cls, log: Log, columns: Sequence[str]) -> "Sample":
        """Read a sample of these columns. Validation and test rows are left out, so they decide nothing.

        A column that describes the request, and not the candidate, is sampled once for each request.
        """
        if not columns:
            return cls({}, {}, ())
        parts: dict[str, list[pa.Array]] = {name: [] for name in columns}
        request_parts: dict[str, list[np.ndarray]] = {name: [] for name in columns}
        types = {}
        dialect = log.dialect
        keeping_na = replace(dialect, na_codes=tuple(parts))  # until the sample shows what NA means
        rows_seen = 0
        for chunk, splits in log.whole_rows(columns, train_only=True):
            chunk = replace(chunk.where(splits == TRAIN), dialect=keeping_na)
            requests = log.requests(chunk)
            for name, column_parts in parts.items():
                types[name] = chunk.columns[name].type
                rows = _rows_to_take(chunk.columns[name], _ROWS - rows_seen)
                column_parts.append(cells.keys(chunk.part(0, rows), name))
                if requests is not None:
                    request_parts[name].append(requests[:rows])
            rows_seen += len(chunk)
            if rows_seen >= _ROWS:
                break
        keys = {name: pa.chunked_array(part, pa.string()).combine_chunks() for name, part in parts.items()}
        request_keys = _request_keys(keys, request_parts) if log.spec.request and rows_seen else {}
        keys |= request_keys
        with_na = [name for name, text in keys.items() if pc.equal(text, "NA").true_count]
        # In a column without empty cells, NA may be how this file writes a missing value.
        na_codes = tuple(
            name for name in with_na if pc.equal(keys[name], "").true_count and are_codes(keys[name])
        )
        keys |= {name: cells.tidied(keys[name], dialect, name) for name in with_na if name not in na_codes}
        return cls(keys, types, na_codes, tuple(request_keys))

    def prints_lists(self, column: str) -> bool:
        """Return whether a column holds lists as text in brackets, as opposed to typed lists."""
        return self.types.get(column) == pa.string() and are_in_brackets(self.keys[column])

    def spelling(self, dialect: Dialect, timed: Collection[str]) -> Dialect:
        """Return the dialect with what the sample shows of NA codes, and of the `timed` columns."""
        short = tuple(name for name in timed if have_short_years(self.keys[name]))
        dated = (name for name in timed if are_calendar_times(self.keys[name][:_TIME_ROWS]))
        forms = {}
        for name in dated:
            if form := times.form_of(self.keys[name], dialect):
                forms[name] = form
        return replace(dialect, na_codes=self.na_codes, short_years=short, time_forms=forms)


def _request_keys(
    keys: dict[str, pa.Array], request_parts: dict[str, list[np.ndarray]]
) -> dict[str, pa.Array]:
    """Return one key for each request, for the columns in which no request has two different keys.

    The copies would make the histogram of a count as rough as that of an id.
    """
    request_keys = {}
    for name, column in keys.items():
        groups = RequestGroups.of(np.concatenate(request_parts[name]))
        first_keys = column.take(groups.first_rows)
        if first_keys.take(groups.numbers).equals(column):
            request_keys[name] = first_keys
    return request_keys


def _rows_to_take(column: pa.Array, rows_wanted: int) -> int:
    """Return `rows_wanted`, or fewer for typed lists that would have more than about `_LIST_ITEMS` items."""
    if not lists.is_list(column):
        return rows_wanted
    return min(rows_wanted, len(column) * _LIST_ITEMS // (len(column.flatten()) + 1) + 1)
