"""Read a cell as its hash or as its number, which is what most features need of it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import key_hashes
from autoctr_cli.features.readings.base import Reading

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder


@dataclass(frozen=True)
class CellHash(Reading):
    """The hash of a cell's key, or NO_KEY if the cell is empty."""

    column: str

    @property
    def width(self) -> int:
        return 1

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        return key_hashes(cells.keys(chunk, self.column))[:, None]


@dataclass(frozen=True)
class CellNumber(Reading):
    """The bits of a cell's number as a float64, which is NaN if the cell is empty."""

    column: str

    @property
    def width(self) -> int:
        return 1

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        return cells.numbers(chunk, self.column).astype(np.float64).view(np.uint64)[:, None]
