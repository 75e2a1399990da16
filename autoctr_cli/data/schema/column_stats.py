"""Count each column's distinct and missing cells, whether a model uses it or not."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

MAX_DISTINCT = 200_000
_EXAMPLES = 3


@dataclass
class ColumnStats:
    """A running count of one column's cells. The items of lists count one by one."""

    rows: int = 0
    missing: int = 0
    values: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))

    @property
    def distinct(self) -> int | None:
        """None if there are more than MAX_DISTINCT."""
        return len(self.values) if len(self.values) <= MAX_DISTINCT else None

    @property
    def examples(self) -> list[str]:
        return self.values[:_EXAMPLES].to_pylist()

    def add(self, chunk: Chunk, column: str, is_number: bool, is_list: bool) -> None:
        keys, codes = cells.by_value(chunk, column, cells.keys)
        blanks = pa.array(cells.NO_NUMBER if is_number else [""])
        blank = pc.is_in(pc.ascii_lower(keys), blanks).to_numpy(zero_copy_only=False)
        self.rows, self.missing = self.rows + len(codes), self.missing + int(blank[codes].sum())
        if self.distinct is not None:
            present = cells.items(chunk, column)[0] if is_list else keys.filter(~blank)
            self.values = pa.concat_arrays([self.values, present]).unique()
