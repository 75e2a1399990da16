"""Rows that are dicts of Python values, as columns of cells."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import objects
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.misspelling import Misspellings, misspelt_key
from autoctr_cli.data.io.reader import Chunk, check_cells, locate

Row = Mapping[str, Any]
Columns = dict[str, list[Any]]  # each has a cell for each row, or one for them all

SOURCE = "The input"
_LAYOUTS, _LAYOUT_CHARACTERS = 256, 20_000
_LONG_CHARACTERS = 200
_PADDING = 60  # a key that is this much longer than every column's name cannot be one of them


class _Place(NamedTuple):
    """The keys under which the rows and the context of one request have a column."""

    column: str
    row_keys: list[Any]  # several, if the rows differ in case or spacing
    context_key: Any  # None if the context lacks the column
    misspelt: set[Any]  # the keys of either that are nearly the column's name


class DictReader:
    """Finds the `needed` columns, and the `welcome` ones that are there, whatever their case and spacing.

    Other keys are ignored, unless one stands in for a column whose name it nearly is.
    """

    def __init__(self, dialect: Dialect, needed: Sequence[str], welcome: Sequence[str]) -> None:
        self._needed = needed
        self._names = list(dict.fromkeys([*needed, *welcome]))
        self._optional = set(map(fold, dialect.optional))
        self._known = set(map(fold, [*self._names, dialect.label, *dialect.other_labels, *dialect.columns]))
        self._longest_key = max(map(len, self._names), default=0) + _PADDING
        self._leaves = defaultdict[str, list[str]](list)  # of each record, as `user.age` is of `user`
        for name in self._names:
            for parent in itertools.accumulate(name.split(".")[:-1], "{}.{}".format):
                self._leaves[fold(parent)].append(name)
        self._layouts: dict[tuple[Any, ...], list[_Place]] = {}

    def columns(self, rows: Sequence[Row], context: Row) -> Columns:
        """A row that lacks a key has the context's cell, or else an empty one."""
        if self._leaves:
            context, *rows = (self._flattened(row) for row in (context, *rows))
        keys = tuple(dict.fromkeys(itertools.chain.from_iterable(rows))), tuple(context)
        if (layout := self._layouts.get(keys)) is None:
            layout = self._layout(*keys)
            if len(str(keys)) < _LAYOUT_CHARACTERS:
                self._layouts = (self._layouts if len(self._layouts) < _LAYOUTS else {}) | {keys: layout}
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
                    row.get(_one_key(name, [*spellings.intersection(row)]), shared) for row in rows
                ]
            elif context_key is not None or name in self._needed:
                columns[name] = [shared]
        if context and read_keys < len(keys[0]):
            _refuse_unread(layout, rows)
        return columns

    def _flattened(self, row: Row) -> dict[Any, Any]:
        """Name nested keys as JSON lines do. The leaves of a record that is None are missing values."""
        return dict(self._flat_items(row, ""))

    def _flat_items(self, record: Row, prefix: str) -> Iterator[tuple[Any, Any]]:
        for key, cell in record.items():
            name = f"{prefix}{key}"
            leaves = self._leaves.get(fold(name)) if len(name) <= self._longest_key else None
            if leaves and isinstance(cell, Mapping) and cell:
                yield from self._flat_items(cell, f"{name}.")
            elif leaves and (cell is None or isinstance(cell, Mapping)):
                yield from dict.fromkeys([name, *leaves]).items()
            else:
                yield name, cell

    def _layout(self, row_keys: tuple[Any, ...], context_keys: tuple[Any, ...]) -> list[_Place]:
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
            own, shared = (
                [key for key in keys.get(fold(name), ()) if key == name or key not in self._names]
                for keys in (in_rows, in_context)
            )
            is_given = bool(own or shared or misspelt[name])
            if not is_given and name in self._needed and fold(name) not in self._optional:
                try:
                    locate(name, [str(key)[:60] for key in (*context_keys, *row_keys)], SOURCE)
                except UserError as error:
                    raise UserError(f"{error} A missing value is None, or null in JSON.") from None
            if is_given or name in self._needed:
                layout.append(_Place(name, own, _one_key(name, shared), misspelt[name]))
        return layout

    def _by_folded_name(self, keys: tuple[Any, ...]) -> dict[str, list[Any]]:
        grouped = defaultdict(list)
        for key in keys:
            if len(str(key)) <= self._longest_key:
                grouped[fold(str(key))].append(key)
        return grouped

    @functools.cached_property
    def _misspellings(self) -> Misspellings:
        optional = {name for name in self._names if name not in self._needed or fold(name) in self._optional}
        return Misspellings(self._names, optional)


def _one_key(name: str, spellings: list[Any]) -> Any:
    """Choose among the keys that one dict has for a column. Return None if it has none."""
    return spellings[locate(name, list(map(str, spellings)), SOURCE)] if spellings else None


def _refuse_misspelt(place: _Place, rows: Sequence[Row], context: Row) -> None:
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


def _refuse_unread(layout: list[_Place], candidates: Sequence[Row]) -> None:
    """Refuse a candidate of whose keys none is read, since it would be scored as the context alone."""
    read = {key for place in layout for key in place.row_keys}
    for number, candidate in enumerate(candidates):
        if read.isdisjoint(candidate) and candidate and read:
            raise UserError(
                f"{SOURCE}: row {number} has only keys that the model does not read ({_some(candidate)}), "
                f"where other rows have {_some(read)}. Rename them, or give None for a value that is missing."
            )


def _some(keys: Iterable[Any]) -> str:
    return ", ".join(sorted(repr(str(key)[:60]) for key in itertools.islice(keys, 5)))


def listed(rows: Iterable[Row], what: str) -> list[Row]:
    if type(rows) is not list and (isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable)):
        raise UserError(f"{what} must be a list of dicts, not a {type(rows).__name__}.")
    rows = list(rows)
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows)) - {dict}):
        number, row = next(each for each in enumerate(rows) if not isinstance(each[1], Mapping))
        cure = 'A pandas frame gives them with to_dict("records").'
        raise UserError(f"{what} must be dicts, and row {number} is a {type(row).__name__}. {cure}")
    return rows


def as_chunk(columns: Columns, count: int, dialect: Dialect) -> Chunk:
    """Rows are numbered by position, from 0."""
    arrays = {name: _array(cells * (count // len(cells)), name) for name, cells in columns.items()}
    check_cells(chunk := Chunk(SOURCE, np.arange(count), arrays, dialect))
    return chunk


def without_long_repeats(columns: Columns, count: int) -> Columns | None:
    """Keep each list or long text only in the first of the rows that share it. Return None if none is shared.

    A context's cell is in every candidate's row, so these columns have the same faults in far less space.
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
        problem = f"{text[:60]!r} is not valid Unicode."
        raise UserError(f"{SOURCE}, row {number}, column {name!r}: {problem}") from None
