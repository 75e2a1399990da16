"""Leave out the rows of totals with which an ad platform or a spreadsheet ends a report.

A row counts as totals only if no row of data follows it, and its caption (its first cell that is not empty or
a dash) is a word such as `Total`. That alone is too little, since `Total` is also an advertiser. `_is_total`
has the other conditions.
"""

import csv
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, Layout
from autoctr_cli.data.io.records import Block

log = logging.getLogger(__name__)

_TOTAL = "(totals?|totale|totaal|gesamt|summe|итого|合計|总计)"
_BARE_CAPTION = re.compile(f"{_TOTAL}:?", re.IGNORECASE)
_FULL_CAPTION = re.compile(rf"{_TOTAL}\s*(:| - ).+|(grand|report) totals?:?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[-\u2013\u2014]*")  # an empty cell, or dashes
_AMOUNT = re.compile(r"\W*[0-9][0-9.,'\s]*\W*")  # as in 1,204 or $3.50 or 2.1%
_MOST_LAST_ROWS = 100  # a spreadsheet may end with a million blank rows
_MAX_DIGITS = 30  # no amount has more, and `int` refuses a very long text

# Yields the cells of the column at a position, in the rows before a line.
ColumnReader = Callable[[int, int], Iterable[str]]


def without_totals(
    blocks: Iterable[Block], path: Path, layout: Layout, read_column: ColumnReader
) -> Iterator[Block]:
    """Yield the blocks without the totals at the end of the file.

    Rows at a block's end that may be totals are held back until it is known whether data follows them.
    """
    held: list[Block] = []
    for block in blocks:
        body, last_rows = _split_last_rows(block, layout)
        if len(body.lines):
            yield from held
            yield body
            held = []
        held += last_rows
    for position, row in enumerate(held):
        line = int(row.lines[0])
        cells = _cells(bytes(row.text), layout)
        if _is_total(cells, line, read_column):
            _announce(path, line, _caption(cells))
            # Blank rows are passed on, so that the reader treats them as it does everywhere else.
            yield from (later for later in held[position:] if not _caption(_cells(bytes(later.text), layout)))
            return
        yield row


def _split_last_rows(block: Block, layout: Layout) -> tuple[Block, list[Block]]:
    """Split a block into its body, and a block for each last row that is blank or captioned as a total."""
    body = block
    rows: list[Block] = []
    has_caption = False
    while len(body.lines) and len(rows) < _MOST_LAST_ROWS:
        shorter = body.without_last(1)
        row = Block(body.text[len(shorter.text) :], body.lines[-1:])
        line = bytes(row.text)
        if layout.quoted and line.count(b'"') % 2:  # it ends a cell of several lines
            break
        caption = _caption(_cells(line, layout))
        if caption and not (_BARE_CAPTION.fullmatch(caption) or _FULL_CAPTION.fullmatch(caption)):
            break
        has_caption |= bool(caption)
        rows.append(row)
        body = shorter
    if len(body.lines) and not has_caption:
        return block, []
    return body, rows[::-1]


def _cells(line: bytes, layout: Layout) -> list[str]:
    text = line.decode(errors="replace").rstrip("\r\n")
    return [cell.strip() for cell in next(csv.reader([text], delimiter=layout.separator), [])]


def _caption(cells: list[str]) -> str:
    """Return a row's first cell that is not a placeholder, or `""` if the row is blank."""
    return next((cell for cell in cells if not _PLACEHOLDER.fullmatch(cell)), "")


def _is_total(cells: list[str], line: int, read_column: ColumnReader) -> bool:
    """Return whether the row with these cells, which is at `line` and has a total's caption, holds totals.

    A full caption such as `Total: Account` needs amounts beside it, and also an empty cell unless all the
    other cells are amounts. A bare `Total` needs an amount that is the sum of its column. A caption that an
    earlier row has too is an ordinary value. The last two checks each take another pass over the file.
    """
    amounts = [position for position, cell in enumerate(cells) if _AMOUNT.fullmatch(cell)]
    caption = _caption(cells)
    if _FULL_CAPTION.fullmatch(caption):
        has_gap = any(_PLACEHOLDER.fullmatch(cell) for cell in cells)
        has_totals = bool(amounts) and (has_gap or len(amounts) == len(cells) - 1)
    else:
        has_totals = any(
            _adds_up(read_column(position, line), _digits(cells[position])) for position in amounts
        )
    return has_totals and caption not in map(str.strip, read_column(cells.index(caption), line))


def _adds_up(cells: Iterable[str], total: int) -> bool:
    """Return whether the cells sum to `total`, and at least two of them are above 0."""
    so_far = 0
    terms = 0
    for amount in map(_digits, cells):
        so_far += amount
        terms += amount > 0
        if so_far > total:
            return False
    return so_far == total and terms > 1


def _digits(cell: str) -> int:
    """Read an amount's digits as an integer. Counts then add up, as do amounts with equal decimals."""
    return int(re.sub("[^0-9]", "", cell)[:_MAX_DIGITS] or 0)


@functools.lru_cache(maxsize=1024)
def _announce(path: Path, line: int, caption: str) -> None:
    """Log that totals are left out. The cache logs it once, although a file is read many times."""
    log.info(
        "%s, row %d: %r begins the report's totals, which are left out.",
        path,
        line,
        caption[:SHOWN_CHARACTERS],
    )
