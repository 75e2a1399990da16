"""Parse delimited text into batches of text columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import MAX_ROW_BYTES, Layout, too_long

_BLOCK_BYTES = 1 << 20  # parses twice as fast as a block that overflows the CPU's cache
_CHUNK_BLOCKS, _CHUNK_ROWS = 24, 200_000  # a chunk ends with the block that reaches either


def text_batches(
    path: Path, dialect: Dialect, layout: Layout, positions: Sequence[int], empty_lines: bool
) -> Iterator[list[pa.Array]]:
    """With `empty_lines`, each of them is a row of empty cells."""
    done, ragged = 0, list[pyarrow.csv.InvalidRow]()

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(layout.separator + " \t"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(i) for i in range(len(layout.names))]
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.separator,
        quote_char='"' if layout.quoted else False,
        newlines_in_values=layout.quoted,
        ignore_empty_lines=not empty_lines,
        invalid_row_handler=on_ragged,
    )
    as_bytes = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
    as_bytes.include_columns = [names[i] for i in positions]

    def blocks(**options: int) -> Iterator[pa.RecordBatch]:
        reading = pyarrow.csv.ReadOptions(column_names=names, encoding=dialect.encoding, **options)
        reading.use_threads = False  # row numbers in errors are known only without threads
        with pyarrow.csv.open_csv(pa.input_stream(path), reading, parsing, as_bytes) as reader:
            yield from reader

    for size, count in ((_BLOCK_BYTES, _CHUNK_BLOCKS), (MAX_ROW_BYTES, 1)):
        repeated = done
        try:
            for columns in _chunks(blocks(block_size=size, skip_rows=layout.skip), count):
                skipped = min(repeated, len(columns[0]))
                done, repeated = done + len(columns[0]) - skipped, repeated - skipped
                yield [column.slice(skipped) for column in columns]
            return
        except pa.ArrowInvalid as error:  # unless a row is ragged, one may have outgrown its block
            failure = error
        if ragged:
            problem = f"{ragged[0].actual_columns} cells where {len(names)} are expected"
            raise UserError(f"{path}, row {ragged[0].number}: {problem}. Mend or remove the row.")
    try:  # Arrow has one error for all faults, but in a row that it skips only the length can be one
        if len(pa.input_stream(path).read(MAX_ROW_BYTES)) == MAX_ROW_BYTES:  # else no row is that long
            next(blocks(block_size=MAX_ROW_BYTES, skip_rows_after_names=2**31 - 1), None)
    except pa.ArrowInvalid:
        raise too_long(path, f"after row {layout.skip + done}") from None
    raise failure


def _chunks(blocks: Iterator[pa.RecordBatch], count: int) -> Iterator[list[pa.Array]]:
    chunk: list[list[pa.Array]] = []
    try:
        for block in blocks:
            chunk.append(block.columns)
            if len(chunk) >= count or sum(len(columns[0]) for columns in chunk) >= _CHUNK_ROWS:
                full, chunk = chunk, []
                yield list(map(_as_text, *full))
    finally:  # after a fault too, since bad bytes above it are the ones to name
        rest = list(map(_as_text, *chunk)) if chunk else []
    if rest:
        yield rest


def _as_text(*parts: pa.Array) -> pa.Array:
    cells = pa.concat_arrays(parts)
    if _bytes(cells).max(initial=0) < 128:  # ASCII needs no check of each cell
        return cells.view(pa.string())
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError from error


def unquoted(cells: pa.Array) -> pa.Array:
    """Writers quote only the cells that need it, so a TSV may have some far below its first lines."""
    if not may_hold(cells, b'"'):
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^".*"$'), inner, cells)


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """False if no cell has one of these ASCII characters, which is far quicker to learn from the bytes."""
    return any((_bytes(text) == character).any() for character in characters)


def _bytes(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)
