"""Cut delimited text into blocks of whole rows, each with the number of its line.

A parser takes a quote that is never closed for the start of one long cell, and so loses rows without a word.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import MAX_ROW_BYTES, Layout, too_long
from autoctr_cli.data.io.streams import open_text

_LF, _CR = 10, 13
_FIRST_LOOK_BYTES = 4096
_DOUBLED = r'"[^"]*(?:""[^"]*)*"'
_ESCAPED = r'"[^"\\]*(?:\\[\s\S][^"\\]*)*"'  # as Spark writes


@dataclass(frozen=True)
class Block:
    """Whole rows of text."""

    text: memoryview
    lines: np.ndarray  # on which each row begins. An empty line is no row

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
    quoting, done = _Quoting(path, layout, dialect.multiline), 0
    with open_text(path, dialect.encoding) as stream:
        rest = stream.read(3).removeprefix(codecs.BOM_UTF8)
        while True:
            more = stream.read(max(size, len(rest)))
            text = rest + more
            bounds = _line_bounds(text, last=not more)
            skipped = min(max(layout.skip - done, 0), len(bounds) - 1)
            done, bounds = done + skipped, bounds[skipped:]
            firsts = np.frombuffer(text, np.uint8)[bounds[:-1]]
            begins = (firsts != _LF) & (firsts != _CR)
            whole, count = memoryview(text)[bounds[0] : bounds[-1]], len(begins)
            if layout.quoted and b'"' in text:
                whole, count = quoting.rows(text, bounds, begins, done + 1, last=not more)
            if len(rest := text[bounds[count] :]) > MAX_ROW_BYTES:
                raise too_long(path, f"row {done + count + 1}")
            if len(lines := done + 1 + np.flatnonzero(begins[:count])):
                yield Block(whole, lines)
            done += count
            if not more:
                return


def _line_bounds(text: bytes, last: bool) -> np.ndarray:
    """Where each whole line starts, and where the last one ends."""
    content = np.frombuffer(text, np.uint8)
    ends = content == _LF
    if b"\r" in text:
        ends[:-1] |= (content[:-1] == _CR) & ~ends[1:]
    ends[-1:] |= last
    return np.concatenate([[0], np.flatnonzero(ends) + 1])


class _Quoting:
    """Arrow's regular expressions pass the lines whose quotes are in order, and Python's read the others."""

    def __init__(self, path: Path, layout: Layout, multiline: bool) -> None:
        self._path, self._layout, self._multiline = path, layout, multiline
        mark = rf"\x{ord(layout.separator):02x}"

        def row(cell: str) -> str:
            return rf"(?:{cell})?(?:{mark}(?:{cell})?)*"

        bare = rf'[^"{mark}\r\n][^{mark}\r\n]*'  # a quote inside it is text, as in 15" laptop
        lenient = rf"{_DOUBLED}(?:{bare})?|{bare}"
        self._closed = rf"^{row(lenient)}[\r\n]*$"
        cells = rf'{_DOUBLED} *|[^"{mark}\r\n]+', rf'{_ESCAPED} *|[^"{mark}\r\n]+', rf"{_DOUBLED} *|{bare}"
        self._exact, self._escaped, self._spanning, self._lenient = (
            re.compile(rf"{row(cell)}(?:\r\n?|\n|\Z)".encode()) for cell in (*cells, lenient)
        )
        self._whole_cell = re.compile(rf"(?<![^{mark}]){_DOUBLED}(?![^{mark}])".encode())
        self._open = [
            re.compile(rf"(?:(?:{quoted} *|{bare})?{mark})*{quoted[:-1]}\\?\Z".encode())
            for quoted in (_DOUBLED, _ESCAPED)
        ]

    def rows(
        self, text: bytes, bounds: np.ndarray, begins: np.ndarray, first: int, last: bool
    ) -> tuple[memoryview, int]:
        """The whole rows, and how many lines they take. It clears `begins` for the lines that go on a row."""
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
        lines = pa.Array.from_buffers(pa.large_binary(), len(begins), buffers)
        odd = pc.invert(pc.match_substring_regex(lines, self._closed))
        if b"\\" in text:
            odd = pc.or_(odd, pc.match_substring(lines, '\\"'))
        mended, count, after = bytearray(text[: bounds[-1]]), len(begins), 0
        for line in np.flatnonzero(odd.to_numpy(False)).tolist():
            if line < after:
                continue
            start, end, limit = bounds[[line, line + 1, -1]].tolist()
            found = _first((self._exact, self._escaped), text, start, end)
            found = found or _first((self._spanning, self._escaped), text, start, limit)
            if not (found or last) and _first(self._open, text, start, limit):  # the next block may close it
                count = line
                break
            if not (found := found or self._lenient.match(text, start, end)):
                problem = "a quote opens a cell, and none closes it"
                raise UserError(
                    f'{self._path}, row {first + line}: {problem}. Write a quote in a cell as "".'
                )
            after = int(bounds.searchsorted(found.end()))
            if after > line + 1:
                begins[line + 1 : after] = False
                self._check_span(found[0], first + line, first + after - 1)
            if found.re is self._escaped:
                mended[found.start() : found.end()] = re.sub(rb'\\(?:\\|")', _doubled, found[0])
        return memoryview(mended)[bounds[0] : bounds[count]], count

    def _check_span(self, row: bytes, first: int, last: int) -> None:
        """Two stray quotes make a sound cell of all the rows between them."""
        mark = self._layout.separator.encode()
        lines = (line for line in row.splitlines() if line.strip(mark + b" "))
        cells = (self._whole_cell.sub(b"", line).count(mark) + 1 for line in lines)
        if not self._multiline and all(count == len(self._layout.names) for count in cells):
            raise UserError(
                f"{self._path}, row {first}: a quote opens a cell that ends in row {last}, so it would "
                'swallow the rows between. Write a quote in a cell as "". '
                "If it is one cell, add dataset.multiline=true."
            )


def _first(
    patterns: Iterable[re.Pattern[bytes]], text: bytes, start: int, end: int
) -> re.Match[bytes] | None:
    return next(filter(None, (pattern.match(text, start, end) for pattern in patterns)), None)


def _doubled(escape: re.Match[bytes]) -> bytes:
    return b'""' if escape[0] == b'\\"' else escape[0]
