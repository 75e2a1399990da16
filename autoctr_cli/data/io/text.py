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
    done = 0
    for size, count in ((_BLOCK_BYTES, _CHUNK_BLOCKS), (MAX_ROW_BYTES, 1)):
        repeated = done
        try:
            for chunk in _chunks(_text_blocks(path, dialect, layout, positions, size, empty_lines), count):
                columns = [_as_text(parts) for parts in zip(*(b.columns for b in chunk), strict=True)]
                skipped = min(repeated, len(columns[0]))
                done, repeated = done + len(columns[0]) - skipped, repeated - skipped
                yield [column.slice(skipped) for column in columns]
            return
        except pa.ArrowInvalid:  # ragged rows and bad bytes raise other errors, so a row outgrew its block
            continue
    raise too_long(path, f"after row {layout.skip + done}")


def _as_text(parts: Sequence[pa.Array]) -> pa.Array:
    try:
        return pa.concat_arrays(parts).cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError from error


def _chunks(blocks: Iterator[pa.RecordBatch], count: int) -> Iterator[list[pa.RecordBatch]]:
    chunk: list[pa.RecordBatch] = []
    for block in blocks:
        chunk.append(block)
        if len(chunk) >= count or sum(map(len, chunk)) >= _CHUNK_ROWS:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _text_blocks(
    path: Path, dialect: Dialect, layout: Layout, positions: Sequence[int], size: int, empty_lines: bool
) -> Iterator[pa.RecordBatch]:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(layout.separator + " \t"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(i) for i in range(len(layout.names))]
    try:
        with pyarrow.csv.open_csv(
            pa.input_stream(path),
            # Row numbers in errors are known only without threads.
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=size,
                skip_rows=layout.skip,
                column_names=names,
                encoding=dialect.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                quote_char='"' if layout.quoted else False,
                newlines_in_values=layout.quoted,
                ignore_empty_lines=not empty_lines,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()), include_columns=[names[i] for i in positions]
            ),
        ) as reader:
            yield from reader
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise UserError(
            f"{path}, row {ragged[0].number}: {ragged[0].actual_columns} cells where {len(names)} are "
            "expected. Mend or remove the row."
        ) from None


def unquoted(cells: pa.Array) -> pa.Array:
    """Writers quote only the cells that need it, so a TSV may have some far below its first lines."""
    if not may_hold(cells, b'"'):
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, '^".*"$'), inner, cells)


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """False if no cell has one of these ASCII characters, which is far quicker to learn from the bytes."""
    content = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return any((content == character).any() for character in characters)
