"""Leave out the rows of totals with which an ad platform or a spreadsheet ends a report.

A row is one only if no row of data follows it, and its first cell that is not empty names a total. That
alone is too little, since `Total` is also an advertiser. See `_is_total` for the rest.
"""

import csv
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from autoctr_cli.data.io.layout import Layout
from autoctr_cli.data.io.records import Block

log = logging.getLogger(__name__)

_TOTAL = "(totals?|totale|totaal|gesamt|summe|итого|合計|总计)"
_BARE_LABEL = re.compile(f"{_TOTAL}:?", re.IGNORECASE)
_FULL_LABEL = re.compile(rf"{_TOTAL}\s*(:| - ).+|(grand|report) totals?:?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[-\u2013\u2014]*")
_AMOUNT = re.compile(r"\W*[0-9][0-9.,'\s]*\W*")  # as in 1,204 or $3.50 or 2.1%
_MOST_LAST_ROWS = 100  # a spreadsheet may end with a million blank rows

# Yields the cells of the column at a position, in the rows before a line.
ColumnReader = Callable[[int, int], Iterable[str]]


def without_totals(
    blocks: Iterable[Block], path: Path, layout: Layout, read_column: ColumnReader
) -> Iterator[Block]:
    """Pass the blocks on, holding back the rows at their ends until it is known whether data follows."""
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
            _announce(path, line, _label(cells))
            yield from (later for later in held[position:] if not _label(_cells(bytes(later.text), layout)))
            return
        yield row


def _split_last_rows(block: Block, layout: Layout) -> tuple[Block, list[Block]]:
    """Cut off the rows at the end that are blank or have a total's label, each as a block of its own."""
    body = block
    rows: list[Block] = []
    labelled = False
    while len(body.lines) and len(rows) < _MOST_LAST_ROWS:
        shorter = body.without_last(1)
        row = Block(body.text[len(shorter.text) :], body.lines[-1:])
        line = bytes(row.text)
        if layout.quoted and line.count(b'"') % 2:  # it ends a cell of several lines
            break
        label = _label(_cells(line, layout))
        if label and not (_BARE_LABEL.fullmatch(label) or _FULL_LABEL.fullmatch(label)):
            break
        labelled |= bool(label)
        rows.append(row)
        body = shorter
    if len(body.lines) and not labelled:
        return block, []
    return body, rows[::-1]


def _cells(line: bytes, layout: Layout) -> list[str]:
    text = line.decode(errors="replace").rstrip("\r\n")
    return [cell.strip() for cell in next(csv.reader([text], delimiter=layout.separator), [])]


def _label(cells: list[str]) -> str:
    return next((cell for cell in cells if not _PLACEHOLDER.fullmatch(cell)), "")


def _is_total(cells: list[str], line: int, read_column: ColumnReader) -> bool:
    """A label such as `Total: Account` needs amounts beside it, and a gap unless all the rest are amounts.

    A bare `Total` needs an amount that is the sum of its column. A label that an earlier row has too is a
    value of its column. Both checks take another pass over the file.
    """
    amounts = [position for position, cell in enumerate(cells) if _AMOUNT.fullmatch(cell)]
    label = _label(cells)
    if _FULL_LABEL.fullmatch(label):
        has_gap = any(_PLACEHOLDER.fullmatch(cell) for cell in cells)
        has_totals = bool(amounts) and (has_gap or len(amounts) == len(cells) - 1)
    else:
        has_totals = any(_adds_up(read_column(at, line), _digits(cells[at])) for at in amounts)
    return has_totals and label not in map(str.strip, read_column(cells.index(label), line))


def _adds_up(cells: Iterable[str], total: int) -> bool:
    so_far = 0
    terms = 0
    for amount in map(_digits, cells):
        so_far += amount
        terms += amount > 0
        if so_far > total:
            return False
    return so_far == total and terms > 1


def _digits(cell: str) -> int:
    """Read an amount without its marks. Counts then add up, as do amounts with equally many decimals."""
    return int(re.sub("[^0-9]", "", cell)[:30] or 0)


@functools.lru_cache(maxsize=1024)
def _announce(path: Path, line: int, label: str) -> None:
    """Say it once, although a file is read several times."""
    log.info("%s, row %d: %r begins the report's totals, which are left out.", path, line, label[:60])
