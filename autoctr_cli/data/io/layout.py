"""Where the table sits in a text file: its separator, its header and its first row."""

import contextlib
import csv
import functools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.streams import open_lines

_HEAD_LINES = 50
_SEPARATORS = ",\t;|\x01"
MAX_COLUMNS, MAX_ROW_BYTES = 10_000, 16 << 20


@dataclass(frozen=True)
class Layout:
    """How the table of a text file is written, and where it starts."""

    separator: str
    quoted: bool
    skip: int  # lines above the first row of data
    names: list[str]


@functools.lru_cache(maxsize=4 * MAX_COLUMNS)
def fold(name: str) -> str:
    """A column name without the differences that saving a file brings: case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def words(name: str) -> str:
    """`userID_2` as `user id 2`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        problem = f"has {columns:,} columns, and {MAX_COLUMNS:,} is the most"
        raise UserError(f"{path} {problem}. Save fewer of them.")


def too_long(path: Path, row: str) -> UserError:
    problem = f"a row is longer than {MAX_ROW_BYTES >> 20} MB, which is the most"
    return UserError(f"{path}, {row}: {problem}. Look for a quote that is never closed.")


def find_layout(path: Path, dialect: Dialect, expected: Collection[str]) -> Layout:
    """Find the table by its header: the first line that holds most of the `expected` names."""
    lines = _first_lines(path, dialect.encoding)
    if not any(line.strip() for line in lines):
        raise UserError(f"{path} is empty.")
    wanted = {fold(name) for name in (*expected, *dialect.columns)}
    splits = {separator: _split(lines, separator) for separator in dialect.separator or _SEPARATORS}
    tables = {separator: rows for separator, (rows, _) in splits.items()}

    def fit(row: list[str], width: int) -> tuple[int, bool, bool]:
        return len(wanted.intersection(map(fold, row))), len(row) == width, any(row[1:])

    separator = max(tables, key=lambda s: (max(fit(row, 0)[0] for row in tables[s]), _width(tables[s])))
    rows, starts = splits[separator]
    width = _width(rows)
    check_width(path, width)
    header = max(range(len(rows)), key=lambda i: fit(rows[i], width))
    # Where files may have no header, a cell of data can happen to equal one of the names.
    named = fit(rows[header], width)[0] > len(dialect.columns) // 2
    # A model that does without most columns needs only the others.
    named |= bool(expected) and {*map(fold, expected)} <= {*map(fold, rows[header])}
    if not named:
        # A title fills the first cell alone. A row of data may have a single value further on.
        header = next((i for i, row in enumerate(rows) if any(row[1:])), header)
    # A stray quote in a TSV is data. Read as quoting, it would merge rows.
    quoted = separator not in "\t\x01" or any(re.search(r'(^|\t)"[^\t]*"(\t|$)', line) for line in lines)
    if named or not dialect.columns:
        return Layout(separator, quoted, starts[header + 1], rows[header])
    return Layout(separator, quoted, starts[header], _names_by_position(path, dialect, width))


def _first_lines(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    with open_lines(path, encoding) as text:
        while len(lines) < _HEAD_LINES and (line := text.readline(MAX_ROW_BYTES)):
            if len(line) == MAX_ROW_BYTES:
                raise too_long(path, f"row {len(lines) + 1}")
            if "\0" in line and not lines:
                raise UnicodeError
            lines.append(line.strip("\ufeff\n"))
    return lines


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each starts. A stray quote takes no more than its own line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    rows, starts = [], [0]
    while (start := starts[-1]) < len(lines):
        row, count = next(csv.reader([lines[start]], delimiter=separator), []), 1
        if lines[start].count('"') % 2:
            reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=separator, strict=True)
            with contextlib.suppress(csv.Error):
                row, count = [cell.replace("\n", " ") for cell in next(reader)], reader.line_num
        rows.append([cell.strip() for cell in row])
        starts.append(start + count)
    return rows, starts


def _width(rows: list[list[str]]) -> int:
    """The commonest number of cells; the greater one in a tie."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _names_by_position(path: Path, dialect: Dialect, width: int) -> list[str]:
    unlabelled = [name for name in dialect.columns if name not in (dialect.label, *dialect.other_labels)]
    for names in (list(dialect.columns), unlabelled):
        if width == len(names):
            return names
    raise UserError(
        f"{path} has no header and {width} columns. Expected {len(dialect.columns)} "
        f"({dialect.columns[0]} to {dialect.columns[-1]}), or {len(unlabelled)} without the label."
    )
