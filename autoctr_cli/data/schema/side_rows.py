"""Read a side table's rows from its files, before `side_table` indexes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.side_tables import EventFile, Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, fold_name
from autoctr_cli.data.io.reader import Chunk, column_names, locate, read_files
from autoctr_cli.data.schema.day_order import day_order_in
from autoctr_cli.data.schema.headers import partial_columns, useless_partitions
from autoctr_cli.data.schema.keys import are_codes


@dataclass(frozen=True)
class SideRows:
    """The raw rows of a side table, without those whose key is missing.

    Example::

        rows = SideRows.read(Join("items.csv", key=("item_id",)), [Path("items.csv")], spec.dialect)
        rows.name  # "items"
        rows.text("item_id")  # the key of every row
    """

    join: Join
    chunks: list[Chunk]
    columns: list[str]  # the columns that the table adds to the log: all but its key and its start time
    setting: str = Join.setting  # the config key that names the table, for messages

    @classmethod
    def read(cls, entry: Join | EventFile, paths: Sequence[Path], dialect: Dialect) -> "SideRows":
        """Read the files of one table. `dialect` is the log's; separator and day order are detected anew."""
        join = entry.as_join if isinstance(entry, EventFile) else entry
        setting = entry.setting
        keys = join.side_key or join.key
        linking = [*keys, *filter(None, [join.time])]  # the columns by which a side row is found
        ends = [join.until] if join.until else []
        dialect = dialect.for_other_table(join.columns)
        header = column_names(paths[0], dialect, linking)
        partial = [name for name in partial_columns(paths, dialect, linking) if name not in linking]
        header += [name for name in partial if fold_name(name) not in map(fold_name, header)]
        idle = useless_partitions(paths, (), dialect, linking)
        dialect = replace(dialect, optional=tuple(partial))
        try:
            positions = [locate(name, header, paths[0]) for name in (*linking, *ends)]
        except UserError as error:
            keys_to_check = "key, side_key, time and until" if entry is join else "key, side_key and time"
            raise UserError(f"{error} See {keys_to_check} in {setting}.") from None
        taken = positions[: len(linking)]
        names = [name for position, name in enumerate(header) if position not in taken and name not in idle]
        day_first = day_order_in(paths, dialect, [*linking, *ends])
        if day_first is not None:
            dialect = replace(dialect, day_first=day_first)
        # The log decides what NA means in a column, once it is joined.
        dialect = replace(dialect, na_codes=(*keys, *names))
        chunks = read_files(paths, dialect, [*linking, *ends, *names])
        filtered = (chunk.where(have_keys(chunk, keys)) for chunk in chunks)
        keyed = [chunk for chunk in filtered if len(chunk)]
        if not keyed:
            raise UserError(f"{setting}: {paths[0]} has no rows with a key.")
        return cls(join, keyed, names, setting)

    @property
    def are_events(self) -> bool:
        """Whether the rows are those of an entry of `dataset.events`."""
        return self.setting == EventFile.setting

    @property
    def name(self) -> str:
        """The table's name, which is that of its file or folder without suffixes and wildcards."""
        return Path(self.join.path).name.partition(".")[0].strip("*-_") or "side"

    @property
    def keys(self) -> tuple[str, ...]:
        """The side table's own names for the columns of its key."""
        return self.join.side_key or self.join.key

    def text(self, column: str) -> pa.Array:
        """Return a column's keys in all the rows, as one array."""
        return pa.concat_arrays([cells.keys(chunk, column) for chunk in self.chunks])

    def repeated(self, positions: np.ndarray) -> UserError:
        """Return the error for the two rows at `positions`, which share their key and any start time."""
        rows = list(map(self._row, positions))
        linking = [*self.keys, *filter(None, [self.join.time])]
        spelt = [", ".join(f"{name}={_shown_key(row, name)!r}" for name in linking) for row in rows]
        places = " and ".join(f"{row.path}, row {row.rows[0]}" for row in rows)
        alias = f" as {spelt[1]}, which means the same" if spelt[0] != spelt[1] else ""
        cure = "Keep one of them"
        if not self.join.time:
            cure += ", or add a column to its key, or give it a time"
        return UserError(
            f"dataset.joins: the key {spelt[0]} repeats{alias}, in {places}. {cure}. If the rows are events, "
            "such as orders, list the table under dataset.events."
        )

    def _row(self, position: int) -> Chunk:
        """Return the row at a position among all the chunks, as a chunk of its own."""
        starts = np.cumsum([0, *map(len, self.chunks)])
        number = starts.searchsorted(position, "right") - 1
        return self.chunks[number].part(position - starts[number], 1)


def _shown_key(row: Chunk, column: str) -> str:
    return cells.keys(row, column)[0].as_py()[:SHOWN_CHARACTERS]


def have_keys(chunk: Chunk, keys: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows whose key is complete. NA is a key only among codes such as EU and DE."""
    keyed = np.ones(len(chunk), bool)
    for name in keys:
        text = cells.keys(chunk, name)
        missing = [""] if are_codes(text) else ["", "NA"]
        keyed &= ~pc.is_in(text, pa.array(missing)).to_numpy(False)
    return keyed
