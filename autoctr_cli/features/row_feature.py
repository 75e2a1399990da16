"""A feature that is computed from a row's own cells, and so keeps no state."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.events import Walk
from autoctr_cli.features.readings.base import Reading

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.columns import Coded
    from autoctr_cli.features.encoding.encoder import Encoder


class RowFeature(Feature):
    """Numbers that are computed from some `readings` of a row, as soon as the row is read.

    Only the numbers travel on through the memory, so the readings may be wide, as a list of 100 items is.
    """

    @abstractmethod
    def readings(self) -> tuple[Reading, ...]:
        """Return how the row's cells are read."""

    @abstractmethod
    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        """Return a number for each of `outputs` as [rows, outputs], with NaN for an unknown one.

        `parts` has for each of the `readings` some results [cells, width], and each row's index into them.
        """

    @property
    def width(self) -> int:
        """How many 64-bit words of `Events.values` its numbers take."""
        return len(self.outputs)

    def reads(self) -> Reads:
        return Reads(computed=[self])

    def of_chunk(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        """Return what `as_words` does for the rows of a joined chunk."""
        return self.as_words(encoder, [reading.coded(encoder, chunk) for reading in self.readings()])

    def as_words(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        """Return the result of `compute` as `Events.values` holds it: the bits of each float64."""
        return np.ascontiguousarray(self.compute(encoder, parts), np.float64).view(np.uint64)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        return walk.inputs.words_of(walk.questions.values, self).view(np.float64).astype(np.float32)
