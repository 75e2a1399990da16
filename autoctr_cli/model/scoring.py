"""Stream the rows of files through a model, in bounded memory and on all the cores."""

import contextlib
import functools
import itertools
import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.parallel import MAX_THREADS, ordered_map
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema.request_index import RequestIndex
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events, outcome_remarks, output_names
from autoctr_cli.features.encoding.placement import placed, placement_columns, request_column, time_column
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.encoding.surprises import surprises, tally
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import Staleness, overlap_notice, stale_notice, staleness_at
from autoctr_cli.features.memory.replay import Answers, Piece, replay
from autoctr_cli.model.model import Model
from autoctr_cli.model.whole_requests import EncodedChunk, score_across_chunks
from autoctr_cli.nn.hardware import Hardware

log = logging.getLogger(__name__)

T = TypeVar("T")
# It takes a chunk's number, the raw chunk and the remarks to add to, and returns the joined and encoded rows.
_ChunkEncoder = Callable[[int, Chunk, Remarks], tuple[Chunk, Encoded]]


class Scored(NamedTuple):
    """What a model gives for the rows of a chunk."""

    probabilities: np.ndarray  # [rows, labels], as the rows were shown
    relevance: np.ndarray  # the same probabilities without what the rows' positions add
    requests: np.ndarray | None  # `Encoded.requests`, which hold across the chunks and the files
    positions: np.ndarray | None  # `Encoded.positions`


@dataclass(frozen=True)
class ScoringStats:
    """What `Scoring` has noticed about the rows that it scored.

    Attributes:
        rows: The number of rows.
        unseen: By categorical column, the share of its values that were rare or absent in training.
        staleness: How far a live memory lagged behind the latest row, or in a replay behind the first. It is
            None without a live memory.

    >>> stats = ScoringStats(rows=1000, unseen={"user": 0.4, "country": 0.0})
    >>> [column for column, share in stats.unseen.items() if share > 0.1]
    ['user']
    """

    rows: int
    unseen: dict[str, float]
    staleness: Staleness | None = None


