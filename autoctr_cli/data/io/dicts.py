"""Turn rows that are Python dicts, such as those of a request to a server, into columns of cells.

A request may have a context: one dict of the values that all its rows share, such as the user's. A row's own
value wins over the context's.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import objects
from autoctr_cli.data.io.candidates import ListReader
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, fold_name
from autoctr_cli.data.io.misspelling import Misspellings, misspelt_key
from autoctr_cli.data.io.reader import Chunk, check_cells, locate

Row = Mapping[str, Any]
Columns = dict[str, list[Any]]  # each list has a cell for each row, or a single cell that all rows share

SOURCE = "The input"  # what an error message says in place of a file's name
# Callers choose the keys, so these two bound the memory that the cache of layouts can take.
_MAX_CACHED_LAYOUTS = 256
_MAX_CACHED_KEY_CHARACTERS = 20_000
_LONG_CHARACTERS = 200  # text beyond this length is not worth copying into every row just to check it
_SHOWN_KEYS = 5  # in an error message
_PADDING = 60  # a key that is this much longer than every column's name cannot be one of them


class _ColumnKeys(NamedTuple):
    """The keys under which the rows and the context of one request have a column."""

    column: str
    row_keys: list[Any]  # more than one if the rows differ in case or spacing
    context_key: Any  # None if the context lacks the column
    misspelt: set[Any]  # the keys, in the rows or the context, that look like typos of the column's name


class DictReader:
    """Picks a model's columns out of dicts, whatever the case and spacing of their keys.

    The `needed` columns must occur in some row or in the context, unless the dialect calls them optional. The
    `welcome` columns are read if they are there. Other keys are ignored, but a key that looks like a typo of
    a column is refused in a row that lacks the column.

    >>> reader = DictReader(Dialect("click"), needed=["user", "item"], welcome=["price"])
    >>> reader.columns([{"Item": "a"}, {"Item": "b", "note": 1}], context={"user": 7})
    {'user': [7], 'item': ['a', 'b']}
    """

    def __init__(self, dialect: Dialect, needed: Sequence[str], welcome: Sequence[str]) -> None:
        self._needed = needed
        self._names = list(dict.fromkeys([*needed, *welcome]))
        self._optional = set(map(fold_name, dialect.optional))
        self._known = set(
            map(fold_name, [*self._names, dialect.label, *dialect.other_labels, *dialect.columns])
        )
        self._longest_key = max(map(len, self._names), default=0) + _PADDING
        # The columns within each nested record: the column `user.age` is a leaf of `user`.
        self._leaves = defaultdict[str, list[str]](list)
        for name in self._names:
            for parent in itertools.accumulate(name.split(".")[:-1], "{}.{}".format):
                self._leaves[fold_name(parent)].append(name)
        # A layout says under which keys each column is found. It is cached by the keys of the request.
        self._layouts: dict[tuple[Any, ...], list[_ColumnKeys]] = {}

    def columns(self, rows: Sequence[Row], context: Row) -> Columns:
        """Return the cells of each column. A row that lacks a key gets the context's cell, or else None.

        A column that no row has is returned as a single cell, which stands for all the rows.
        """
        if self._leaves:
            context, *rows = (self._flattened(row) for row in (context, *rows))
        all_row_keys = tuple(dict.fromkeys(itertools.chain.from_iterable(rows)))
        keys = (all_row_keys, tuple(context))
        layout = self._layouts.get(keys)
        if layout is None:
            layout = self._layout(*keys)
            if len(str(keys)) < _MAX_CACHED_KEY_CHARACTERS:
                kept = self._layouts if len(self._layouts) < _MAX_CACHED_LAYOUTS else {}
                self._layouts = kept | {keys: layout}  # a new dict, since other threads may read the old
        columns = {}
        read_keys = 0
        for place in layout:
            name, row_keys, context_key, misspelt = place
            if misspelt:
                _refuse_misspelt(place, rows, context)
            read_keys += len(row_keys)
            shared = None if context_key is None else context[context_key]
            if len(row_keys) == 1:
                key = row_keys[0]
                columns[name] = [row.get(key, shared) for row in rows]
            elif row_keys:
                spellings = set(row_keys)
                columns[name] = [
                    row.get(_choose_key(name, [*spellings.intersection(row)]), shared) for row in rows
                ]
            elif context_key is not None or name in self._needed:
                columns[name] = [shared]
        if context and read_keys < len(all_row_keys):
            _refuse_unread(layout, rows)
        return columns

    def _flattened(self, row: Row) -> dict[Any, Any]:
        """Flatten nested dicts into keys such as `user.age`. A record that is None has missing leaves."""
        return dict(self._flat_items(row, ""))

    def _flat_items(self, record: Row, prefix: str) -> Iterator[tuple[Any, Any]]:
        for key, cell in record.items():
            name = f"{prefix}{key}"
            leaves = self._leaves.get(fold_name(name)) if len(name) <= self._longest_key else None
            if leaves and isinstance(cell, Mapping) and cell:
                yield from self._flat_items(cell, f"{name}.")
            elif leaves and (cell is None or isinstance(cell, Mapping)):
                yield from dict.fromkeys([name, *leaves]).items()
            else:
                yield name, cell

    def _layout(self, row_keys: tuple[Any, ...], context_keys: tuple[Any, ...]) -> list[_ColumnKeys]:
        """Match a request's keys to the columns, and refuse the request if it lacks a needed column."""
        in_rows = self._by_folded_name(row_keys)
        in_context = self._by_folded_name(context_keys)
        misspelt = defaultdict[str, set[Any]](set)
        for folded, keys in (*in_rows.items(), *in_context.items()):
            if folded not in self._known:
                for name in self._misspellings.columns_like(folded):
                    misspelt[name].update(keys)
        layout = []
        for name in self._names:
            # A key that is exactly another column's name is not this column's, whatever its case.
            row_spellings, context_spellings = (
                [key for key in keys.get(fold_name(name), ()) if key == name or key not in self._names]
                for keys in (in_rows, in_context)
            )
            is_given = bool(row_spellings or context_spellings or misspelt[name])
            if not is_given and name in self._needed and fold_name(name) not in self._optional:
                given_keys = [str(key)[:SHOWN_CHARACTERS] for key in (*context_keys, *row_keys)]
                try:
                    locate(name, given_keys, SOURCE)  # it raises an error that suggests the nearest key
                except UserError as error:
                    raise UserError(f"{error} A missing value is None, or null in JSON.") from None
            if is_given or name in self._needed:
                context_key = _choose_key(name, context_spellings)
                layout.append(_ColumnKeys(name, row_spellings, context_key, misspelt[name]))
        return layout

    def _by_folded_name(self, keys: tuple[Any, ...]) -> dict[str, list[Any]]:
        """Group the keys that differ only in case or spacing, and skip those too long to be a column."""
        grouped = defaultdict(list)
        for key in keys:
            if len(str(key)) <= self._longest_key:
                grouped[fold_name(str(key))].append(key)
        return grouped

    @functools.cached_property
    def _misspellings(self) -> Misspellings:
        optional = {
            name for name in self._names if name not in self._needed or fold_name(name) in self._optional
        }
        return Misspellings(self._names, optional)


