"""Read what a cell says about an item as a short vector, so that two cells have a cosine.

A category, a list or a text is a sparse vector. It is held as uint32 *terms* in descending order, padded with
zeros. A term has 24 bits of a value's hash, and then 8 bits of its weight. A vector of numbers is dense, and
is held as int8. So is a text's *embedding*, which is its components from the encoder's text model. Both kinds
are scaled so that their largest entry fills its 8 bits.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import NO_KEY, key_hashes, row_keys
from autoctr_cli.data.schema.words import split_words
from autoctr_cli.features.readings.base import Reading

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder

MAX_TERMS = 32  # of a list or a text; the heaviest are kept
MAX_DIMENSIONS = 1024
WEIGHT_BITS = 8
FULL_WEIGHT = (1 << WEIGHT_BITS) - 1

_TERMS_IN_A_WORD = 2
_DIMENSIONS_IN_A_WORD = 8
_HASH_MIX = np.uint64(0x9E3779B97F4A7C15)  # spreads a hash's low bits into its top ones
_DROPPED_BITS = np.uint64(40)


@dataclass(frozen=True)
class Content(Checked, Reading):
    """One column's cells as vectors.

    >>> import pyarrow as pa
    >>> from autoctr_cli.config.dialect import Dialect
    >>> chunk = Chunk("log.csv", np.arange(2), {"tags": pa.array(["a|b|c", ""])}, Dialect("click"))
    >>> tags = Content("tags", "list", size=4)
    >>> np.count_nonzero(tags.entries(tags.read(None, chunk)), axis=1).tolist()
    [3, 0]
    """

    column: str
    kind: Literal["category", "list", "words", "vector", "embedding"] = "category"
    size: Annotated[int, Field(ge=1, le=MAX_DIMENSIONS)] = 1  # the most terms, or the dimensions

    @property
    def is_dense(self) -> bool:
        """Whether a cell is held as numbers, and not as terms."""
        return self.kind in ("vector", "embedding")

    @property
    def needs_text_model(self) -> bool:
        return self.kind == "embedding"

    @property
    def width(self) -> int:
        return math.ceil(self.size / (_DIMENSIONS_IN_A_WORD if self.is_dense else _TERMS_IN_A_WORD))

    def describe(self) -> str:
        """Return how a feature's description names what is compared."""
        if self.kind == "embedding":
            return f"the meaning of {self.column}"
        return f"the words of {self.column}" if self.kind == "words" else self.column

    def entries(self, words: np.ndarray) -> np.ndarray:
        """Return results of `read` [..., width] as their uint32 terms or their int8 numbers."""
        return np.ascontiguousarray(words).view(np.int8 if self.is_dense else np.uint32)

    def suits(self, encoder: "Encoder") -> bool:
        if self.kind == "words":
            return self.column in encoder.texts
        if self.kind == "embedding":
            return self.column in encoder.texts and encoder.text_model is not None
        return self.kind != "vector" or encoder.numbers.get(self.column) == self.size

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        match self.kind:
            case "category":
                hashes = row_keys(chunk, self.column)
                rows = np.flatnonzero(hashes != NO_KEY)
                return self._sparse(hashes[rows], rows, np.ones(len(rows)), len(chunk))
            case "list":
                items, rows = cells.items(chunk, self.column)
                return self._sparse(key_hashes(items), rows, np.ones(len(rows)), len(chunk))
            case "words":
                words, rows = split_words(cells.keys(chunk, self.column))
                weights = encoder.texts[self.column].of_words(words)
                return self._sparse(key_hashes(words), rows, weights, len(chunk))
            case "embedding":
                assert encoder.text_model
                embeddings = encoder.text_model.components(cells.keys(chunk, self.column))
                return self._dense(embeddings[:, : self.size].astype(np.float32))
            case "vector":
                components = cells.numeric_columns(chunk, [self.column] * self.size)
                return self._dense(np.column_stack([values[codes] for values, codes in components]))

    def _sparse(self, hashes: np.ndarray, rows: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        """Return `count` cells from the hash, the cell and the weight of each of their values.

        A value counts once in a cell, and the order of a cell's values does not matter.
        """
        terms = as_terms(hashes)
        _, firsts = np.unique(rows.astype(np.int64) << 32 | terms, return_index=True)
        heaviest_first = firsts[np.lexsort((-weights[firsts], rows[firsts]))]
        rows = rows[heaviest_first]
        weights = weights[heaviest_first]
        first_of_cell = rows.searchsorted(rows)
        places = np.arange(len(rows)) - first_of_cell
        scaled = np.round(FULL_WEIGHT * weights / weights[first_of_cell]).clip(min=1).astype(np.uint32)
        weighted = terms[heaviest_first] - np.uint32(FULL_WEIGHT) + scaled
        matrix = np.zeros((count, self.width * _TERMS_IN_A_WORD), np.uint32)
        is_kept = places < self.size
        matrix[rows[is_kept], places[is_kept]] = weighted[is_kept]
        matrix.sort(1)
        return np.ascontiguousarray(matrix[:, ::-1]).view(np.uint64)

    def _dense(self, vectors: np.ndarray) -> np.ndarray:
        """Return cells from their numbers [cells, size], of which a missing one counts as 0."""
        vectors = np.nan_to_num(vectors)
        largest = np.abs(vectors).max(1, keepdims=True)
        matrix = np.zeros((len(vectors), self.width * _DIMENSIONS_IN_A_WORD), np.int8)
        matrix[:, : self.size] = np.round(np.iinfo(np.int8).max * vectors / np.where(largest > 0, largest, 1))
        return matrix.view(np.uint64)


def as_terms(hashes: np.ndarray) -> np.ndarray:
    """Return the uint32 term of each 64-bit hash, at full weight. Stored memories hold these terms."""
    short_hashes = (hashes * _HASH_MIX >> _DROPPED_BITS).astype(np.uint32)
    return short_hashes << np.uint32(WEIGHT_BITS) | np.uint32(FULL_WEIGHT)
