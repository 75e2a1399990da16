"""Cut delimited text into blocks of whole rows, each row with the number of its line.

Quoting is checked here, before Arrow parses a block. A parser takes a quote that is never closed for the
start of one long cell, and so would silently lose rows.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import MAX_ROW_BYTES, Layout, too_long
from autoctr_cli.data.io.streams import open_text

_LF = ord("\n")
_CR = ord("\r")
_FIRST_LOOK_BYTES = 4096  # most last lines start within this distance of a block's end
# The two ways to write a quoted cell that itself holds quotes.
_DOUBLED = r'"[^"]*(?:""[^"]*)*"'  # "a ""b"" c", as in standard CSV
_ESCAPED = r'"[^"\\]*(?:\\[\s\S][^"\\]*)*"'  # "a \"b\" c", as Spark writes


@dataclass(frozen=True)
class Block:
    """Some whole rows of a file, as UTF-8 bytes that are not yet parsed."""

    text: memoryview
    lines: (
        np.ndarray
    )  # [rows]: the line of the file, from 1, on which each row begins. Empty lines are skipped

    def without_last(self, count: int) -> "Block":
        """Cut off `count` rows at the end, each of which must be a single line."""
        text = self.text
        for _ in range(count):
            text = text[: _start_of_last_line(text)]
        return Block(text, self.lines[: len(self.lines) - count])


def _start_of_last_line(text: memoryview) -> int:
    """Find where the last line that is not empty starts, without copying the whole block."""
    size = _FIRST_LOOK_BYTES
    while True:
        offset = max(len(text) - size, 0)
        ending = bytes(text[offset:]).rstrip(b"\r\n")
        line_break = max(ending.rfind(b"\n"), ending.rfind(b"\r"))
        if line_break >= 0 or offset == 0:
            return offset + line_break + 1
        size *= 16


def text_blocks(path: Path, dialect: Dialect, layout: Layout, size: int) -> Iterator[Block]:
    """Yield a file's rows of data in blocks of about `size` bytes, with quotes written as Arrow expects."""
    quoting = _Quoting(path, layout, dialect.multiline)
    lines_done = 0
    with open_text(path, dialect.encoding) as stream:
        rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
        while True:
            # `rest` is a row that is not yet whole. Reading at least as much again keeps a long one linear.
            more = stream.read(max(size, len(rest)))
            is_last = not more
            text = rest + more
            bounds = _line_bounds(text, is_last)
            header_lines = min(max(layout.skip - lines_done, 0), len(bounds) - 1)
            lines_done += header_lines
            bounds = bounds[header_lines:]
            first_bytes = np.frombuffer(text, np.uint8)[bounds[:-1]]
            begins_row = (first_bytes != _LF) & (first_bytes != _CR)
            if layout.quoted and b'"' in text:
                whole_rows, line_count = quoting.rows(text, bounds, begins_row, lines_done + 1, is_last)
            else:
                whole_rows = memoryview(text)[bounds[0] : bounds[-1]]
                line_count = len(begins_row)
            rest = text[bounds[line_count] :]
            if len(rest) > MAX_ROW_BYTES:
                raise too_long(path, f"row {lines_done + line_count + 1}")
            lines = lines_done + 1 + np.flatnonzero(begins_row[:line_count])
            if len(lines):
                yield Block(whole_rows, lines)
            lines_done += line_count
            if is_last:
                return


def _line_bounds(text: bytes, is_last: bool) -> np.ndarray:
    """Return the byte offset at which each whole line starts, and then the one at which the last ends.

    A line ends in LF, CRLF or CR. If `is_last` says that the file ends here, the last line needs no ending.
    """
    content = np.frombuffer(text, np.uint8)
    ends = content == _LF
    if b"\r" in text:
        ends[:-1] |= (content[:-1] == _CR) & ~ends[1:]
    ends[-1:] |= is_last
    return np.concatenate([[0], np.flatnonzero(ends) + 1])


