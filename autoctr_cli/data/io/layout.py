"""Detect the layout of a delimited text file: its separator, its header and its first row of data.

The module also has `fold_name` and `words`, by which column names are compared everywhere.
"""

import contextlib
import csv
import functools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.streams import open_lines

_HEAD_LINES = 50  # the header must be among these; a report may have a title above it
_SEPARATORS = ",\t;|\x01"  # the last is Hive's default
# These limits turn a broken file into an error before it exhausts the memory.
MAX_COLUMNS = 10_000
MAX_ROW_BYTES = 16 << 20

SHOWN_CHARACTERS = 60  # the most of a cell or a key that a message quotes


@dataclass(frozen=True)
class Layout:
    """How the table of a text file is written, and where it starts."""

    separator: str
    quoted: bool  # whether double quotes enclose cells, as in CSV
    skip: int  # the number of lines above the first row of data
    names: list[str]  # from the header, or from `dataset.columns` if the file has none


@functools.lru_cache(maxsize=4 * MAX_COLUMNS)
def fold_name(name: str) -> str:
    """Normalise a column's name, so that names which differ only in case or spacing compare equal.

    >>> fold_name(" User  ID"), fold_name("user_id")
    ('user_id', 'user_id')
    """
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def words(name: str) -> str:
    """Split a name into lower-case words with one space between them.

    >>> words("userID_2")
    'user id 2'
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def check_width(path: Path, columns: int) -> None:
    """Refuse a file that has more than `MAX_COLUMNS` columns."""
    if columns > MAX_COLUMNS:
        problem = f"has {columns:,} columns, and {MAX_COLUMNS:,} is the most"
        raise UserError(f"{path} {problem}. Save fewer of them.")


def too_long(path: Path, row: str) -> UserError:
    """Return the error for a row beyond `MAX_ROW_BYTES`. `row` says where it is, as in `row 12`."""
    problem = f"a row is longer than {MAX_ROW_BYTES >> 20} MB, which is the most"
    return UserError(f"{path}, {row}: {problem}. Look for a quote that is never closed.")


def find_layout(path: Path, dialect: Dialect, expected: Collection[str]) -> Layout:
    """Detect a file's layout from its first lines.

    `expected` holds names that the header should have, such as the label's. The separator and the header are
    those that reveal the most of them. A file without a header gets the names in `dialect.columns`.
    """
    lines = _first_lines(path, dialect.encoding)
    if not any(line.strip() for line in lines):
        raise UserError(f"{path} is empty.")
    list_columns = dialect.candidates.list_columns if dialect.candidates else []
    known_names = {fold_name(name) for name in (*expected, *dialect.columns, *list_columns)}
    splits = {separator: _split(lines, separator) for separator in dialect.separator or _SEPARATORS}

    def count_known(row: list[str]) -> int:
        return len(known_names.intersection(map(fold_name, row)))

    def separator_score(candidate: str) -> tuple[int, int]:
        split_rows, _ = splits[candidate]
        return max(map(count_known, split_rows)), _width(split_rows)

    separator = max(splits, key=separator_score)
    rows, starts = splits[separator]
    width = _width(rows)
    check_width(path, width)

    def header_score(position: int) -> tuple[int, bool, bool]:
        row = rows[position]
        return count_known(row), len(row) == width, any(row[1:])

    header = max(range(len(rows)), key=header_score)
    # Where files may have no header, a cell of data can happen to equal one of the names.
    has_most_names = count_known(rows[header]) > len(dialect.columns) // 2
    # A model that uses few of the columns may be given a file with only those.
    has_all_expected = bool(expected) and {*map(fold_name, expected)} <= {*map(fold_name, rows[header])}
    has_lists = bool(list_columns) and fold_name(list_columns[0]) in map(fold_name, rows[header])
    is_recognised = has_most_names or has_all_expected or has_lists
    if not is_recognised:
        # A title fills the first cell alone. A row of data may have a single value further on.
        header = next((position for position, row in enumerate(rows) if any(row[1:])), header)
    quoted = _uses_quotes(lines, separator)
    if is_recognised or not dialect.columns:
        return Layout(separator, quoted, starts[header + 1], rows[header])
    return Layout(separator, quoted, starts[header], _names_by_position(path, dialect, width))


def _uses_quotes(lines: list[str], separator: str) -> bool:
    """Return whether quotes enclose cells. In a TSV or a Hive file, some quoted cell has to show it.

    A stray quote in such a file is data. Read as quoting, it would merge rows.
    """
    return separator not in "\t\x01" or any(re.search(r'(^|\t)"[^\t]*"(\t|$)', line) for line in lines)


def _first_lines(path: Path, encoding: str) -> list[str]:
    """Return the lines at the top of a file. A NUL in the first shows a binary file or a wrong encoding."""
    lines: list[str] = []
    with open_lines(path, encoding) as text:
        for _ in range(_HEAD_LINES):
            line = text.readline(MAX_ROW_BYTES)
            if not line:
                break
            if len(line) == MAX_ROW_BYTES:
                raise too_long(path, f"row {len(lines) + 1}")
            if "\0" in line and not lines:
                raise UnicodeError
            lines.append(line.strip("\ufeff\n"))
    return lines


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Split lines into rows of cells. Also return the line on which each row starts, and then the end.

    A quoted cell may span lines, but a quote that is never closed takes no more than its own line.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    rows = []
    starts = [0]
    while starts[-1] < len(lines):
        start = starts[-1]
        row = next(csv.reader([lines[start]], delimiter=separator), [])
        line_count = 1
        if lines[start].count('"') % 2:
            reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=separator, strict=True)
            with contextlib.suppress(csv.Error):
                row = [cell.replace("\n", " ") for cell in next(reader)]
                line_count = reader.line_num
        rows.append([cell.strip() for cell in row])
        starts.append(start + line_count)
    return rows, starts


def _width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells in a row that is not blank. The greater number wins a tie."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _names_by_position(path: Path, dialect: Dialect, width: int) -> list[str]:
    """Name the columns of a file without a header. A file that is to be scored may lack the labels."""
    labels = (dialect.label, *dialect.other_labels, dialect.candidates and dialect.candidates.clicked)
    unlabelled = [name for name in dialect.columns if name not in labels]
    for names in (list(dialect.columns), unlabelled):
        if width == len(names):
            return names
    raise UserError(
        f"{path} has no header and {width} columns. Expected {len(dialect.columns)} "
        f"({dialect.columns[0]} to {dialect.columns[-1]}), or {len(unlabelled)} without the label."
    )