def _choose_key(name: str, spellings: list[Any]) -> Any:
    """Choose among the keys that one dict has for a column. Return None if it has none."""
    return spellings[locate(name, list(map(str, spellings)), SOURCE)] if spellings else None


def _refuse_misspelt(place: _ColumnKeys, rows: Sequence[Row], context: Row) -> None:
    """Refuse a key that nearly names the column, in a dict that lacks the column itself."""
    spellings = set(place.row_keys)
    in_context = [key for key in context if key in place.misspelt] if place.context_key is None else []
    for number, row in enumerate(rows):
        if not spellings.isdisjoint(row):
            continue
        in_row = [key for key in row if key in place.misspelt]
        if in_row or in_context:
            holder = f"row {number}" if in_row else "the context"
            key = str((in_row or in_context)[0])
            raise UserError(f"{SOURCE}: {holder} {misspelt_key(place.column, key)}")


def _refuse_unread(layout: list[_ColumnKeys], candidates: Sequence[Row]) -> None:
    """Refuse a row that has only keys that are not read, since it would be scored as the context alone."""
    read = {key for place in layout for key in place.row_keys}
    for number, candidate in enumerate(candidates):
        if read.isdisjoint(candidate) and candidate and read:
            raise UserError(
                f"{SOURCE}: row {number} has only keys that the model does not read "
                f"({_example_keys(candidate)}), where other rows have {_example_keys(read)}. "
                "Rename them, or give None for a value that is missing."
            )