class Scoring:
    """Scores the rows of some files, chunk by chunk. It never changes the model.

    If the rows have labels and the model has a live memory, they are *replayed*: each row sees the outcomes
    of the earlier ones, as it would have in serving. That takes one more pass over the files. So does
    finding their requests, whose rows may lie anywhere in the files.

    Attributes:
        outputs: The names under which the probabilities are written.

    Example::

        scoring = Scoring(model, [Path("new.csv")], model.encoder.dialect, Hardware(threads=4))
        parts = scoring.map(lambda chunk, scored: scored.probabilities, others=[], verbatim=False)
        probabilities = np.concatenate(list(parts))
        print(scoring.stats.unseen)
    """

    def __init__(self, model: Model, inputs: Sequence[Path], dialect: Dialect, hardware: Hardware) -> None:
        self.outputs = output_names(model.encoder)
        self._model = model
        self._inputs = inputs
        self._dialect = dialect
        self._hardware = hardware
        self._respeller = Respeller(model.encoder, model.memory)
        self._row_count = 0
        # Each column's `tally` so far: its rows without a value, its unseen values, and all its values.
        self._tallies = {field.name: np.zeros(3, np.int64) for field in model.encoder.categorical}
        self._logged_remarks: set[tuple[str, str]] = set()
        self._warn_once = functools.cache(log.warning)
        self._staleness: Staleness | None = None

    @property
    def stats(self) -> ScoringStats:
        """The statistics of the rows that `map` has scored so far."""
        unseen_shares = {
            name: int(unseen) / max(int(values), 1) for name, (_, unseen, values) in self._tallies.items()
        }
        return ScoringStats(self._row_count, unseen_shares, self._staleness)

    def map(
        self,
        finish: Callable[[Chunk, Scored], T],
        others: Sequence[str],
        verbatim: bool,
        outcomes: Outcomes | None = None,
    ) -> Iterator[T]:
        """Score each chunk, and yield what `finish` makes of it, in the order of the files.

        Args:
            finish: It is called with a chunk and its scores, perhaps on several threads.
            others: The columns that the chunk must have beside the model's own. The request and the
                position are found without being named.
            verbatim: Whether the output has to match the input line by line. The `others` are then spelt as
                in the file, and a row of empty cells is scored too.
            outcomes: The columns of the labels, if the rows have any. A live memory then replays the rows.
        """
        model = self._model
        verbatim_columns = set(others) - set(model.encoder.joins.columns) if verbatim else set()
        with self._encoding(others, verbatim, outcomes) as (chunks, encode, index):
            chunks, threads, hardware = _share_cores(chunks, self._hardware)
            blend = functools.partial(model.blend, hardware=hardware)

            def prepare(numbered: tuple[int, Chunk]) -> EncodedChunk:
                number, raw = numbered
                remarks = Remarks()
                joined, encoded = encode(number, raw, remarks)
                tallies = tally(model.encoder, encoded)
                remarks |= surprises(model.encoder, model.usual, joined, tallies)
                return EncodedChunk(raw, joined, encoded, tallies, remarks)

            def relevance_of(encoded: Encoded) -> np.ndarray:
                hardware.activate()
                return model.relevance(encoded, blend, model.calibrations)

            def complete(chunk: EncodedChunk, relevance: np.ndarray) -> tuple[EncodedChunk, T]:
                columns = chunk.raw.columns
                as_written = {name: cells for name, cells in columns.items() if name in verbatim_columns}
                joined = replace(chunk.joined, columns=chunk.joined.columns | as_written)
                return chunk, finish(joined, _scored(model, chunk.encoded, relevance))

            def score_row_wise(numbered: tuple[int, Chunk]) -> tuple[EncodedChunk, T]:
                chunk = prepare(numbered)
                return complete(chunk, relevance_of(chunk.encoded.alone()))

            results: Iterator[tuple[EncodedChunk, T]]
            if index and self._looks_across(outcomes):
                prepared = ordered_map(prepare, enumerate(chunks), threads)
                results = itertools.starmap(
                    complete, score_across_chunks(relevance_of, prepared, index, threads)
                )
            else:
                results = ordered_map(score_row_wise, enumerate(chunks), threads)
            for chunk, result in results:
                self._record(len(chunk.raw), chunk.tallies, chunk.remarks)
                yield result

    def encoded(self, outcomes: Outcomes) -> Iterator[Encoded]:
        """Yield the encoded chunks of labelled rows, exactly as `map` would score them.

        A request may have rows in several of them.
        """
        is_row_wise = self._model.looks_across and not self._looks_across(outcomes)
        with self._encoding(others=[], keep_blank=False, outcomes=outcomes) as (chunks, encode, _):
            for number, chunk in enumerate(chunks):
                _, encoded = encode(number, chunk, Remarks())
                yield encoded.alone() if is_row_wise else encoded

    def _looks_across(self, outcomes: Outcomes | None) -> bool:
        """Say whether the rows of a request are scored together."""
        if not self._model.looks_across:
            return False
        # Which rows such an input holds depends on their labels, so a request's other rows would betray them.
        if outcomes and (outcomes.impressions or outcomes.negative_rate < 1):
            self._warn_once(
                "The input's rows are aggregated or sampled, so its requests are not what was shown. Each "
                "row is scored by itself."
            )
            return False
        return True

    def _record(self, row_count: int, tallies: dict[str, np.ndarray], remarks: Remarks) -> None:
        """Add a scored chunk to the statistics, and log each kind of remark on a column only once."""
        self._row_count += row_count
        self._tallies = {name: total + tallies[name] for name, total in self._tallies.items()}
        for key, message in remarks.items():
            if key not in self._logged_remarks:
                self._logged_remarks.add(key)
                log.warning("%s", message)

    @contextlib.contextmanager
    def _encoding(
        self, others: Sequence[str], keep_blank: bool, outcomes: Outcomes | None
    ) -> Iterator[tuple[Iterator[Chunk], _ChunkEncoder, RequestIndex | None]]:
        """Provide the files' raw chunks, a function that encodes one on any thread, and their requests.

        A replay is run before the block begins. Its results wait in a temporary file until the block ends.
        """
        model = self._model
        encoder = model.encoder
        outcome_columns = outcomes.columns if outcomes else ()
        needed = [*encoder.joined_columns, *others, *outcome_columns]
        replayed_memory = model.memory if outcomes and model.memory and model.memory.design.lag else None
        aggregated = replayed_memory.design.inputs.outcome_columns if replayed_memory else ()
        welcome = [name for name in (*placement_columns(encoder), *aggregated) if name not in needed]
        optional = self._present(welcome, needed)
        wanted = list(dict.fromkeys([*needed, *optional]))
        joins = encoder.joins.only(wanted)
        dialect = replace(self._dialect, optional=(*self._dialect.optional, *optional))
        read_chunks = functools.partial(encoder.joins.read_unjoined, self._inputs, dialect, wanted)
        index = self._index(read_chunks) if request_column(encoder) in joins.sources(wanted) else None
        if model.looks_across and not index:
            self._warn_once(
                f"The input has no column {request_column(encoder)!r}, so each row is scored by itself. The "
                "model is more accurate if it knows which rows were shown together."
            )
        labels = [name for name in outcomes.labels if name] if outcomes else []
        replayed: Answers | None = None  # the memory's features of each chunk, by its number
        latest_times: list[int] = []  # of each chunk, unless the rows are replayed

        def joined(chunk: Chunk, remarks: Remarks) -> Chunk:
            if index:
                chunk = index.mark(chunk, labels)
            chunk = joins.complete(self._respeller.respell(chunk, remarks), wanted)
            return outcomes.by_outcome(chunk) if outcomes else chunk

        def encode(number: int, chunk: Chunk, remarks: Remarks) -> tuple[Chunk, Encoded]:
            chunk = joined(chunk, remarks)
            if replayed:
                remarks |= outcome_remarks(encoder, chunk) | encoder.joins.stale_notices(chunk)
                return chunk, placed(encoder, chunk, encoder.encode(chunk)).with_memory(replayed(number))
            encoded, latest = model.encode(chunk, self._warn_once)
            if latest is not None:
                latest_times.append(latest)
            return chunk, encoded

        with contextlib.ExitStack() as stack:
            if outcomes and replayed_memory:
                spill = Spill(stack.enter_context(tempfile.TemporaryFile()))
                pieces = [
                    spill.put(labelled_events(encoder, joined(chunk, Remarks()), outcomes))
                    for chunk in read_chunks(keep_blank)
                ]
                if pieces:
                    _, replayed = replay(self._memory_to_replay_from(replayed_memory, pieces), pieces)
            yield read_chunks(keep_blank), encode, index
        if model.memory and latest_times:
            self._note_staleness(model.memory, max(latest_times))

    def _present(self, names: Sequence[str], needed: Sequence[str]) -> list[str]:
        """Return those of the `names` that any of the files has. The `needed` ones help to find a header."""
        if not names:
            return []
        expected = self._model.encoder.joins.sources(needed)
        in_files = {
            fold_name(name) for path in self._inputs for name in column_names(path, self._dialect, expected)
        }
        return [name for name in names if fold_name(name) in in_files]

    def _index(self, read_chunks: Callable[[bool], Iterator[Chunk]]) -> RequestIndex:
        """Find the requests in the files. `read_chunks` is told whether to keep the rows of empty cells."""
        encoder = self._model.encoder
        # Keeping those rows here would repeat the warning about them, so one row without cells stands in.
        blank_row = Chunk("", np.zeros(1, np.int64), {}, self._dialect)
        return RequestIndex.of(
            lambda: itertools.chain(read_chunks(False), [blank_row]),
            request_column(encoder) or "",
            time_column(encoder),
        )

    def _memory_to_replay_from(self, memory: Memory, pieces: Sequence[Piece]) -> Memory:
        """Return the model's memory, or the one from before its test rows if only that is old enough.

        A memory that is newer than the first row may already hold that row's label, which gets a warning.
        """
        first_time = np.array([min(piece.get().times.min() for piece in pieces)])
        before_test = self._model.memory_before_test() if memory.precedes(first_time).any() else None
        if before_test and not before_test.precedes(first_time).any():
            log.info(
                "These rows overlap the test rows in time, so the memory's click counts start as they were "
                "before the test rows. Test rows that are not in this input are not counted."
            )
            memory = before_test
        elif notice := overlap_notice(memory, first_time):
            self._warn_once(notice)
        self._note_staleness(memory, int(first_time[0]))
        return memory

    def _note_staleness(self, memory: Memory, moment: int) -> None:
        """Record how far the memory lags behind a row of this time, and warn if that is too far."""
        self._staleness = staleness_at(memory, moment)
        if notice := stale_notice(memory, moment):
            self._warn_once(notice)


