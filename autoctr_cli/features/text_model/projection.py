"""Reduce a sentence encoder's vectors to their leading principal components."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

COMPONENTS = 64  # on news titles, their cosine ranked as well as that of all 384 dimensions

_LEAST_VARIANCE = 1e-7  # along an axis; less is the rounding of float16, or no variance at all


@dataclass(frozen=True, eq=False)
class Projection:
    """The mean of some texts' vectors, and the axes along which those vary most.

    All texts of one log have much in common, and centring takes that out of their cosines.

    >>> vectors = np.float16([[1.0, 0.5], [0.0, 0.5]])
    >>> Projection.fit(vectors).apply(vectors)[:, :2].tolist()
    [[0.5, 0.0], [-0.5, 0.0]]
    """

    mean: np.ndarray  # float32 [dimensions]
    axes: np.ndarray  # float32 [COMPONENTS, dimensions], with zeros beyond those along which the texts vary

    @classmethod
    def fit(cls, vectors: np.ndarray) -> "Projection":
        """Return the projection of vectors [texts, dimensions]. A vector of zeros is no text."""
        centred = vectors[vectors.any(1)].astype(np.float64)
        count = max(len(centred), 1)
        mean = centred.sum(0) / count
        centred -= mean
        variances, directions = np.linalg.eigh(centred.T @ centred / count)
        leading = directions.T[variances > _LEAST_VARIANCE][::-1][:COMPONENTS]
        axes = np.zeros((COMPONENTS, len(mean)), np.float32)
        for position, axis in enumerate(leading):
            axes[position] = axis * np.sign(axis[np.abs(axis).argmax()])  # LAPACK may give either sign
        return cls(mean.astype(np.float32), axes)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Projection":
        """Read what `to_bytes` gave."""
        return cls(**safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        """Return the projection as the content of a safetensors file."""
        return safetensors.numpy.save({"mean": self.mean, "axes": self.axes})

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Return the components of vectors [texts, dimensions] as float16. Zeros stay zeros."""
        # A matrix product would start threads, and would round a row by how many others it comes with.
        components = np.einsum("td,cd->tc", vectors.astype(np.float32) - self.mean, self.axes)
        return np.where(vectors.any(1, keepdims=True), components, 0).astype(np.float16)
