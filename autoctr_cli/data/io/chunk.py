"""Hold some rows of raw cells, together with where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, fold_name

# A row that was made from a list of candidates is numbered by its file's row and its place in the list.
_FIRST_CANDIDATE_NUMBER = 1 << 62  # above the number of any plain row
_PLACES = 1 << 24  # more than any list has


def candidate_numbers(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return `Chunk.rows` for candidates. Like those of plain rows, the numbers ascend within a file."""
    return _FIRST_CANDIDATE_NUMBER + rows.astype(np.int64) * _PLACES + places


def file_rows(numbers: np.ndarray) -> np.ndarray:
    """Return the `rows` from which `candidate_numbers` made these numbers."""
    return (numbers - _FIRST_CANDIDATE_NUMBER) // _PLACES


def row_name(number: int) -> str:
    """Return how a message names the row that has this number in `Chunk.rows`.

    >>> row_name(7), row_name(candidate_numbers(np.array([7]), np.array([2]))[0])
    ('row 7', 'row 7, candidate 2')
    """
    if number < _FIRST_CANDIDATE_NUMBER:
        return f"row {number}"
    file_row, place = divmod(number - _FIRST_CANDIDATE_NUMBER, _PLACES)
    return f"row {file_row}, candidate {place}"


@dataclass(frozen=True)
class Chunk:
    """Some rows of a file or a frame, as named Arrow columns of raw cells.

    A chunk knows where its rows came from, so that an error can name the file, the row and the column. The
    functions in `cells` interpret its columns.

    >>> chunk = Chunk("log.csv", np.array([2, 3]), {"price": pa.array(["1.5", "cheap"])}, Dialect("click"))
    >>> len(chunk), chunk.part(1, 1).rows.tolist()
    (2, [3])
    >>> print(chunk.refuse("price", 1, "is not a number."))
    log.csv, row 3, column 'price': 'cheap' is not a number.
    """

    path: Path | str  # the file, or words such as "The frame"
    rows: np.ndarray  # [rows]: each row's line in a text file, or else its number; see `row_name`
    columns: dict[str, pa.Array]
    dialect: Dialect
    big: bool = False  # whether the file is large enough to repay loading the compiled kernels
    # The name of the side table that each joined column came from, by the column's folded name.
    joined: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: np.ndarray) -> "Chunk":
        """Return the rows at which the bool mask `keep`, of shape [rows], is true."""
        if keep.all():
            return self
        mask = pa.array(keep)
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        return replace(self, rows=self.rows[keep], columns=columns)

    def part(self, start: int, size: int) -> "Chunk":
        """Return at most `size` rows from position `start` on, without copying them."""
        columns = {name: cells.slice(start, size) for name, cells in self.columns.items()}
        return replace(self, rows=self.rows[start : start + size], columns=columns)

    def refuse(self, column: str, index: int, problem: str) -> UserError:
        """Return the error for the cell at position `index`. The caller raises it.

        The message names the cell's place and quotes it. `problem` completes the sentence, as in "is not a
        number."
        """
        cell = self.columns[column][index].as_py()
        shown = "an empty cell" if cell in (None, "") else repr(str(cell)[:SHOWN_CHARACTERS])
        place = f"{self.path}, {row_name(self.rows[index])}"
        if side := self.joined.get(fold_name(column)):
            return UserError(
                f"The side table {side}, column {column!r}, as joined to {place}: {shown} {problem}"
            )
        return UserError(f"{place}, column {column!r}: {shown} {problem}")

    def refuse_any(self, column: str, bad: np.ndarray | pa.Array, problem: str) -> None:
        """Raise the error of `refuse` for the first row at which the mask `bad` is true, if there is one."""
        index = pc.index(pa.array(bad), True).as_py()
        if index >= 0:
            raise self.refuse(column, index, problem)
