"""Keep a vector for each of some texts, and find it by the text's hash."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import safetensors.numpy


@dataclass(frozen=True, eq=False)
class TextVectors:
    """A table of float16 vectors [texts, dimensions], in ascending order of the texts' `key_hashes`.

    >>> table = TextVectors.of([(np.uint64([9, 4]), np.float16([[0.5], [2.0]]))])
    >>> table.find(np.uint64([9, 5])).tolist()
    [1, -1]
    """

    hashes: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> "TextVectors":
        """Return the table of one or more pairs of hashes and vectors, which may be in any order."""
        hash_parts, vector_parts = zip(*parts, strict=True)
        hashes, firsts = np.unique(np.concatenate(hash_parts), return_index=True)
        return cls(hashes, np.concatenate(vector_parts)[firsts])

    @classmethod
    def from_bytes(cls, content: bytes) -> "TextVectors":
        """Read what `to_bytes` gave."""
        return cls(**safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        """Return the table as the content of a safetensors file."""
        return safetensors.numpy.save({"hashes": self.hashes, "vectors": self.vectors})

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Return the position of each of some hashes in the table, or -1 if it is not there."""
        return positions_in(self.hashes, hashes)


def positions_in(sorted_hashes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the position of each of some hashes among the sorted ones, or -1 if it is not among them."""
    if not len(sorted_hashes):
        return np.full(len(hashes), -1)
    positions = sorted_hashes.searchsorted(hashes)
    return np.where(sorted_hashes.take(positions, mode="clip") == hashes, positions, -1)
