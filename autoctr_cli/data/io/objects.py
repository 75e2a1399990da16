"""Convert Python objects to Arrow arrays: the values of dicts, and a pandas column of dtype `object`."""

import contextlib
import datetime
import enum
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io import temporal, values
from autoctr_cli.data.io.nested import MAX_MAP_KEYS

LISTS = (list, tuple, set, frozenset, np.ndarray)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_PLAIN_TYPES = frozenset({str, int, float, bool, list, type(None)})


def as_array(cells: Sequence[Any]) -> pa.Array:
    """Convert one column. Cells of one type keep it, dicts become a struct, and mixed types become text.

    Arrow's own conversion would turn integers beside floats into floats, and so round long ids.
    """
    kinds = set(map(type, cells))
    if not kinds <= _PLAIN_TYPES:
        cells = list(map(_unwrapped, cells))
        kinds = set(map(type, cells))
    kinds.discard(type(None))
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        return _as_struct(cells)
    if any(issubclass(kind, _TIMES) for kind in kinds):
        mixed_times = temporal.python_array(cells)
        if mixed_times is not None:
            return mixed_times
    # Arrow would give every record in these lists the keys of them all, in quadratic time and memory.
    is_nested = kinds == {list} and _holds_containers(itertools.chain.from_iterable(filter(None, cells)))
    if len(kinds) == 1 and not is_nested:
        # Integers beyond 64 bits fail here, as do lists whose items have several types.
        with contextlib.suppress(pa.ArrowException, ArithmeticError, TypeError, ValueError):
            return pa.array(cells, from_pandas=True)
    return pa.array(list(map(as_text, cells)), pa.string())


def as_text(cell: Any) -> str | None:
    """Write one value as text that `cells` reads as it does the typed value, or None if it is missing."""
    if cell is None or type(cell) is str:
        return cell
    cell = _unwrapped(cell)
    if type(cell) is list and _holds_containers(cell):  # as `values.canonical` writes such a list
        with contextlib.suppress(TypeError):  # JSON has no form for some keys
            return json.dumps(cell, ensure_ascii=False, default=_as_python)
    if isinstance(cell, (*LISTS, Mapping)):
        return json.dumps(_as_json(cell), ensure_ascii=False)
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, bytes):
        return values.bytes_as_text(cell)
    if cell is None or str(cell == cell) != "True":  # NaN, and pandas' NA and NaT, do not equal themselves
        return None
    if isinstance(cell, _TIMES):
        with contextlib.suppress(pa.ArrowException):  # Arrow lacks NumPy's units of minutes and hours
            return values.as_text(pa.array([cell]))[0].as_py()
    if isinstance(cell, np.floating):
        cell = values.canonical(pa.array([cell]))[0].as_py()
    # A long float keeps its exponent, which shows that it has lost digits.
    return format(cell, "f") if isinstance(cell, Decimal) else str(cell)


def _unwrapped(cell: Any) -> Any:
    """Take the value out of an enum's member, an Arrow scalar, a tensor or an array without dimensions."""
    if isinstance(cell, enum.Enum):
        return cell.value
    if isinstance(cell, pa.Scalar):
        return cell.as_py()
    if isinstance(cell, bytearray | memoryview):
        return bytes(cell)
    if hasattr(cell, "__array__") and not isinstance(cell, np.generic):
        return np.asarray(cell)[()]
    return cell


def _holds_containers(items: Iterable[Any]) -> bool:
    return not {list, dict}.isdisjoint(map(type, items))


def _as_python(value: Any) -> Any:
    """Return a stand-in for a value that JSON has no form for."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _as_json(cell: Any) -> Any:
    """Return a copy of nested lists and dicts in which every single value is text or None."""
    if type(cell) in (str, int):  # the usual items, which spare the checks below
        return str(cell)
    cell = _unwrapped(cell)
    if isinstance(cell, Mapping):
        return {str(key): _as_json(value) for key, value in cell.items()}
    return list(map(_as_json, cell)) if isinstance(cell, LISTS) else as_text(cell)


def _as_struct(cells: Sequence[Mapping[Any, Any] | None]) -> pa.Array:
    """Convert dicts to a struct with a field for each key, or to JSON text if there are too many keys."""
    records = [cell or {} for cell in cells]
    keys = dict.fromkeys(key for record in records for key in record)
    if not keys:
        return pa.nulls(len(cells), pa.string())
    if len(keys) > MAX_MAP_KEYS:
        return pa.array(list(map(as_text, cells)), pa.string())
    fields = [as_array([record.get(key) for record in records]) for key in keys]
    is_missing = pa.array([cell is None for cell in cells])
    return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=is_missing)
