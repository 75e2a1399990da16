"""Count each column's distinct and missing cells, whether a model uses it or not."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

MAX_DISTINCT = 200_000  # values are collected only up to here, which bounds the memory that an id takes
_EXAMPLES = 3


@dataclass
class ColumnStats:
    """A running count of one column's rows, missing cells and distinct values. List items count one by one.

    >>> import numpy as np
    >>> from autoctr_cli.config.dialect import Dialect
    >>> chunk = Chunk("log.csv", np.arange(3), {"site": pa.array(["a", "", "a"])}, Dialect("click"))
    >>> stats = ColumnStats()
    >>> stats.add(chunk, "site", is_number=False, is_list=False)
    >>> stats.rows, stats.missing, stats.distinct
    (3, 1, 1)
    """

    rows: int = 0
    missing: int = 0
    values: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))

    @property
    def distinct(self) -> int | None:
        """The number of distinct values, or None if there are more than `MAX_DISTINCT`."""
        return len(self.values) if len(self.values) <= MAX_DISTINCT else None

    @property
    def examples(self) -> list[str]:
        """The first few distinct values."""
        return self.values[:_EXAMPLES].to_pylist()

    def add(self, chunk: Chunk, column: str, is_number: bool, is_list: bool) -> None:
        """Count a chunk's cells. If the column `is_number`, words such as `unknown` count as missing too."""
        keys, codes = cells.by_value(chunk, column, cells.keys)
        blanks = pa.array(cells.MISSING_WORDS if is_number else [""])
        blank = pc.is_in(pc.ascii_lower(keys), blanks).to_numpy(zero_copy_only=False)
        self.rows += len(codes)
        self.missing += int(blank[codes].sum())
        if self.distinct is not None:
            present = cells.items(chunk, column)[0] if is_list else keys.filter(~blank)
            self.values = pa.concat_arrays([self.values, present]).unique()
