"""Stream a file of delimited text, JSON lines or Parquet as chunks of named columns."""

import csv
import functools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.data.io.json_lines import is_json, json_batches, json_names, refuse_misspelt_keys
from autoctr_cli.data.io.layout import check_width, find_layout, fold
from autoctr_cli.data.io.parquet import parquet_batches, parquet_leaves
from autoctr_cli.data.io.paths import partition
from autoctr_cli.data.io.streams import FAULTS, not_text
from autoctr_cli.data.io.text import Batch, is_big, text_batches

log = logging.getLogger(__name__)

MAX_CELL_BYTES = 1_000_000


@dataclass(frozen=True)
class Chunk:
    """Some rows of a file or frame, as named columns of raw cells."""

    path: Path | str
    rows: np.ndarray  # each row's line in a text file, or else its number
    columns: dict[str, pa.Array]
    dialect: Dialect
    big: bool = False  # whether its file is
    joined: Mapping[str, str] = field(default_factory=dict)  # the side table of each column that is from one

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: np.ndarray) -> "Chunk":
        if keep.all():
            return self
        mask = pa.array(keep)
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        return replace(self, rows=self.rows[keep], columns=columns)

    def part(self, start: int, size: int) -> "Chunk":
        columns = {name: cells.slice(start, size) for name, cells in self.columns.items()}
        return replace(self, rows=self.rows[start : start + size], columns=columns)

    def refuse(self, column: str, index: int, problem: str) -> UserError:
        cell = self.columns[column][index].as_py()
        shown = "an empty cell" if cell in (None, "") else repr(str(cell)[:60])
        place = f"{self.path}, row {self.rows[index]}"
        if side := self.joined.get(fold(column)):
            return UserError(
                f"The side table {side}, column {column!r}, as joined to {place}: {shown} {problem}"
            )
        return UserError(f"{place}, column {column!r}: {shown} {problem}")

    def refuse_any(self, column: str, bad: np.ndarray | pa.Array, problem: str) -> None:
        """Raise for the first row that is `bad`, if there is one."""
        if (index := pc.index(pa.array(bad), True).as_py()) >= 0:
            raise self.refuse(column, index, problem)


def column_names(path: Path, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """The columns of the file, and then those of its folders."""
    names = own_columns(path, dialect, expected)
    return [*names, *_beside(names, path)]


def own_columns(path: Path, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """Those in the file that have a name. pandas stores an unnamed index as __index_level_N__."""
    with _named_errors(path, dialect):
        return [name for name in _open(path, dialect, expected)[0] if name and "__index_level_" not in name]


def locate(name: str, names: Sequence[str], path: Path | str) -> int:
    """The position of column `name`, whatever its case and spacing in this file."""
    exact = [i for i, n in enumerate(names) if n == name]
    found = exact or [i for i, n in enumerate(names) if fold(n) == fold(name)]
    if len(found) > 1:
        raise UserError(f"{path} has {len(found)} columns named {name!r}. Rename or remove all but one.")
    if not found:
        raise UserError(f"{path} has no column {name!r}. {suggest(name, names)}")
    return found[0]


def read_chunks(
    path: Path, dialect: Dialect, wanted: Sequence[str], keep_blank: bool = False
) -> Iterator[Chunk]:
    """The `wanted` columns. Text files give text, since inference would turn long ids into floats.

    Rows of nothing but separators are left out, unless `keep_blank`.
    """
    with _named_errors(path, dialect):
        names, read = _open(path, dialect, wanted)
        fixed = _beside(names, path)
        present = set(map(fold, (*names, *fixed)))
        fixed |= {name: None for name in dialect.optional if fold(name) not in present}
        known = [*names, *fixed]
        places = {name: locate(name, known, path) for name in wanted}
        own, blanks = {name: place for name, place in places.items() if place < len(names)}, 0
        for rows, columns in read(list(own.values())):
            found = dict(zip(own, columns, strict=True))
            for name in places.keys() - own.keys():
                found[name] = pa.repeat(fixed[known[places[name]]] or "", len(rows))
            chunk = Chunk(path, rows, {name: found[name] for name in wanted}, dialect, is_big(path))
            check_cells(chunk)
            blank = _blank_rows(columns or list(found.values()))
            blanks += int(blank.sum())
            if chunk := chunk if keep_blank else chunk.where(~blank):
                yield chunk
    if keep_blank and blanks:
        log.warning("%s: %d rows have only empty cells. They count as rows of missing values.", path, blanks)


def read_files(paths: Iterable[Path], dialect: Dialect, wanted: Iterable[str]) -> Iterator[Chunk]:
    """The chunks of one file after another. A column may be wanted twice; if none is, nothing is read."""
    names = list(dict.fromkeys(wanted))
    return (chunk for path in paths if names for chunk in read_chunks(path, dialect, names))


def check_keys(path: Path, dialect: Dialect, needed: Collection[str], welcome: Collection[str]) -> None:
    """Refuse a row of JSON lines that misspells a key, which would make a missing value of its cell."""
    optional = {*welcome, *(name for name in needed if fold(name) in map(fold, dialect.optional))}
    with _named_errors(path, dialect):
        if not _is_parquet(path) and is_json(path, dialect.encoding):
            refuse_misspelt_keys(path, dialect.encoding, needed, optional)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _open(
    path: Path, dialect: Dialect, expected: Collection[str]
) -> tuple[list[str], Callable[[list[int]], Iterator[Batch]]]:
    """The file's columns, and what reads those at some positions."""
    if _is_parquet(path):
        leaves = parquet_leaves(path, expected)
        check_width(path, len(leaves))
        return [name for name, _ in leaves], lambda at: parquet_batches(path, [leaves[i] for i in at])
    if is_json(path, dialect.encoding):
        names = json_names(path, dialect.encoding)
        check_width(path, len(names))
        return names, lambda at: json_batches(path, dialect.encoding, [names[i] for i in at])
    layout = find_layout(path, dialect, expected)
    return layout.names, functools.partial(text_batches, path, dialect, layout)


def _beside(names: Sequence[str], path: Path) -> dict[str, str | None]:
    taken = set(map(fold, names))
    return {name: cell for name, cell in partition(path).items() if fold(name) not in taken}


def check_cells(chunk: Chunk) -> None:
    for name, cells in chunk.columns.items():
        if pa.types.is_string(cells.type) and cells.nbytes > MAX_CELL_BYTES:
            sizes = pc.binary_length(cells)
            if (longest := pc.max(sizes).as_py() or 0) > MAX_CELL_BYTES:
                problem = f"goes on for {longest:,} bytes, and {MAX_CELL_BYTES:,} is the most for a cell."
                cure = "Mend it, or name the column in dataset.drop."
                chunk.refuse_any(name, pc.equal(sizes, longest), f"{problem} {cure}")


def _blank_rows(columns: list[pa.Array]) -> np.ndarray:
    blank = np.ones(len(columns[0]), bool)
    for cells in columns:
        if not blank.any():
            break
        is_text = pa.types.is_string(cells.type)
        empty = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True) if is_text else cells.is_null()
        blank &= empty.to_numpy(zero_copy_only=False)
    return blank


@contextmanager
def _named_errors(path: Path, dialect: Dialect) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise not_text(path, dialect.encoding) from None
    except (*FAULTS, csv.Error) as error:
        raise UserError(f"{path} cannot be read: {str(error).strip().rstrip('.')}.") from None