def _scored(model: Model, encoded: Encoded, relevance: np.ndarray) -> Scored:
    """Return the scores of some rows, given their `Model.relevance`."""
    as_shown = model.in_real_traffic(model.as_shown(relevance, encoded.positions))
    has_positions = encoded.positions is not None
    without_positions = model.in_real_traffic(model.as_shown(relevance, None)) if has_positions else as_shown
    return Scored(as_shown, without_positions, encoded.requests, encoded.positions)


def _share_cores(chunks: Iterator[Chunk], hardware: Hardware) -> tuple[Iterator[Chunk], int, Hardware]:
    """Decide how many chunks are scored side by side, and give each its share of the cores.

    It reads a few chunks ahead, so that a file of a single chunk gets all the cores for that one.

    Returns:
        All the chunks, the number of threads that score them, and the hardware for each thread.
    """
    max_threads = min(hardware.threads, MAX_THREADS) if hardware.kind == "cpu" else 1
    read_ahead = list(itertools.islice(chunks, max_threads))
    threads = max(1, len(read_ahead))
    # `chain` would hold on to a list to the end, whereas an iterator frees it once it is used up.
    all_chunks = itertools.chain(iter(read_ahead), chunks)
    return all_chunks, threads, replace(hardware, threads=math.ceil(hardware.threads / threads))