class _Quoting:
    """Finds where rows end in text with quoted cells, and refuses quotes that would swallow rows.

    Arrow's fast regular expressions pass the lines whose quotes are in order. Python's look at the few
    others.
    """

    def __init__(self, path: Path, layout: Layout, multiline: bool) -> None:
        self._path = path
        self._layout = layout
        self._multiline = multiline
        separator = rf"\x{ord(layout.separator):02x}"

        def cells_of(cell: str) -> str:
            return rf"(?:{cell})?(?:{separator}(?:{cell})?)*"

        def row_of(cell: str) -> re.Pattern[bytes]:
            return re.compile(rf"{cells_of(cell)}(?:\r\n?|\n|\Z)".encode())

        quote_free = rf'[^"{separator}\r\n]+'
        bare = rf'[^"{separator}\r\n][^{separator}\r\n]*'  # a quote inside it is text, as in 15" laptop
        lenient = rf"{_DOUBLED}(?:{bare})?|{bare}"  # text may follow the closing quote, as in "a" b
        self._closed_line = rf"^{cells_of(lenient)}[\r\n]*$"
        self._standard_row = row_of(rf"{_DOUBLED} *|{quote_free}")
        self._escaped_row = row_of(rf"{_ESCAPED} *|{quote_free}")
        self._spanning_row = row_of(rf"{_DOUBLED} *|{bare}")
        self._lenient_row = row_of(lenient)
        self._quoted_cell = re.compile(rf"(?<![^{separator}]){_DOUBLED}(?![^{separator}])".encode())
        # The text ends inside a quoted cell, which `quoted[:-1]` matches without its closing quote.
        self._unfinished_rows = [
            re.compile(rf"(?:(?:{quoted} *|{bare})?{separator})*{quoted[:-1]}\\?\Z".encode())
            for quoted in (_DOUBLED, _ESCAPED)
        ]

    def rows(
        self, text: bytes, bounds: np.ndarray, begins_row: np.ndarray, first_line: int, is_last: bool
    ) -> tuple[memoryview, int]:
        """Return the whole rows of `text`, with escaped quotes doubled, and how many lines they take.

        `bounds` is what `_line_bounds` returned, and `first_line` the number in the file of its first line.
        The mask `begins_row`, of shape [lines], is cleared in place for each line that continues a row.
        """
        mended = bytearray(text[: bounds[-1]])
        line_count = len(begins_row)
        next_line = 0  # the first line after the row that was matched last
        for line in self._doubtful_lines(text, bounds):
            if line < next_line:
                continue
            start, line_end, text_end = bounds[[line, line + 1, -1]].tolist()
            row = _first_match((self._standard_row, self._escaped_row), text, start, line_end)
            row = row or _first_match((self._spanning_row, self._escaped_row), text, start, text_end)
            if not row and not is_last and _first_match(self._unfinished_rows, text, start, text_end):
                line_count = line  # the next block may close the quote
                break
            row = row or self._lenient_row.match(text, start, line_end)
            if not row:
                problem = "a quote opens a cell, and none closes it"
                raise UserError(
                    f'{self._path}, row {first_line + line}: {problem}. Write a quote in a cell as "".'
                )
            next_line = int(bounds.searchsorted(row.end()))
            if next_line > line + 1:
                begins_row[line + 1 : next_line] = False
                self._check_span(row[0], first_line + line, first_line + next_line - 1)
            if row.re is self._escaped_row:
                mended[row.start() : row.end()] = re.sub(rb'\\(?:\\|")', _doubled, row[0])
        return memoryview(mended)[bounds[0] : bounds[line_count]], line_count

    def _doubtful_lines(self, text: bytes, bounds: np.ndarray) -> list[int]:
        """Return the positions of the lines that leave a quote open, or that may have an escaped quote."""
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
        lines = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        is_doubtful = pc.invert(pc.match_substring_regex(lines, self._closed_line))
        if b"\\" in text:
            is_doubtful = pc.or_(is_doubtful, pc.match_substring(lines, '\\"'))
        return np.flatnonzero(is_doubtful.to_numpy(False)).tolist()

    def _check_span(self, row: bytes, first: int, last: int) -> None:
        """Refuse a row that spans the lines `first` to `last`, if each line looks like a row of its own.

        Two stray quotes would otherwise make one valid cell of all the rows between them.
        """
        separator = self._layout.separator.encode()
        lines = (line for line in row.splitlines() if line.strip(separator + b" "))
        widths = (self._quoted_cell.sub(b"", line).count(separator) + 1 for line in lines)
        if not self._multiline and all(width == len(self._layout.names) for width in widths):
            raise UserError(
                f"{self._path}, row {first}: a quote opens a cell that ends in row {last}, so it would "
                'swallow the rows between. Write a quote in a cell as "". '
                "If it is one cell, add dataset.multiline=true."
            )


def _first_match(
    patterns: Iterable[re.Pattern[bytes]], text: bytes, start: int, end: int
) -> re.Match[bytes] | None:
    return next(filter(None, (pattern.match(text, start, end) for pattern in patterns)), None)


def _doubled(escape: re.Match[bytes]) -> bytes:
    """Rewrite an escaped quote as a doubled one, which has the same length, so that no offset moves."""
    return b'""' if escape[0] == b'\\"' else escape[0]
