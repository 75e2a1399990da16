"""Stream raw rows through a model, on all the cores."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.parallel import MAX_THREADS, ordered_map
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.io.reader import Chunk, read_chunks
from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.ensemble.model import Model
from autoctr_cli.model.hardware import Hardware

T = TypeVar("T")


@dataclass(frozen=True)
class ScoringStats:
    """How many rows were scored, and how new their values were."""

    rows: int
    unseen: dict[str, float]  # by column, the share of values that were rare or absent in training


class Scoring:
    """One pass over some files."""

    def __init__(self, model: Model, inputs: Sequence[Path], dialect: Dialect, hardware: Hardware) -> None:
        self._model, self._inputs, self._dialect, self._hardware = model, inputs, dialect, hardware
        self._rows, self._counts = 0, np.zeros((2, model.encoder.slots), np.int64)

    def map(
        self, finish: Callable[[Chunk, np.ndarray], T], others: Sequence[str], keep_blank: bool
    ) -> Iterator[T]:
        """`finish` of each chunk, which also has the `others` columns, and of its probabilities."""
        encoder, hardware = self._model.encoder, self._hardware
        wanted = list(dict.fromkeys([*encoder.columns, *others]))
        chunks: Iterator[Chunk] = (
            chunk for path in self._inputs for chunk in read_chunks(path, self._dialect, wanted, keep_blank)
        )
        # Chunks go side by side, and the cores that this leaves over work within each.
        most = min(hardware.threads, MAX_THREADS) if hardware.kind == "cpu" else 1
        first = list(itertools.islice(chunks, most))
        threads, chunks = max(1, len(first)), itertools.chain(iter(first), chunks)
        hardware = replace(hardware, threads=math.ceil(hardware.threads / threads))
        del first

        def score(chunk: Chunk) -> tuple[T, int, np.ndarray]:
            hardware.activate()
            encoded = encoder.encode(chunk)
            result = finish(chunk, self._model.probabilities(encoded, hardware))
            return result, len(chunk), _tally(encoder, encoded)

        for result, rows, counts in ordered_map(score, chunks, threads):
            self._rows, self._counts = self._rows + rows, self._counts + counts
            yield result

    @property
    def scored(self) -> ScoringStats:
        """Of the rows so far."""
        encoder, totals = self._model.encoder, dict[str, np.ndarray]()
        for field, span in zip(encoder.categorical, encoder.spans, strict=True):
            totals[field.name] = totals.get(field.name, 0) + self._counts[:, span].sum(1)
        return ScoringStats(self._rows, {name: float(new / max(of, 1)) for name, (new, of) in totals.items()})


def _tally(encoder: Encoder, encoded: Encoded) -> np.ndarray:
    """For each slot, its unseen values and all its values. The padding of a list is none."""
    values = np.full(encoder.slots, len(encoded.ids))
    for span in encoder.spans:
        later = slice(span.start + 1, span.stop)
        values[later] = np.count_nonzero(encoded.ids[:, later] != MISSING, axis=0)
    return np.array([np.count_nonzero(encoded.ids == UNKNOWN, axis=0), values])
