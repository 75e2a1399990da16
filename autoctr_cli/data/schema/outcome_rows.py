"""Read a file of outcomes, with keys and times that can be compared with those of the impressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.chunk import Chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import column_names, locate, read_files
from autoctr_cli.data.schema import linking, times
from autoctr_cli.data.schema.day_order import day_order_in
from autoctr_cli.data.schema.keys import SECOND, combine_hashes, row_moments
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.data.schema.time_numbers import have_short_years

_SETTING = "dataset.outcomes"
_GLANCE_ROWS = 1000  # enough to see how a column writes its years
_MINUTE = 60 * SECOND
_MIN_ROUND_TIMES = 3  # fewer may all be whole minutes by chance


@dataclass(frozen=True)
class OutcomeRows:
    """The rows of one entry of `dataset.outcomes`. Keys and times are matched as a side table's are.

    Example::

        clicks = OutcomeRows.read(spec.outcomes[0], [Path("clicks.csv")], [Path("log.csv")], spec.dialect)
        was_ever_clicked = np.isin(clicks.impression_keys(chunk), clicks.keys)
    """

    entry: OutcomeFile
    link: Link
    chunks: list[Chunk]  # with the columns of the key, under the log's names, and the entry's time
    keys: np.ndarray  # uint64 [outcomes]: the hash of each key, or NO_KEY if it is not complete
    moments: np.ndarray  # int64 [outcomes]

    @classmethod
    def read(
        cls, entry: OutcomeFile, paths: Sequence[Path], log_paths: Sequence[Path], dialect: Dialect
    ) -> "OutcomeRows":
        """Read the `paths` of an entry, for the impressions in `log_paths`, which have this `dialect`."""
        log_time = dialect.impression_time or ""
        log_columns = [*entry.key, log_time]
        for path in log_paths:
            _require(log_columns, path, dialect, f"See dataset.time, and the key in {_SETTING}.")

        def log_cells(column: str) -> Iterator[pa.Array]:
            return (cells.keys(chunk, column) for chunk in read_files(log_paths, dialect, [column, log_time]))

        file_keys = entry.side_key or entry.key
        chunks = _read_chunks(entry, paths, dialect)
        join = Join(entry.path, entry.key, entry.time, file_keys)
        link = linking.link_to(SideRows(join, chunks, [], _SETTING), log_cells, log_time, dialect)
        keys = [_hashes(chunk, file_keys, link) for chunk in chunks]
        moments = [_moments(chunk, entry.time, link) for chunk in chunks]
        renamed = [_with_log_names(chunk, entry) for chunk in chunks]
        return cls(entry, link, renamed, np.concatenate(keys), np.concatenate(moments))

    @property
    def window(self) -> int:
        """The entry's window in the unit of moments."""
        return round(self.entry.seconds * SECOND)

    @property
    def latest_moments(self) -> np.ndarray:
        """The `moments`, but at the end of their minute or second if the file's times are no finer than that.

        A click that is written as 14:05:07 may follow an impression at 14:05:07.400.
        """
        if (self.moments % SECOND).any():
            return self.moments
        has_minutes = not (self.moments % _MINUTE).any() and len(np.unique(self.moments)) >= _MIN_ROUND_TIMES
        return self.moments + (_MINUTE if has_minutes else SECOND) - 1

    def impression_keys(self, chunk: Chunk) -> np.ndarray:
        """Return the keys uint64 [rows] of a chunk of the log, which equal the `keys` of their outcomes."""
        return _hashes(chunk, self.entry.key, self.link)

    def impression_moments(self, chunk: Chunk) -> np.ndarray:
        """Return the times int64 [rows] of a chunk of the log, and refuse a row that has none."""
        return _moments(chunk, self.link.time or "", self.link)

    def place_of(self, moment: int) -> str:
        """Return the file and the row of an outcome that has this moment, as a message names them."""
        position = int(np.argmax(self.moments == moment))
        paths = [chunk.path for chunk in self.chunks]
        chunk_number = np.cumsum([len(chunk) for chunk in self.chunks]).searchsorted(position, "right")
        return f"{paths[chunk_number]}, row {np.concatenate([chunk.rows for chunk in self.chunks])[position]}"

    def where(self, keep: np.ndarray) -> "OutcomeRows":
        """Return the outcomes at which the mask `keep` [outcomes] is true."""
        masks = np.split(keep, np.cumsum([len(chunk) for chunk in self.chunks]))
        chunks = [chunk.where(mask) for chunk, mask in zip(self.chunks, masks, strict=False) if mask.any()]
        return replace(self, chunks=chunks, keys=self.keys[keep], moments=self.moments[keep])


def _read_chunks(entry: OutcomeFile, paths: Sequence[Path], log_dialect: Dialect) -> list[Chunk]:
    """Return the key and the time of all the outcomes. The separator and the day order are detected anew."""
    columns = [*(entry.side_key or entry.key), entry.time]
    dialect = replace(log_dialect.for_other_table(entry.columns), optional=())
    for path in paths:
        _require(columns, path, dialect, f"See key, side_key and time in {_SETTING}.")
    day_first = day_order_in(paths, dialect, columns)
    if day_first is not None:
        dialect = replace(dialect, day_first=day_first)
    chunks = [chunk for path in paths for chunk in _positives(path, dialect, columns, entry.label) if chunk]
    if chunks:
        return chunks
    return [
        Chunk(paths[0], np.empty(0, np.int64), dict.fromkeys(columns, pa.array([], pa.string())), dialect)
    ]


def _positives(path: Path, dialect: Dialect, columns: Sequence[str], label: str) -> Iterator[Chunk]:
    """Yield a file's rows. If it has a column of the label, leave out those in which that is 0 or empty."""
    if fold_name(label) not in map(fold_name, column_names(path, dialect, columns)):
        yield from read_files([path], dialect, columns)
        return
    for chunk in read_files([path], dialect, [*columns, label]):
        is_negative = pc.is_in(pc.ascii_lower(cells.keys(chunk, label)), pa.array(["", *cells.NO_CLICK]))
        yield chunk.where(~is_negative.to_numpy(zero_copy_only=False))


def _require(columns: Sequence[str], path: Path, dialect: Dialect, cure: str) -> None:
    names = column_names(path, dialect, columns)
    try:
        for name in columns:
            locate(name, names, path)
    except UserError as error:
        raise UserError(f"{error} {cure}") from None


def _hashes(chunk: Chunk, columns: Sequence[str], link: Link) -> np.ndarray:
    parts = (reading.hashes(chunk, name) for name, reading in zip(columns, link.readings, strict=True))
    return combine_hashes(len(chunk), parts)


def _moments(chunk: Chunk, column: str, link: Link) -> np.ndarray:
    """Read times of either file. Those with a zone are refused beside those without, unless one is set."""
    dialect = times.comparing(chunk.dialect, column, link.time_form)
    if have_short_years(cells.keys(chunk.part(0, _GLANCE_ROWS), column)):
        dialect = replace(dialect, short_years=(column,))
    return row_moments(replace(chunk, dialect=dialect), column, link.calendar, required=True)


def _with_log_names(chunk: Chunk, entry: OutcomeFile) -> Chunk:
    names = zip(entry.key, entry.side_key or entry.key, strict=True)
    columns = {log_name: chunk.columns[file_name] for log_name, file_name in names}
    return replace(chunk, columns=columns | {entry.time: chunk.columns[entry.time]})
