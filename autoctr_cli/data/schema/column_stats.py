"""Count each column's distinct and missing cells, whether a model uses it or not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, read_chunks

MAX_DISTINCT = 200_000
_EXAMPLES = 3


@dataclass
class ColumnStats:
    """Of one column. The items of lists count one by one."""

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

    def add(self, chunk: Chunk, column: str, blanks: Sequence[str], is_list: bool) -> None:
        keys, codes = cells.by_value(chunk, column, cells.keys)
        blank = pc.is_in(pc.ascii_lower(keys), pa.array(blanks)).to_numpy(zero_copy_only=False)
        self.rows, self.missing = self.rows + len(codes), self.missing + int(blank[codes].sum())
        if self.distinct is not None:
            present = cells.items(chunk, column)[0] if is_list else keys.filter(~blank)
            self.values = pa.concat_arrays([self.values, present]).unique()


def column_stats(
    paths: Sequence[Path],
    dialect: Dialect,
    columns: Sequence[str],
    numeric: Collection[str],
    lists: Collection[str],
) -> dict[str, ColumnStats]:
    found = {name: ColumnStats() for name in columns}
    for path in paths:
        for chunk in read_chunks(path, dialect, columns):
            for name, stats in found.items():
                stats.add(chunk, name, cells.NO_NUMBER if name in numeric else ("",), name in lists)
    return found
