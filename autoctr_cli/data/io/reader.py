"""Stream a text, gzip or Parquet file as chunks of named columns."""

import csv
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.data.io.layout import check_width, find_layout, fold
from autoctr_cli.data.io.text import text_batches, unquoted

log = logging.getLogger(__name__)

_PARQUET_ROWS = 1 << 16
MAX_CELL_BYTES = 1_000_000


@dataclass(frozen=True)
class Chunk:
    """Some rows of a file or frame, as named columns of raw cells."""

    path: Path | str
    rows: np.ndarray  # each row's number in the file, where the header counts
    columns: dict[str, pa.Array]
    dialect: Dialect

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
        return UserError(f"{self.path}, row {self.rows[index]}, column {column!r}: {shown} {problem}")

    def refuse_any(self, column: str, bad: np.ndarray | pa.Array, problem: str) -> None:
        """Raise for the first row that is `bad`, if there is one."""
        if (index := pc.index(pa.array(bad), True).as_py()) >= 0:
            raise self.refuse(column, index, problem)


def column_names(path: Path, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """The file's columns that have a name."""
    with _named_errors(path, dialect):
        if _is_parquet(path):
            names = pyarrow.parquet.read_schema(path).names
            check_width(path, len(names))
            # pandas stores an unnamed index as __index_level_N__.
            return [name for name in names if not name.startswith("__index_level_")]
        return [name for name in find_layout(path, dialect, expected).names if name]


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

    Rows of nothing but separators are left out, unless `keep_blank`. Arrow cannot tell them from empty
    lines, so in that case it skips those unseen, and they are missing from the row numbers.
    """
    with _named_errors(path, dialect):
        if _is_parquet(path):
            batches, done = _parquet_batches(path, wanted), 0
        else:
            layout = find_layout(path, dialect, wanted)
            positions = [locate(name, layout.names, path) for name in wanted]
            batches, done = text_batches(path, dialect, layout, positions, not keep_blank), layout.skip
            if not layout.quoted:
                batches = (list(map(unquoted, columns)) for columns in batches)
        blanks = 0
        for columns in batches:
            rows = done + 1 + np.arange(len(columns[0]))
            chunk = Chunk(path, rows, dict(zip(wanted, columns, strict=True)), dialect)
            _check_cells(chunk)
            done += len(chunk)
            blank = _blank_rows(columns)
            blanks += int(blank.sum())
            if chunk := chunk if keep_blank else chunk.where(~blank):
                yield chunk
    if keep_blank and blanks:
        log.warning("%s: %d rows have only empty cells. They count as rows of missing values.", path, blanks)


def read_files(paths: Iterable[Path], dialect: Dialect, wanted: Iterable[str]) -> Iterator[Chunk]:
    """The chunks of one file after another. A column may be wanted twice; if none is, nothing is read."""
    names = list(dict.fromkeys(wanted))
    return (chunk for path in paths if names for chunk in read_chunks(path, dialect, names))


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _parquet_batches(path: Path, wanted: Sequence[str]) -> Iterator[list[pa.Array]]:
    with pyarrow.parquet.ParquetFile(path) as file:
        names = file.schema_arrow.names
        actual = [names[locate(name, names, path)] for name in wanted]
        for batch in file.iter_batches(_PARQUET_ROWS, columns=actual):
            columns = (batch[name] for name in actual)
            yield [c.cast(pa.string()) if pa.types.is_string_view(c.type) else c for c in columns]


def _check_cells(chunk: Chunk) -> None:
    for name, cells in chunk.columns.items():
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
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
        cure = "Save it as UTF-8, or name its encoding, as in dataset.encoding=cp1252."
        raise UserError(f"{path} is not {dialect.encoding} text. {cure}") from None
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise UserError(f"{path} cannot be read: {error}.") from None
