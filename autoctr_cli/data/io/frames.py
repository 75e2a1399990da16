"""A pandas frame as a chunk of the cells that its file had, before pandas took ids for numbers."""

import functools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, locate

_SOURCE = "The frame"
_EXACT = 2**53  # every whole number below it has a float of its own
_ROUNDING = 1e-15  # pandas' fast parser is off by a few last bits


class FrameReader:
    """A reader of frames. `known` has the values of each categorical column."""

    def __init__(self, numeric: set[str], known: Mapping[str, pa.Array], dialect: Dialect) -> None:
        self._numeric, self._dialect = numeric, dialect
        self._known = {name: _KnownValues(name, values) for name, values in known.items()}

    def read(self, frame: pd.DataFrame, wanted: list[str]) -> Chunk:
        """Rows are numbered by position, from 0."""
        names = [str(name) for name in frame.columns]
        series = ((name, frame.iloc[:, locate(name, names, _SOURCE)]) for name in wanted)
        columns = {name: self._cells(name, column) for name, column in series}
        return Chunk(_SOURCE, np.arange(len(frame)), columns, self._dialect)

    def _cells(self, name: str, column: pd.Series) -> pa.Array:
        known = self._known.get(name)
        try:
            typed = pa.array(column, from_pandas=True)
            typed = typed.combine_chunks() if isinstance(typed, pa.ChunkedArray) else typed
            typed = typed.dictionary_decode() if pa.types.is_dictionary(typed.type) else typed
        except (pa.ArrowException, OverflowError):  # cells of several types, or integers beyond 64 bits
            return pa.array([self._text(cell, known) for cell in column], pa.string())
        truths = pa.types.is_boolean(typed.type) and name not in self._numeric
        if not known or not (truths or pa.types.is_integer(typed.type) or pa.types.is_floating(typed.type)):
            return typed
        coded = typed.dictionary_encode()
        texts = [known.text_of(cell, typed.type == pa.float32()) for cell in coded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(coded.indices)

    def _text(self, cell: Any, known: "_KnownValues | None") -> str | None:
        if isinstance(cell, list | tuple | set | np.ndarray):
            return self._dialect.list_separator.join(map(str, cell))
        if pd.isna(cell):
            return None
        return known.text_of(cell) if known and isinstance(cell, numbers.Real) else str(cell)


class _KnownValues:
    """A column's known values, to find what a number was read from: 007 for 7, or all digits for 1.2e19."""

    def __init__(self, name: str, values: pa.Array) -> None:
        self._name, self._values = name, values

    def text_of(self, number: Any, single: bool = False) -> str:
        if isinstance(number, bool):
            known = (text for text in (str(number), str(number).upper()) if text in self._truths)
            return next(known, str(number).lower())
        limit = 2**24 if single else _EXACT
        exact = isinstance(number, numbers.Integral) or (float(number).is_integer() and abs(number) < limit)
        values, texts = self._numbers
        margin = 0.0 if exact or np.isinf(number) else abs(number) * (2**-23 if single else _ROUNDING)
        low = values.searchsorted(float(number) - margin)
        near = texts[low : values.searchsorted(float(number) + margin, "right")].to_pylist()
        if exact:
            near = [text for text in near if not text.isdecimal() or int(text) == number]
            return near[0] if near and str(int(number)) not in near else str(int(number))
        if len({text.lstrip("+0") for text in near}) > 1 and abs(number) >= 2**24:
            raise UserError(
                f"{_SOURCE}, column {self._name!r}: {number!r} has lost digits, and may be "
                f"{near[0]} or {near[1]}. Read the column as text, with dtype=str."
            )
        return near[0] if near else str(number)

    @functools.cached_property
    def _numbers(self) -> tuple[np.ndarray, pa.Array]:
        """The known values that pandas would read as numbers, in ascending order."""
        texts = self._values.filter(pc.match_substring_regex(self._values, cells.NUMBER, ignore_case=True))
        values = texts.cast(pa.float64()).to_numpy()
        order = np.argsort(values, kind="stable")
        return values[order], texts.take(order)

    @functools.cached_property
    def _truths(self) -> list[str]:
        return self._values.filter(pc.is_in(self._values, pa.array(list(cells.TRUTHS)))).to_pylist()
