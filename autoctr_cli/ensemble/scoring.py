"""Stream raw rows through a model, on all the cores."""

import contextlib
import functools
import itertools
import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.parallel import MAX_THREADS, ordered_map
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.memory.events import Events
from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.memory.notices import timing_notice
from autoctr_cli.data.memory.replay import Piece, replay
from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.ensemble.model import Model
from autoctr_cli.model.hardware import Hardware

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class ScoringStats:
    """How many rows were scored, and how new their values were."""

    rows: int
    unseen: dict[str, float]  # by column, the share of values that were rare or absent in training


@dataclass(frozen=True)
class Outcomes:
    """Where an input has its labels, from which a live memory learns as the rows go by."""

    label: str
    weight: str | None
    negative_rate: float


class Scoring:
    """One pass over some files. The model stays as it is."""

    def __init__(self, model: Model, inputs: Sequence[Path], dialect: Dialect, hardware: Hardware) -> None:
        self._model, self._inputs, self._dialect, self._hardware = model, inputs, dialect, hardware
        self._rows, self._counts = 0, np.zeros((2, model.encoder.slots), np.int64)
        self._warn = functools.cache(log.warning)

    def map(
        self,
        finish: Callable[[Chunk, np.ndarray], T],
        others: Sequence[str],
        keep_blank: bool,
        outcomes: Outcomes | None = None,
    ) -> Iterator[T]:
        """`finish` of each chunk, which also has the `others` columns, and of its probabilities."""
        hardware = self._hardware
        with self._encoding(others, keep_blank, outcomes) as (chunks, encode):
            # Chunks go side by side, and the cores that this leaves over work within each.
            most = min(hardware.threads, MAX_THREADS) if hardware.kind == "cpu" else 1
            first = list(itertools.islice(chunks, most))
            threads, chunks = max(1, len(first)), itertools.chain(iter(first), chunks)
            hardware = replace(hardware, threads=math.ceil(hardware.threads / threads))
            del first

            def score(numbered: tuple[int, Chunk]) -> tuple[T, int, np.ndarray]:
                hardware.activate()
                chunk, encoded = numbered[1], encode(*numbered)
                result = finish(chunk, self._model.probabilities(encoded, hardware))
                return result, len(chunk), _tally(self._model.encoder, encoded)

            for result, rows, counts in ordered_map(score, enumerate(chunks), threads):
                self._rows, self._counts = self._rows + rows, self._counts + counts
                yield result

    def encoded(self, outcomes: Outcomes) -> Iterator[Encoded]:
        with self._encoding([], False, outcomes) as (chunks, encode):
            yield from itertools.starmap(encode, enumerate(chunks))

    @contextlib.contextmanager
    def _encoding(
        self, others: Sequence[str], keep_blank: bool, outcomes: Outcomes | None
    ) -> Iterator[tuple[Iterator[Chunk], Callable[[int, Chunk], Encoded]]]:
        """The chunks, and what encodes each by its number."""
        model, encoder = self._model, self._model.encoder
        labelling = filter(None, [outcomes.label, outcomes.weight]) if outcomes else ()
        wanted = [*encoder.read, *others, *labelling]
        read = functools.partial(encoder.joins.read, self._inputs, self._dialect, wanted, keep_blank)
        if not (outcomes and model.memory and model.memory.design.lag):
            yield read(), lambda _, chunk: model.encode(chunk, self._warn)
            return
        with tempfile.TemporaryFile() as scratch:
            spill = Spill(scratch)
            pieces = [spill.put(labelled_events(encoder, chunk, outcomes)) for chunk in read()]
            answers = replay(self._memory_before(model.memory, pieces), pieces)[1] if pieces else None
            yield read(), lambda number, chunk: encoder.encode(chunk).with_recalled(answers(number))  # type: ignore[misc]

    def _memory_before(self, memory: Memory, pieces: Sequence[Piece]) -> Memory:
        """The model's own, or for its test rows the one that those began with."""
        first = np.array([min(piece.get().times.min() for piece in pieces)])
        earlier = self._model.memory_before_test() if memory.precedes(first).any() else None
        if earlier and not earlier.precedes(first).any():
            log.info("These rows overlap the test rows, so the replay starts from the memory before those.")
            return earlier
        if notice := timing_notice(memory, first):
            self._warn(notice)
        return memory

    @property
    def scored(self) -> ScoringStats:
        """Of the rows so far."""
        encoder, totals = self._model.encoder, dict[str, np.ndarray]()
        for field, span in zip(encoder.categorical, encoder.spans, strict=True):
            totals[field.name] = totals.get(field.name, 0) + self._counts[:, span].sum(1)
        return ScoringStats(self._rows, {name: float(new / max(of, 1)) for name, (new, of) in totals.items()})


def labelled_events(encoder: Encoder, chunk: Chunk, outcomes: Outcomes) -> Events:
    weights = cells.weights(chunk, outcomes.weight) if outcomes.weight else None
    labels = encoder.labels(chunk, outcomes.label)
    return encoder.events(chunk, needs_times=True).labelled(labels, weights, outcomes.negative_rate)


def _tally(encoder: Encoder, encoded: Encoded) -> np.ndarray:
    """For each slot, its unseen values and all its values. The padding of a list is none."""
    values = np.full(encoder.slots, len(encoded.ids))
    for span in encoder.spans:
        later = slice(span.start + 1, span.stop)
        values[later] = np.count_nonzero(encoded.ids[:, later] != MISSING, axis=0)
    return np.array([np.count_nonzero(encoded.ids[:, : encoder.slots] == UNKNOWN, axis=0), values])
