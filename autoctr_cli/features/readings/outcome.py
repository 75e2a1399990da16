"""Read a column that is known only together with the label, such as a play time or a like."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells, durations
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.softening import softened

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder

_YES = ("true", "yes", "t", "y")
_NO = ("false", "no", "f", "n")


@dataclass(frozen=True)
class OutcomeCell(Reading):
    """A word of two float32: a 1, and the cell's `softened` number. A cell without a number gives zeros."""

    column: str
    bend: float

    is_outcome = True

    @property
    def width(self) -> int:
        return 1

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        return self.as_values(outcome_numbers(chunk, self.column)).view(np.uint64)

    def as_values(self, numbers: np.ndarray) -> np.ndarray:
        """Return this reading's `Events.outcome_values` [rows, 2] for numbers, which are NaN if missing."""
        values = np.column_stack([~np.isnan(numbers), softened(numbers, self.bend)])
        return np.nan_to_num(values).astype(np.float32)


def outcome_numbers(chunk: Chunk, column: str) -> np.ndarray:
    """Read a column as float64 [rows], with 1 for yes and 0 for no. Any other cell is NaN, and no error.

    The model does not need the column, so a bad cell in it is no reason to refuse a row.

    >>> from autoctr_cli.config.dialect import Dialect
    >>> raw = {"played": pa.array(["12.5", "Yes", "0,5", "", "long"])}
    >>> outcome_numbers(Chunk("log.csv", np.arange(5), raw, Dialect("click")), "played").tolist()
    [12.5, 1.0, 0.5, nan, nan]
    """
    text = _lower_case(chunk, column)
    if cells.is_duration_column(chunk.dialect, column):
        return durations.seconds(text)
    text = cells.with_minus_signs(text)
    text = pc.if_else(pc.is_in(text, pa.array(_YES)), "1", text)
    text = pc.if_else(pc.is_in(text, pa.array(_NO)), "0", text)
    has_decimal_comma = pc.match_substring_regex(text, cells.DECIMAL_COMMA)
    text = pc.if_else(has_decimal_comma, pc.replace_substring(text, ",", "."), text)
    numbers = pc.if_else(pc.match_substring_regex(text, cells.NUMBER), text, None).cast(pa.float64())
    return np.clip(numbers.to_numpy(zero_copy_only=False), -cells.LARGEST, cells.LARGEST)


def unreadable_outcomes(chunk: Chunk, column: str) -> np.ndarray:
    """Return a mask [rows] of the cells that are filled, and in which `outcome_numbers` finds no number."""
    is_missing = pc.is_in(_lower_case(chunk, column), pa.array(cells.MISSING_WORDS))
    return np.isnan(outcome_numbers(chunk, column)) & ~is_missing.to_numpy(zero_copy_only=False)


def _lower_case(chunk: Chunk, column: str) -> pa.Array:
    try:
        return pc.ascii_lower(cells.keys(chunk, column))
    except UserError:  # its type has no text form
        return pa.repeat("", len(chunk))
