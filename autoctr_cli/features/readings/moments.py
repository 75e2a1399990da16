"""Read a cell as a point in time. `serving/runtime/clock.py` has a shortcut that must give the same words."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.keys import are_unreadable, as_moments
from autoctr_cli.features.readings.base import Reading

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder


@dataclass(frozen=True)
class Moment(Reading):
    """The bits of a cell's time as int64 microseconds, which is NO_MOMENT if the cell is no time.

    With `is_local`, it is what the clock in the model's time zone showed, and otherwise a Unix time.
    """

    column: str
    is_local: bool = False

    @property
    def width(self) -> int:
        return 1

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        read_seconds = times.clock_readings if self.is_local else times.seconds
        seconds = read_seconds(chunk, self.column)
        return as_moments(np.where(are_unreadable(seconds), np.nan, seconds)).view(np.uint64)[:, None]
