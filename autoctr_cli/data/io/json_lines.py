"""Parse a file with a JSON object on each line into batches of text columns.

Arrow's own reader is not used, since it would turn long ids into floats, and refuse a key whose type varies.
"""

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from autoctr_cli.core.checked import flat_items
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import file_version
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.misspelling import Misspellings, misspelt_key
from autoctr_cli.data.io.streams import first_bytes, open_lines
from autoctr_cli.data.io.text import Batch

_BATCH_ROWS = 1 << 15
_SNIFFED_BYTES = 64  # enough to reach the first key of the first object
# Numbers stay text, so that a long id keeps all its digits.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def is_json(path: Path, encoding: str) -> bool:
    """Return whether a file holds JSON, by its first bytes or by its suffix.

    The suffix counts too, so that a stray first line is refused as JSON and not taken for a CSV header.
    """
    start = first_bytes(path, _SNIFFED_BYTES).decode(encoding, "ignore")
    if path.suffix.lower() in (".jsonl", ".ndjson") and start.strip():
        return True
    return bool(re.match(r'\ufeff?\s*(\[\s*)?\{\s*"', start))


def json_names(path: Path, encoding: str) -> list[str]:
    """List the columns of all the rows, since writers leave out a key whose value is null."""
    return list(_columns(path, encoding))


def json_batches(path: Path, encoding: str, names: Sequence[str]) -> Iterator[Batch]:
    """Yield the named columns as text, with each row's line number. A key that a row lacks is empty."""
    spellings = _columns(path, encoding)
    rows = _rows(path, encoding)
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        records = [record for _, record in batch]
        yield np.array([number for number, _ in batch]), [_column(records, spellings[name]) for name in names]


def refuse_misspelt_keys(
    path: Path, encoding: str, needed: Collection[str], optional: Collection[str]
) -> None:
    """Refuse the first row that lacks one of these columns, but has a key that looks like a typo of it.

    Without this check, the row would silently be scored with a missing value.
    """
    columns = _columns(path, encoding)
    misspellings = Misspellings([*needed, *optional], optional)
    known = set(map(fold_name, [*needed, *optional]))
    suspects = [  # (a column, the keys that spell it correctly, a key that may be a typo of it)
        (name, set(_keys_named(name, columns)), key)
        for other, keys in columns.items()
        if fold_name(other) not in known
        for name in misspellings.columns_like(other)
        for key in keys
    ]
    if not suspects:
        return
    refusals: dict[str, str] = {}
    distinct = set()  # a key that some row has beside the column is a column of its own
    for number, row in _rows(path, encoding):
        for name, spellings, key in suspects:
            if key in row and spellings.isdisjoint(row):
                refusals.setdefault(key, f"{path}, row {number} {misspelt_key(name, key)}")
            elif key in row:
                distinct.add(key)
    for key, message in refusals.items():
        if key not in distinct:
            raise UserError(message)


def _keys_named(name: str, columns: dict[str, tuple[str, ...]]) -> list[str]:
    return [key for column, keys in columns.items() if fold_name(column) == fold_name(name) for key in keys]


def _columns(path: Path, encoding: str) -> dict[str, tuple[str, ...]]:
    """Map each column to the keys that spell it.

    Keys that differ only in case or spacing are one column, unless some row has two of them.
    """
    return _columns_of_version(path, encoding, file_version(path))


@functools.lru_cache(maxsize=4096)
def _columns_of_version(path: Path, encoding: str, version: tuple[int, ...]) -> dict[str, tuple[str, ...]]:
    """Scan the whole file for `_columns`. `version` only makes the cache miss once the file has changed."""
    keys = dict.fromkeys(key for _, row in _rows(path, encoding) for key in row)
    alike = defaultdict(list)
    for key in keys:
        alike[fold_name(key)].append(key)
    respelt = [set(group) for group in alike.values() if len(group) > 1]
    distinct: set[str] = set()
    if respelt:
        for _, row in _rows(path, encoding):
            distinct.update(*(group for group in respelt if len(group.intersection(row)) > 1))
    groups = ((key,) if key in distinct else tuple(alike[fold_name(key)]) for key in keys)
    return {group[0]: group for group in groups}


def _column(records: list[dict[str, Any]], keys: tuple[str, ...]) -> pa.Array:
    """Return one column as text, from whichever of its `keys` each record has."""
    cells = [record.get(keys[0]) for record in records]
    for key in keys[1:]:
        cells = [record.get(key, cell) for record, cell in zip(records, cells, strict=True)]
    return pa.array(map(_text, cells), pa.string())


def _rows(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the object of each line that is not blank, with nested keys such as `user.age`."""
    with open_lines(path, encoding) as lines:
        for number, line in enumerate(lines, 1):
            line = line.lstrip("\ufeff").strip()
            if not line:
                continue
            try:
                row = _DECODER.decode(line)
                nested = line.count("{") > 1 and isinstance(row, dict)
                row = dict(flat_items(row)) if nested else row
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                cure = "Write one object on each line, as pandas does with lines=True."
                raise UserError(f"{path}, row {number}: this is not a JSON object. {cure}")
            yield number, row


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None or value == {} else json.dumps(value, ensure_ascii=False)
