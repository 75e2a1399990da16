"""A side table's rows as records, so that a join is one look-up."""

import numpy as np
import pyarrow as pa

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.serving.runtime.column import Column

_PIECE_ROWS, _DOUBTFUL_ROWS = 1 << 16, 64


class Side:
    """A row's words are its columns' records in turn. The last row is what a row without a match gets."""

    def __init__(self, table: SideTable, columns: list[Column], dialect: Dialect) -> None:
        self.table, self.columns, count = table, columns, len(table.table) + 1
        nothing = pa.nulls(1, pa.string())
        texts = {name: pa.concat_arrays([*table.table[name].chunks, nothing]) for name in table.columns}
        whole = Chunk(table.link.name, np.arange(count), texts, dialect)
        self._doubtful = np.zeros(count, bool)
        self._words = np.hstack([self._read(column, whole) for column in columns])
        self.is_sound = not self._doubtful.any()

    def words(self, positions: np.ndarray | int) -> np.ndarray:
        """A cell that cannot be read matters only to the rows that join it, which go the long way."""
        if not self.is_sound and self._doubtful[positions].any():
            raise UserError("A side row may be unreadable.")
        return self._words[positions]

    def _read(self, column: Column, whole: Chunk) -> np.ndarray:
        words = np.zeros((len(whole), column.width), np.int32)
        pieces = [(at, _PIECE_ROWS) for at in range(0, len(whole), _PIECE_ROWS)]
        for at, size in pieces:
            try:
                words[at : at + size] = column.words(whole.part(at, size))
            except UserError:
                if size <= _DOUBTFUL_ROWS:
                    self._doubtful[at : at + size] = True
                else:
                    pieces += [(start, size // 2) for start in (at, at + size // 2) if start < len(whole)]
        return words
