"""KDD Cup 2012's user profiles, joined to each row by its user id."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, read_files

KEY = "UserID"
JOINED = ("Gender", "Age")


@dataclass(frozen=True)
class Profiles:
    """A table of each user's gender and age."""

    table: pa.Table  # KEY, in ascending order, and the JOINED columns

    @classmethod
    def read(cls, paths: list[Path]) -> "Profiles":
        names = (KEY, *JOINED)
        chunks = read_files(paths, Dialect(label="", columns=names), names)
        parts = [pa.table({name: cells.numbers(chunk, name) for name in names}) for chunk in chunks]
        if not parts:
            raise UserError(f"dataset.profile_path: {paths[0]} has no rows.")
        return cls(pa.concat_tables(parts).sort_by(KEY).combine_chunks())

    def join(self, chunk: Chunk) -> Chunk:
        known, users = self.table[KEY].to_numpy(), cells.numbers(chunk, KEY)
        position = np.minimum(np.searchsorted(known, users), len(known) - 1)
        rows = pa.array(position, mask=known[position] != users)
        joined = {name: self.table[name].take(rows).combine_chunks() for name in JOINED}
        return replace(chunk, columns=chunk.columns | joined)
