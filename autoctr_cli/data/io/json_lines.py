"""Parse a JSON object on each line into batches of text columns.

Arrow's reader would turn long ids into floats, and refuse a key whose type varies.
"""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from autoctr_cli.core.checked import flat_items
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.streams import first_bytes, open_lines
from autoctr_cli.data.io.text import Batch

_ROWS = 1 << 15
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def is_json(path: Path, encoding: str) -> bool:
    return bool(re.match(r'\ufeff?\s*(\[\s*)?\{\s*"', first_bytes(path, 64).decode(encoding, "ignore")))


def json_names(path: Path, encoding: str) -> list[str]:
    """Of all the rows, since writers leave out a key whose value is null."""
    stat = path.stat()
    return list(_names(path, encoding, (stat.st_ino, stat.st_size, stat.st_ctime_ns)))


def json_batches(path: Path, encoding: str, names: Sequence[str]) -> Iterator[Batch]:
    rows = _rows(path, encoding)
    while batch := list(itertools.islice(rows, _ROWS)):
        columns = [pa.array([_text(row.get(name)) for _, row in batch], pa.string()) for name in names]
        yield np.array([number for number, _ in batch]), columns


@functools.lru_cache(maxsize=4096)
def _names(path: Path, encoding: str, version: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for _, row in _rows(path, encoding) for name in row))


def _rows(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """A nested key is named as in `user.age`."""
    with open_lines(path, encoding) as lines:
        for number, line in enumerate(lines, 1):
            if not (line := line.lstrip("\ufeff").strip()):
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
