"""Rows that are dicts of Python values, as columns of cells."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.checked import flat_items
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, check_cells, locate

Row = Mapping[str, Any]
Columns = dict[str, list[Any]]  # each has a cell for each row, or one for them all

SOURCE = "The input"
LISTS = (list, tuple, set, np.ndarray)
_LAYOUTS, _LAYOUT_CHARACTERS = 256, 20_000


class DictReader:
    """Finds the `needed` columns, and the `welcome` ones that are there, whatever their case and spacing."""

    def __init__(self, dialect: Dialect, needed: Sequence[str], welcome: Sequence[str]) -> None:
        self._needed, self._welcome = needed, [name for name in welcome if name not in needed]
        self._optional = set(map(fold, dialect.optional))
        self._nested = any("." in name for name in (*needed, *welcome))
        self._layouts: dict[tuple[Any, ...], list[tuple[str, Any, Any]]] = {}

    def columns(self, rows: Sequence[Row], context: Row) -> Columns:
        """A row that lacks a key has the context's cell, or else an empty one."""
        if self._nested:  # as in JSON lines, a nested key is named as in `user.age`
            context, *rows = (dict(flat_items(row)) for row in (context, *rows))
        names = tuple(dict.fromkeys(itertools.chain.from_iterable(rows))), tuple(context)
        if (layout := self._layouts.get(names)) is None:
            layout = self._layout(*names)
            if len(str(names)) < _LAYOUT_CHARACTERS:
                self._layouts = (self._layouts if len(self._layouts) < _LAYOUTS else {}) | {names: layout}
        found = {}
        for name, own, shared in layout:
            cell = None if shared is None else context[shared]
            found[name] = [cell] if own is None else [row.get(own, cell) for row in rows]
        return found

    def _layout(self, own: tuple[Any, ...], shared: tuple[Any, ...]) -> list[tuple[str, Any, Any]]:
        """Each column with its key in the rows and in the context, or None."""
        found = [(name, _key(name, own), _key(name, shared)) for name in (*self._needed, *self._welcome)]
        absent = [name for name, *keys in found if keys == [None, None]]
        for name in (name for name in absent if name in self._needed and fold(name) not in self._optional):
            try:
                locate(name, [str(key)[:60] for key in (*shared, *own)], SOURCE)
            except UserError as error:
                raise UserError(f"{error} A missing value is None, or null in JSON.") from None
        return [each for each in found if each[0] in self._needed or each[0] not in absent]


def _key(name: str, keys: tuple[Any, ...]) -> Any:
    alike = [key for key in keys if len(str(key)) <= len(name) + 60 and fold(str(key)) == fold(name)]
    return alike[locate(name, list(map(str, alike)), SOURCE)] if alike else None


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


def _array(cells: list[Any], name: str) -> pa.Array:
    """Cells of one type keep it, and others become text."""
    kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(kind, Mapping) for kind in kinds):
        number = next(number for number, cell in enumerate(cells) if isinstance(cell, Mapping))
        raise UserError(f"{SOURCE}, row {number}, column {name!r}: a dict is neither text nor a number.")
    if len(kinds) == 1:
        try:
            return pa.array(cells, from_pandas=True)
        except (pa.ArrowException, ArithmeticError, TypeError, ValueError):
            pass  # such as integers beyond 64 bits
    texts = [_text(cell) for cell in cells]
    for number, text in enumerate(texts):
        if text and not text.isascii() and any("\ud800" <= each <= "\udfff" for each in text):
            raise UserError(f"{SOURCE}, row {number}, column {name!r}: {text[:60]!r} is not valid Unicode.")
    return pa.array(texts, pa.string())


def _text(cell: Any) -> str | None:
    if isinstance(cell, LISTS):
        items = [_text(item) or "" for item in cell]
        return json.dumps(items, ensure_ascii=False)
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, np.floating):
        cell = float(cell)
    # NaN, and pandas' NA and NaT, are not equal to themselves.
    return None if cell is None or str(cell == cell) != "True" else str(cell)
