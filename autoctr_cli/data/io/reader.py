"""Stream a file of delimited text, JSON lines or Parquet as chunks of named columns.

A log is read as one labelled row for each impression, however it is written. Where its dialect says so, lists
of candidates are expanded here, and labels are added from the files of outcomes.
"""

import csv
import functools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.data.io.candidates import ListReader
from autoctr_cli.data.io.chunk import Chunk
from autoctr_cli.data.io.json_lines import is_json, json_batches, json_names, refuse_misspelt_keys
from autoctr_cli.data.io.layout import check_width, find_layout, fold_name
from autoctr_cli.data.io.parquet import parquet_batches, parquet_leaves
from autoctr_cli.data.io.paths import partition_values
from autoctr_cli.data.io.streams import FAULTS, not_text
from autoctr_cli.data.io.text import Batch, is_big, text_batches

log = logging.getLogger(__name__)

MAX_CELL_BYTES = 1_000_000  # a longer cell is far more likely a broken file than a value


def column_names(path: Path, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """Return the names of the columns that `read_chunks` can give for a file.

    `expected` holds names that the file should have. They help to find the header of a text file.
    """
    names = written_columns(path, dialect, expected)
    if list_reader := ListReader.of(dialect, names):
        names = list_reader.columns
    return [*names, *dialect.attribution.labels] if dialect.attribution else names


def written_columns(path: Path, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """Return the names of a file's columns as it is written, followed by those of its partition values."""
    names = own_columns(path, dialect, expected)
    return [*names, *_partition_columns(names, path)]


def own_columns(path: Path, dialect: Dialect, expected: Collection[str]) -> list[str]:
    """Return the named columns that are stored in the file itself, so without its partition values."""
    with _named_errors(path, dialect):
        names, _ = _open(path, dialect, expected)
    # pandas stores an unnamed index as __index_level_N__.
    return [name for name in names if name and "__index_level_" not in name]


def locate(name: str, names: Sequence[str], path: Path | str) -> int:
    """Return the position of `name` in `names`, ignoring case and spacing unless it is there exactly.

    A name that is absent or ambiguous is refused, with an error that names `path`.
    """
    positions = [position for position, candidate in enumerate(names) if candidate == name]
    if not positions:
        positions = [
            position for position, candidate in enumerate(names) if fold_name(candidate) == fold_name(name)
        ]
    if len(positions) > 1:
        raise UserError(f"{path} has {len(positions)} columns named {name!r}. Rename or remove all but one.")
    if not positions:
        raise UserError(f"{path} has no column {name!r}. {suggest(name, names)}")
    return positions[0]


def read_chunks(
    path: Path, dialect: Dialect, wanted: Sequence[str], keep_blank: bool = False
) -> Iterator[Chunk]:
    """Yield the `wanted` columns of a file, under the spelling that they are wanted by.

    Parquet keeps its types. Other files give text, since inferring types would turn long ids into floats.
    A row in which all the wanted cells are empty is left out, unless `keep_blank` is set.
    """
    attribution = dialect.attribution
    if not attribution:
        yield from _impression_chunks(path, dialect, wanted, keep_blank)
        return
    for chunk in _impression_chunks(path, dialect, attribution.sources(wanted), keep_blank):
        if labelled := attribution.labelled(chunk, wanted):
            yield labelled


def _impression_chunks(
    path: Path, dialect: Dialect, wanted: Sequence[str], keep_blank: bool
) -> Iterator[Chunk]:
    """Yield one row for each impression, whether the file has such rows or lists of candidates."""
    list_reader = dialect.candidates and ListReader.of(dialect, written_columns(path, dialect, wanted))
    if not list_reader:
        yield from written_chunks(path, dialect, wanted, keep_blank)
        return
    for name in list_reader.lacking(wanted):
        locate(name, list_reader.columns, path)  # refuses the column
    for requests in written_chunks(path, dialect, list_reader.sources(wanted), keep_blank=False):
        yield from list_reader.expand(requests, wanted)


def written_chunks(path: Path, dialect: Dialect, wanted: Sequence[str], keep_blank: bool) -> Iterator[Chunk]:
    """Do what `read_chunks` does, but give the rows as the file has them."""
    blank_count = 0
    with _named_errors(path, dialect):
        file_names, read_batches = _open(path, dialect, wanted)
        # These columns have one value throughout: partition values, and optional columns that the file lacks.
        constants = _partition_columns(file_names, path)
        present = set(map(fold_name, (*file_names, *constants)))
        constants |= {name: None for name in dialect.optional if fold_name(name) not in present}
        all_names = [*file_names, *constants]
        positions = {name: locate(name, all_names, path) for name in wanted}
        in_file = {name: position for name, position in positions.items() if position < len(file_names)}
        for rows, file_columns in read_batches(list(in_file.values())):
            columns = dict(zip(in_file, file_columns, strict=True))
            for name in positions.keys() - in_file.keys():
                columns[name] = pa.repeat(constants[all_names[positions[name]]] or "", len(rows))
            chunk = Chunk(path, rows, {name: columns[name] for name in wanted}, dialect, is_big(path))
            check_cells(chunk)
            is_blank = _blank_rows(file_columns or list(columns.values()))
            blank_count += int(is_blank.sum())
            if not keep_blank:
                chunk = chunk.where(~is_blank)
            if len(chunk):
                yield chunk
    if keep_blank and blank_count:
        log.warning(
            "%s: %d rows have only empty cells. They count as rows of missing values.", path, blank_count
        )


def read_files(paths: Iterable[Path], dialect: Dialect, wanted: Iterable[str]) -> Iterator[Chunk]:
    """Yield the chunks of one file after another. `wanted` may repeat a name, or be empty to read nothing."""
    names = list(dict.fromkeys(wanted))
    return (chunk for path in paths if names for chunk in read_chunks(path, dialect, names))


def check_keys(path: Path, dialect: Dialect, needed: Collection[str], welcome: Collection[str]) -> None:
    """Refuse a row of JSON lines with a misspelt key, whose cell would otherwise count as missing.

    `needed` are the columns that a model reads, and `welcome` those that it reads if they are there. Files of
    other formats pass.
    """
    optional = {*welcome, *(name for name in needed if fold_name(name) in map(fold_name, dialect.optional))}
    with _named_errors(path, dialect):
        if not _is_parquet(path) and is_json(path, dialect.encoding):
            if list_reader := ListReader.of(dialect, json_names(path, dialect.encoding)):
                needed = list_reader.sources(list(needed))
            refuse_misspelt_keys(path, dialect.encoding, needed, optional)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _open(
    path: Path, dialect: Dialect, expected: Collection[str]
) -> tuple[list[str], Callable[[list[int]], Iterator[Batch]]]:
    """Detect a file's format. Return its column names, and a function that streams columns by position."""
    if _is_parquet(path):
        leaves = parquet_leaves(path, expected)
        check_width(path, len(leaves))

        def read_parquet(positions: list[int]) -> Iterator[Batch]:
            return parquet_batches(path, [leaves[position] for position in positions])

        return [name for name, _ in leaves], read_parquet
    if is_json(path, dialect.encoding):
        names = json_names(path, dialect.encoding)
        check_width(path, len(names))

        def read_json(positions: list[int]) -> Iterator[Batch]:
            return json_batches(path, dialect.encoding, [names[position] for position in positions])

        return names, read_json
    layout = find_layout(path, dialect, expected)
    return layout.names, functools.partial(text_batches, path, dialect, layout)


def _partition_columns(names: Sequence[str], path: Path) -> dict[str, str | None]:
    """Return the file's partition values, except those for which `names` has a column already."""
    taken = set(map(fold_name, names))
    return {name: cell for name, cell in partition_values(path).items() if fold_name(name) not in taken}


def check_cells(chunk: Chunk) -> None:
    """Refuse a text cell that is longer than `MAX_CELL_BYTES`."""
    for name, cells in chunk.columns.items():
        if pa.types.is_string(cells.type) and cells.nbytes > MAX_CELL_BYTES:
            sizes = pc.binary_length(cells)
            longest = pc.max(sizes).as_py() or 0
            if longest > MAX_CELL_BYTES:
                problem = f"goes on for {longest:,} bytes, and {MAX_CELL_BYTES:,} is the most for a cell."
                cure = "Mend it, or name the column in dataset.drop."
                chunk.refuse_any(name, pc.equal(sizes, longest), f"{problem} {cure}")


def _blank_rows(columns: list[pa.Array]) -> np.ndarray:
    """Return a bool mask [rows] of the rows in which every cell is null or white space."""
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
    """Turn the errors of decoding, decompressing and parsing into a `UserError` that names the file."""
    try:
        yield
    except UnicodeError:
        raise not_text(path, dialect.encoding) from None
    except (*FAULTS, csv.Error) as error:
        raise UserError(f"{path} cannot be read: {str(error).strip().rstrip('.')}.") from None
