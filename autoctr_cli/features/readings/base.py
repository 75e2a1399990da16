"""The contract of a reading, which turns each cell of one column into a fixed number of 64-bit words."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.columns import Coded
    from autoctr_cli.features.encoding.encoder import Encoder


class Reading(ABC):
    """A frozen value that says how one column's cells are read. Features that share one share its result.

    A cell's result depends only on that cell and on the encoder. So training reads each distinct cell of a
    chunk once, and the runtime caches the result. An empty cell should give zeros.
    """

    column: str
    # Whether the column is known only together with the label, as a play time is. Rows to score then need not
    # have it. Its one word is the two float32 of an entry of `Events.outcome_values`.
    is_outcome: ClassVar[bool] = False

    @property
    @abstractmethod
    def width(self) -> int:
        """How many 64-bit words a cell gives."""

    @property
    def needs_text_model(self) -> bool:
        """Whether `read` uses `Encoder.text_model`, which a delivered model otherwise does without."""
        return False

    @abstractmethod
    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        """Return the result of each of the chunk's cells, as uint64 [rows, width]."""

    def suits(self, encoder: "Encoder") -> bool:
        """Tell whether an encoder has all that `read` needs, which one of other data may not."""
        return True

    def coded(self, encoder: "Encoder", chunk: Chunk) -> "Coded":
        """Return the result of each distinct cell of a joined chunk, and each row's index into those."""
        if self.is_outcome and self.column not in chunk.columns:
            return np.zeros((1, self.width), np.uint64), np.zeros(len(chunk), np.int32)
        return cells.by_value(chunk, self.column, lambda distinct, _: self.read(encoder, distinct))

    def of_chunk(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        """Return what `read` does, but read each distinct cell only once."""
        words, codes = self.coded(encoder, chunk)
        return words.take(codes, 0)
