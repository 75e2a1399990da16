"""Encode a whole side table in advance, so that a join only has to copy the words of one row.

`coder.py` defines words and records.
"""

import numpy as np

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.serving.runtime.column import ColumnCoder

_BLOCK_ROWS = 1 << 16  # are encoded at a time, which bounds the temporary memory
_SMALLEST_BLOCK_ROWS = 64  # The search for an unreadable cell stops here, so that loading stays quick.


class SideRecords:
    """Holds the records of every cell of one side table, as int32 [side rows + 1, words].

    A row of that array is the records of the table's columns, one after another. The extra last row has the
    records of empty cells, so that position -1, which means "no match", needs no special case. A table of
    two users with the numbers `age` and `visits` is held as:

                        age                      visits
        position 0      dense, bin, filled=1     dense, bin, filled=1
        position 1      dense, bin, filled=1     dense, bin, filled=1
        position -1     dense, 0,   filled=0     dense, 0,   filled=0

    A cell that cannot be read, such as "old" for an age, must fail only the requests that join it. So the
    rows around it are marked as suspect, and requests that join one of them take the slow path.

    Attributes:
        columns: The coder of each of the table's columns, in the table's order.
        is_readable: Whether no row is suspect.
    """

    def __init__(self, table: SideTable, columns: list[ColumnCoder], dialect: Dialect) -> None:
        self.table = table
        self.columns = columns
        chunk = table.as_chunk(dialect)
        self._is_suspect = np.zeros(len(chunk), bool)
        self._words = np.hstack([self._encode_column(column, chunk) for column in columns])
        self.is_readable = not self._is_suspect.any()

    def words(self, positions: np.ndarray | int) -> np.ndarray:
        """Return the side rows at `positions` as [rows, words], or as [words] for a single position.

        Raises:
            UserError: One of the rows is suspect, so the request must take the slow path.
        """
        if not self.is_readable and self._is_suspect[positions].any():
            raise UserError("A side row may be unreadable.")
        return self._words[positions]

    def _encode_column(self, column: ColumnCoder, chunk: Chunk) -> np.ndarray:
        """Return one column's records as [rows, column.width], and mark the rows near unreadable cells.

        A block of rows that fails is halved until its halves succeed or are too small to be worth it.
        """
        words = np.zeros((len(chunk), column.width), np.int32)
        blocks = [(start, _BLOCK_ROWS) for start in range(0, len(chunk), _BLOCK_ROWS)]
        while blocks:
            start, size = blocks.pop()
            try:
                words[start : start + size] = column.words(chunk.part(start, size))
            except UserError:
                if size <= _SMALLEST_BLOCK_ROWS:
                    self._is_suspect[start : start + size] = True
                else:
                    half = size // 2
                    blocks += [(first, half) for first in (start, start + half) if first < len(chunk)]
        return words
