"""Parse delimited text into batches of text columns."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import Layout
from autoctr_cli.data.io.records import Block, text_blocks
from autoctr_cli.data.io.totals import without_totals

Batch = tuple[np.ndarray, list[pa.Array]]  # each row's number, and the columns

_BLOCK_BYTES = 1 << 20  # parses twice as fast as a block that overflows the CPU's cache
_BIG_BYTES = 1 << 27  # from here on, a file repays the second that loading the kernels takes
_FEW_BYTES = 1 << 14  # copying and searching these takes less than a call of NumPy
_CHUNK_BLOCKS, _CHUNK_ROWS = 24, 200_000  # a chunk ends with the block that reaches either


def text_batches(path: Path, dialect: Dialect, layout: Layout, positions: Sequence[int]) -> Iterator[Batch]:
    read_column = functools.partial(_cells_above, path, dialect, layout)
    blocks = without_totals(text_blocks(path, dialect, layout, _BLOCK_BYTES), path, layout, read_column)
    parsed = (_parse(path, layout, positions or [0], block) for block in blocks)
    while True:
        chunk, rows = list[Batch](), 0
        for batch in itertools.islice(parsed, _CHUNK_BLOCKS):
            chunk.append(batch)
            if (rows := rows + len(batch[0])) >= _CHUNK_ROWS:
                break
        if not chunk:
            return
        columns = list(map(_as_text, *(columns for _, columns in chunk)))[: len(positions)]
        lines, chunk = np.concatenate([lines for lines, _ in chunk]), []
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
    ragged, names = list[pyarrow.csv.InvalidRow](), [str(i) for i in range(len(layout.names))]
    # Rows are numbered only without threads.
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.text) + 1)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.separator,
        quote_char='"' if layout.quoted else False,
        newlines_in_values=layout.quoted,
    )
    as_bytes = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
    as_bytes.include_columns = [names[i] for i in positions]
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(block.text), reading, parsing, as_bytes)
    except pa.ArrowInvalid:  # Arrow hands a ragged row over only as valid text
        parsing.invalid_row_handler = lambda row: ragged.append(row) or "skip"  # type: ignore[func-returns-value]
        str(block.text, "utf-8")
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
    return lines, [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]


def _as_text(*parts: pa.Array) -> pa.Array:
    cells = pa.concat_arrays(parts)
    if _bytes(cells).max(initial=0) < 128:  # ASCII needs no check of each cell
        return cells.view(pa.string())
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError from error


def _unquoted(cells: pa.Array) -> pa.Array:
    """Writers quote only the cells that need it, so a TSV may have some far below its first lines."""
    if not may_hold(cells, b'"'):
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^".*"$'), inner, cells)


def is_big(path: Path) -> bool:
    return path.stat().st_size >= _BIG_BYTES


def dictionary_encode(cells: pa.Array, big: bool) -> pa.DictionaryArray:
    """`big` says that the cells are those of a big file."""
    if big and cells.type == pa.string() and len(cells) and not cells.null_count:
        from autoctr_cli.data.io import kernels

        return kernels.dictionary_encode(cells)
    return pc.dictionary_encode(cells, null_encoding="encode")


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """False if no cell has one of these ASCII characters, which is far quicker to learn from the bytes."""
    content = _bytes(text)
    if len(content) <= _FEW_BYTES:
        return any(map(content.tobytes().__contains__, characters))
    return any((content == character).any() for character in characters)


def _bytes(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)
