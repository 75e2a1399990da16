"""Parse delimited text into batches of text columns."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import Layout
from autoctr_cli.data.io.records import Block, text_blocks
from autoctr_cli.data.io.totals import without_totals

Batch = tuple[np.ndarray, list[pa.Array]]  # each row's number in its file, and the columns

_BLOCK_BYTES = 1 << 20  # parses twice as fast as a block that overflows the CPU's cache
_BIG_BYTES = 1 << 27  # from here on, a file repays the second that loading the kernels takes
_FEW_BYTES = 1 << 14  # copying and searching this many takes less time than a call of NumPy
# A chunk ends with the block that reaches either limit, which bounds its memory for wide and narrow rows.
_CHUNK_BLOCKS = 24
_CHUNK_ROWS = 200_000
_ASCII_END = 128


def text_batches(path: Path, dialect: Dialect, layout: Layout, positions: Sequence[int]) -> Iterator[Batch]:
    """Yield the columns at `positions` as text, with each row's line. A report's totals are left out."""
    read_column = functools.partial(_cells_above, path, dialect, layout)
    blocks = without_totals(text_blocks(path, dialect, layout, _BLOCK_BYTES), path, layout, read_column)
    # Arrow takes an empty list for all the columns, so the first is parsed even if none is wanted.
    parsed_blocks = (_parse(path, layout, positions or [0], block) for block in blocks)
    while True:
        parts: list[Batch] = []
        row_count = 0
        for block_lines, block_columns in itertools.islice(parsed_blocks, _CHUNK_BLOCKS):
            parts.append((block_lines, block_columns))
            row_count += len(block_lines)
            if row_count >= _CHUNK_ROWS:
                break
        if not parts:
            return
        columns = list(map(_as_text, *(part_columns for _, part_columns in parts)))[: len(positions)]
        lines = np.concatenate([part_lines for part_lines, _ in parts])
        parts.clear()  # frees the blocks while the caller works on their copy
        yield lines, columns if layout.quoted else list(map(_unquoted, columns))


def _cells_above(path: Path, dialect: Dialect, layout: Layout, position: int, line: int) -> Iterator[str]:
    """Yield a column's cells in the rows before `line`. The rows from there on may have any width."""
    if position >= len(layout.names):
        return
    for block in text_blocks(path, dialect, layout, _BLOCK_BYTES):
        above = block.without_last(int((block.lines >= line).sum()))
        if len(above.lines):
            _, [cells] = _parse(path, layout, [position], above)
            yield from (cell.decode(errors="replace") for cell in cells.to_pylist())


def _parse(path: Path, layout: Layout, positions: Sequence[int], block: Block) -> Batch:
    """Parse the columns at `positions` of a block as bytes.

    A row with the wrong number of cells is refused, unless it has nothing but separators and spaces.
    """
    ragged: list[pyarrow.csv.InvalidRow] = []

    def skip_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    names = [str(position) for position in range(len(layout.names))]  # the real ones may repeat
    # Arrow numbers the ragged rows only if it uses no threads.
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.text) + 1)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.separator,
        quote_char='"' if layout.quoted else False,
        newlines_in_values=layout.quoted,
    )
    as_bytes = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
    as_bytes.include_columns = [names[position] for position in positions]
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(block.text), reading, parsing, as_bytes)
    except pa.ArrowInvalid:
        parsing.invalid_row_handler = skip_ragged
        str(block.text, "utf-8")  # raises on invalid text, which Arrow could not pass to the handler
        table = pyarrow.csv.read_csv(pa.py_buffer(block.text), reading, parsing, as_bytes)
    for row in ragged:
        if row.text.strip(layout.separator + " \t"):
            problem = f"{row.actual_columns} cells where {len(names)} are expected"
            raise UserError(f"{path}, row {block.lines[row.number - 1]}: {problem}. Mend or remove the row.")
    lines = np.delete(block.lines, [row.number - 1 for row in ragged]) if ragged else block.lines
    if len(lines) != len(table):
        raise UserError(
            f"{path}, from row {block.lines[0]} on: the rows cannot be told apart. Save it again."
        )
    return lines, [
        cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns
    ]


def _as_text(*parts: pa.Array) -> pa.Array:
    """Concatenate a column's binary parts as text, and raise `UnicodeError` if they are not UTF-8."""
    cells = pa.concat_arrays(parts)
    if _bytes(cells).max(initial=0) < _ASCII_END:  # ASCII needs no check of each cell
        return cells.view(pa.string())
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError from error


def _unquoted(cells: pa.Array) -> pa.Array:
    """Strip the quotes around cells of a file whose first lines showed no quoting.

    Writers quote only the cells that need it, so a TSV may have its first such cell far down.
    """
    if not may_hold(cells, b'"'):
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^".*"$'), inner, cells)


def is_big(path: Path) -> bool:
    """Return whether a file is large enough for the compiled `kernels` to save more time than they cost."""
    return path.stat().st_size >= _BIG_BYTES


def dictionary_encode(cells: pa.Array, big: bool) -> pa.DictionaryArray:
    """Dictionary-encode cells, with null as a value. If their file is `big`, strings take a faster kernel."""
    if big and cells.type == pa.string() and len(cells) and not cells.null_count:
        from autoctr_cli.data.io import kernels

        return kernels.dictionary_encode(cells)
    return pc.dictionary_encode(cells, null_encoding="encode")


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """Return False if no cell has any of these ASCII characters, as a quick test before a slow regex.

    It scans the array's whole buffer, so True may also come from cells that were sliced away.
    """
    content = _bytes(text)
    if len(content) <= _FEW_BYTES:
        return any(map(content.tobytes().__contains__, characters))
    return any((content == character).any() for character in characters)


def _bytes(text: pa.Array) -> np.ndarray:
    """Return the buffer with all the characters of a string or binary array, as uint8."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)
