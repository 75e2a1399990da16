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
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events, output_names
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.encoding.surprises import surprises, tally
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import Staleness, overlap_notice, stale_notice, staleness_at
from autoctr_cli.features.memory.replay import Piece, replay
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class ScoringStats:
    """How many rows were scored, how new their values were, and how stale a live memory was."""

    rows: int
    unseen: dict[str, float]  # by column, the share of values that were rare or absent in training
    staleness: Staleness | None = None  # for the latest row, or in a replay for the first


class Scoring:
    """One pass over some files. The model stays as it is."""

    def __init__(self, model: Model, inputs: Sequence[Path], dialect: Dialect, hardware: Hardware) -> None:
        self._model, self._inputs, self._dialect, self._hardware = model, inputs, dialect, hardware
        self._rows, self._counts = 0, {v.name: np.zeros(3, np.int64) for v in model.encoder.categorical}
        self._respeller, self._remarked = Respeller(model.encoder, model.memory), set[tuple[str, str]]()
        self._warn = functools.cache(log.warning)
        self._staleness: Staleness | None = None
        self.outputs = output_names(model.encoder)

    def map(
        self,
        finish: Callable[[Chunk, np.ndarray], T],
        others: Sequence[str],
        verbatim: bool,
        outcomes: Outcomes | None = None,
    ) -> Iterator[T]:
        """Yield `finish` of each chunk and its probabilities [rows, labels]. A chunk has `others` too.

        With `verbatim`, those other columns are spelt as in the file, and a row of empty cells is scored too.
        """
        hardware, model = self._hardware, self._model
        carried = set(others) - set(model.encoder.joins.columns) if verbatim else set()
        with self._encoding(others, verbatim, outcomes) as (chunks, encode):
            # Chunks go side by side, and the cores that this leaves over work within each.
            most = min(hardware.threads, MAX_THREADS) if hardware.kind == "cpu" else 1
            first = list(itertools.islice(chunks, most))
            threads, chunks = max(1, len(first)), itertools.chain(iter(first), chunks)
            hardware = replace(hardware, threads=math.ceil(hardware.threads / threads))
            del first

            def score(numbered: tuple[int, Chunk]) -> tuple[T, int, dict[str, np.ndarray], Remarks]:
                hardware.activate()
                chunk, encoded = encode(*numbered, remarks := Remarks())
                counts = tally(model.encoder, encoded)
                remarks |= surprises(model.encoder, model.usual, chunk, counts)
                written = {name: raw for name, raw in numbered[1].columns.items() if name in carried}
                chunk = replace(chunk, columns=chunk.columns | written)
                result = finish(chunk, model.probabilities(encoded, hardware))
                return result, len(numbered[1]), counts, remarks

            for result, rows, counts, remarks in ordered_map(score, enumerate(chunks), threads):
                self._rows += rows
                self._counts = {name: total + counts[name] for name, total in self._counts.items()}
                for key in (key for key in remarks if key not in self._remarked):
                    self._remarked.add(key)
                    log.warning("%s", remarks[key])
                yield result

    def encoded(self, outcomes: Outcomes) -> Iterator[Encoded]:
        with self._encoding([], False, outcomes) as (chunks, encode):
            yield from (encode(number, chunk, {})[1] for number, chunk in enumerate(chunks))

    @contextlib.contextmanager
    def _encoding(
        self, others: Sequence[str], keep_blank: bool, outcomes: Outcomes | None
    ) -> Iterator[tuple[Iterator[Chunk], Callable[[int, Chunk, Remarks], tuple[Chunk, Encoded]]]]:
        """The chunks as the files have them, and what joins and encodes each by its number."""
        model, encoder, answers = self._model, self._model.encoder, None
        labelling = outcomes.columns if outcomes else ()
        wanted = list(dict.fromkeys([*encoder.read, *others, *labelling]))
        joins = encoder.joins.only(wanted)
        read = functools.partial(encoder.joins.unjoined, self._inputs, self._dialect, wanted, keep_blank)

        latest_times: list[int] = []  # of each chunk that is not replayed

        def joined(chunk: Chunk, remarks: Remarks) -> Chunk:
            chunk = joins.complete(self._respeller.respell(chunk, remarks), wanted)
            return outcomes.by_outcome(chunk) if outcomes else chunk

        def encode(number: int, chunk: Chunk, remarks: Remarks) -> tuple[Chunk, Encoded]:
            chunk = joined(chunk, remarks)
            if answers:
                return chunk, encoder.encode(chunk).with_memory(answers(number))
            encoded, latest = model.encode(chunk, self._warn)
            if latest is not None:
                latest_times.append(latest)
            return chunk, encoded

        with contextlib.ExitStack() as stack:
            if outcomes and model.memory and model.memory.design.lag:
                spill = Spill(stack.enter_context(tempfile.TemporaryFile()))
                pieces = [
                    spill.put(labelled_events(encoder, joined(chunk, {}), outcomes)) for chunk in read()
                ]
                answers = replay(self._memory_before(model.memory, pieces), pieces)[1] if pieces else None
            yield read(), encode
        if model.memory and latest_times:
            self._note_staleness(model.memory, max(latest_times))

    def _memory_before(self, memory: Memory, pieces: Sequence[Piece]) -> Memory:
        """The model's own, or for its test rows the one that those began with."""
        first = np.array([min(piece.get().times.min() for piece in pieces)])
        earlier = self._model.memory_before_test() if memory.precedes(first).any() else None
        if earlier and not earlier.precedes(first).any():
            log.info(
                "These rows overlap the test rows, so the replay starts from the memory before those. "
                "It does not count any test row that is not among them."
            )
            memory = earlier
        elif notice := overlap_notice(memory, first):
            self._warn(notice)
        self._note_staleness(memory, int(first[0]))
        return memory

    def _note_staleness(self, memory: Memory, moment: int) -> None:
        self._staleness = staleness_at(memory, moment)
        if notice := stale_notice(memory, moment):
            self._warn(notice)

    @property
    def scored(self) -> ScoringStats:
        """Of the rows so far."""
        unseen = {name: int(new) / max(int(of), 1) for name, (_, new, of) in self._counts.items()}
        return ScoringStats(self._rows, unseen, self._staleness)