def _example_keys(keys: Iterable[Any]) -> str:
    return ", ".join(sorted(repr(str(key)[:SHOWN_CHARACTERS]) for key in itertools.islice(keys, _SHOWN_KEYS)))


def checked_rows(rows: Iterable[Row], what: str) -> list[Row]:
    """Return the rows as a list, and refuse anything but dicts. Errors call the argument `what`."""
    if type(rows) is not list and (isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable)):
        raise UserError(f"{what} must be a list of dicts, not a {type(rows).__name__}.")
    rows = list(rows)
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows)) - {dict}):
        number, row = next((number, row) for number, row in enumerate(rows) if not isinstance(row, Mapping))
        cure = 'A pandas frame gives them with to_dict("records").'
        raise UserError(f"{what} must be dicts, and row {number} is a {type(row).__name__}. {cure}")
    return rows


def plain_dicts(rows: list[Row], dialect: Dialect) -> list[Row]:
    """Return rows that list candidates as one dict for each candidate, and any other rows as they are."""
    if not dialect.candidates:
        return rows
    names = [name for name in dict.fromkeys(itertools.chain.from_iterable(rows)) if isinstance(name, str)]
    list_reader = ListReader.of(dialect, names, needs_labels=False)
    if not list_reader:
        return rows
    keys = {name: names[locate(name, names, SOURCE)] for name in list_reader.sources(list_reader.new_columns)}
    columns = {name: [row.get(key) for row in rows] for name, key in keys.items()}
    positions, new_cells = list_reader.expand_all(
        as_chunk(columns, len(rows), dialect), list_reader.new_columns
    )
    shared = [{name: row[name] for name in list_reader.request_columns if name in row} for row in rows]
    return [
        shared[position] | cells for position, cells in zip(positions, new_cells.to_pylist(), strict=True)
    ]


def as_chunk(columns: Columns, count: int, dialect: Dialect) -> Chunk:
    """Build a chunk of `count` rows, numbered from 0. A column of one cell is repeated in every row."""
    arrays = {name: _array(cells * (count // len(cells)), name) for name, cells in columns.items()}
    chunk = Chunk(SOURCE, np.arange(count), arrays, dialect)
    check_cells(chunk)
    return chunk


def without_long_repeats(columns: Columns, count: int) -> Columns | None:
    """Keep each list or long text only in the first of the rows that share it. Return None if none is shared.

    A context's cell is repeated in all `count` rows. The result has the same invalid cells in far less space,
    so it serves to find and report an error cheaply. It must not be scored.
    """
    thinned = {}
    is_thinner = False
    for name, cells in columns.items():
        seen: set[int] = set()
        thinned[name] = cells * (count // len(cells))
        for number, cell in enumerate(thinned[name]):
            if id(cell) in seen:
                thinned[name][number] = None
                is_thinner = True
            elif isinstance(cell, objects.LISTS) or (isinstance(cell, str) and len(cell) > _LONG_CHARACTERS):
                seen.add(id(cell))
    return thinned if is_thinner else None


def _array(cells: list[Any], name: str) -> pa.Array:
    """Convert the cells of the column `name` to Arrow, and refuse dicts, deep nesting and invalid Unicode."""
    if any(issubclass(kind, Mapping) for kind in set(map(type, cells))):
        number = next(number for number, cell in enumerate(cells) if isinstance(cell, Mapping))
        raise UserError(f"{SOURCE}, row {number}, column {name!r}: a dict is neither text nor a number.")
    try:
        return objects.as_array(cells)
    except RecursionError:
        raise UserError(f"{SOURCE}, column {name!r}: a list is nested too deeply. Give a flat one.") from None
    except UnicodeError as error:
        text = getattr(error, "object", "")
        number = list(map(objects.as_text, cells)).index(text)
        problem = f"{text[:SHOWN_CHARACTERS]!r} is not valid Unicode."
        raise UserError(f"{SOURCE}, row {number}, column {name!r}: {problem}") from None
