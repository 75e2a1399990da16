"""A side table's rows as its files have them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect, Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, column_names, locate, read_files
from autoctr_cli.data.schema.day_order import day_order_in
from autoctr_cli.data.schema.headers import idle_folders, partial_columns
from autoctr_cli.data.schema.keys import are_codes


@dataclass(frozen=True)
class SideRows:
    """The rows that have a key."""

    join: Join
    chunks: list[Chunk]
    columns: list[str]  # those that it adds to the log: all but its key and its time

    @classmethod
    def read(cls, join: Join, paths: Sequence[Path], dialect: Dialect) -> "SideRows":
        keys = join.side_key or join.key
        linking = [*keys, *filter(None, [join.time])]
        ends = [join.until] if join.until else []
        dialect = replace(dialect, columns=join.columns, separator=None)
        header = column_names(paths[0], dialect, linking)
        partial = [name for name in partial_columns(paths, dialect, linking) if name not in linking]
        header += [name for name in partial if fold(name) not in map(fold, header)]
        idle = idle_folders(paths, (), dialect, linking)
        dialect = replace(dialect, optional=tuple(partial))
        try:
            places = [locate(name, header, paths[0]) for name in (*linking, *ends)]
        except UserError as error:
            raise UserError(f"{error} See key, side_key, time and until in dataset.joins.") from None
        taken = places[: len(linking)]
        names = [name for position, name in enumerate(header) if position not in taken and name not in idle]
        if (day_first := day_order_in(paths, dialect, [*linking, *ends])) is not None:
            dialect = replace(dialect, day_first=day_first)
        # The log decides what NA means in a column, once it is joined.
        dialect = replace(dialect, na_codes=(*keys, *names))
        chunks = read_files(paths, dialect, [*linking, *ends, *names])
        keyed = [part for chunk in chunks if (part := chunk.where(_have_keys(chunk, keys)))]
        if not keyed:
            raise UserError(f"dataset.joins: {paths[0]} has no rows with a key.")
        return cls(join, keyed, names)

    @property
    def name(self) -> str:
        return Path(self.join.path).name.partition(".")[0].strip("*-_") or "side"

    @property
    def keys(self) -> tuple[str, ...]:
        """The side table's own names for the columns of its key."""
        return self.join.side_key or self.join.key

    def text(self, column: str) -> pa.Array:
        return pa.concat_arrays([cells.keys(chunk, column) for chunk in self.chunks])

    def repeated(self, positions: np.ndarray) -> UserError:
        """Return the error for two rows that have one key, and one time if they have any."""
        rows = list(map(self._row, positions))
        linking = [*self.keys, *filter(None, [self.join.time])]
        spelt = [
            ", ".join(f"{name}={cells.keys(row, name)[0].as_py()[:60]!r}" for name in linking) for row in rows
        ]
        places = " and ".join(f"{row.path}, row {row.rows[0]}" for row in rows)
        alias = f" as {spelt[1]}, which means the same" if spelt[0] != spelt[1] else ""
        cure = "Keep one of them" + (
            "" if self.join.time else ", or add a column to its key, or give it a time"
        )
        return UserError(f"dataset.joins: the key {spelt[0]} repeats{alias}, in {places}. {cure}.")

    def _row(self, position: int) -> Chunk:
        starts = np.cumsum([0, *map(len, self.chunks)])
        number = starts.searchsorted(position, "right") - 1
        return self.chunks[number].part(position - starts[number], 1)


def _have_keys(chunk: Chunk, keys: Sequence[str]) -> np.ndarray:
    """NA is a key only among codes such as EU and DE."""
    keyed = np.ones(len(chunk), bool)
    for name in keys:
        text = cells.keys(chunk, name)
        missing = [""] if are_codes(text) else ["", "NA"]
        keyed &= ~pc.is_in(text, pa.array(missing)).to_numpy(False)
    return keyed
