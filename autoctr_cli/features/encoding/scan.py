"""Parse a log once, and park its columns in a spill file for the steps that fit and apply an encoder.

Each column of a chunk is kept dictionary-encoded: as its distinct values, and for each row a *code*, which is
an index into those values. Only a sample of the numbers stays in memory.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from autoctr_cli.config.labels import Labels
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.core.seeds import stream
from autoctr_cli.core.spill import Spill, Spilled
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.io.text import is_big
from autoctr_cli.data.schema.impressions import parts_of, row_weights, starts_a_row
from autoctr_cli.data.schema.label_values import values_in, values_to_keep
from autoctr_cli.data.schema.roles import Roles
from autoctr_cli.data.schema.splits import TRAIN, Log
from autoctr_cli.features.encoding.columns import Coded, Vocabulary
from autoctr_cli.features.encoding.request_counts import ChunkRequests, Waiting

_SAMPLE_ROWS = 200_000  # the most training rows on which the numeric columns are fitted
_SAMPLE_CELLS = 20_000_000  # if there are vectors, the sample shrinks to at most this many numbers
_SAMPLE_SLACK = 1.5  # the sample grows to this multiple of its size before it is cut, which saves sorting


@dataclass(frozen=True)
class ScannedChunk:
    """One parsed chunk, whose columns wait in the spill file.

    Attributes:
        rows: The rows' positions in SPLITS [rows], their labels [rows, labels], and their weights or None.
        numbers: The distinct values and the rows' codes of each entry of `Roles.numeric`.
        codes: The rows' codes of each entry of `Roles.fields`, with the length of each distinct cell if the
            cells are lists.
        keys: The keys of each field's distinct cells, with how many of the training rows have each. In a
            log of requests, the requests that are whole in this chunk are counted instead.
        waiting: Each field's keys in the other requests. It is empty unless there are training requests.
        texts: The distinct keys of the training rows in each of `Roles.texts`.
        longest: The most keys that any training row has in each field.
        training_rows: The number of training rows, where an aggregated row counts once.
        requests: `Encoded.requests` if the log has requests, and otherwise None.
        label_values: The values, in all the splits, of each label that has a `positive` rule.
        parts: `Rows.all_parts` if the log is aggregated, and otherwise None.
    """

    rows: Spilled[tuple[np.ndarray, np.ndarray, np.ndarray | None]]
    numbers: Spilled[list[tuple[np.ndarray, np.ndarray]]]
    codes: Spilled[list[tuple[np.ndarray, np.ndarray | None]]]
    keys: list[Spilled[tuple[pa.Array, np.ndarray]]]
    waiting: list[Spilled[Waiting]]
    texts: dict[str, Spilled[pa.Array]]
    longest: list[int]
    training_rows: int
    requests: Spilled[np.ndarray | None]
    label_values: dict[str, set[str]]
    parts: Spilled[np.ndarray | None]


@dataclass(frozen=True)
class Scan:
    """A parsed log, with everything that its encoder is fitted on."""

    roles: Roles
    pieces: list[ScannedChunk]  # in the order of the log
    sample: np.ndarray  # [sampled training rows, entries of `roles.numeric`], with NaN for a missing value
    big: bool  # whether a training file is large enough to repay loading the compiled kernels
    label_values: dict[str, tuple[str, ...]]  # as in `Encoder.label_values`


class ScannedField(NamedTuple):
    """A field of a scan whose vocabulary has been fitted."""

    position: int  # in `Roles.fields`
    vocabulary: Vocabulary
    ids: list[Spilled[np.ndarray]]  # for each of the scan's pieces, the ids of its `keys`


def scan_log(log: Log, roles: Roles, spill: Spill, threads: int) -> Scan:
    """Parse the labels, the weights and the columns with a role, in all the splits of a log.

    The result does not depend on the number of `threads` or on how the files are cut into chunks.
    """
    spec = log.spec
    sample = _RowSample(_sample_size(roles), width=len(roles.numeric))

    def parse(task: tuple[Chunk, np.ndarray, np.ndarray]) -> tuple[ScannedChunk, np.ndarray, np.ndarray]:
        """Return the scanned chunk, and the draws and the numbers of its rows that may enter the sample."""
        chunk, splits, draws = task
        piece, numbers = _scan_chunk(log, roles, chunk, splits, spill)
        picked = np.flatnonzero(draws < sample.threshold)
        picked_columns = [values[codes[picked]] for values, codes in numbers]
        return piece, draws[picked], np.reshape(picked_columns, (len(numbers), len(picked))).T

    # The random numbers are drawn here, in the order of the log, and not in the threads.
    chunks = log.chunks([*roles.columns, *filter(None, [spec.weight])])
    tasks = ((chunk, splits, sample.draw(_fitted_rows(chunk, splits))) for chunk, splits in chunks)
    pieces = []
    for piece, draws, picked_rows in ordered_map(parse, tasks, threads):
        pieces.append(piece)
        sample.add(draws, picked_rows)
    big = any(map(is_big, log.files["path"]))
    return Scan(roles, pieces, sample.rows(), big, _merged_label_values(spec.labels, pieces))


def _sample_size(roles: Roles) -> int:
    """Return how many training rows the sample of numbers holds at most."""
    has_vectors = len(set(roles.numeric)) < len(roles.numeric)
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(roles.numeric)) if has_vectors else _SAMPLE_ROWS


def _scan_chunk(
    log: Log, roles: Roles, chunk: Chunk, splits: np.ndarray, spill: Spill
) -> tuple[ScannedChunk, list[Coded]]:
    """Parse one chunk into the spill file. Its numeric columns are returned too, to be sampled."""
    labels = log.labels(chunk)
    rows = spill.put((splits, labels, row_weights(chunk, log.spec.weight)))
    label_values = {label.name: values_in(chunk, label) for label in log.spec.labels if label.positive}
    numbers = [_with_narrow_codes(*coded) for coded in cells.numeric_columns(chunk, roles.numeric)]
    training = np.flatnonzero(_fitted_rows(chunk, splits))
    requests = log.requests(chunk)
    training_requests = None
    if requests is not None and len(training):
        index = log.request_index()
        full_sizes = index.spans.sizes[index.find(chunk)[training]]
        training_requests = ChunkRequests.of(requests[training], full_sizes)
    waiting = []
    field_codes = []
    field_keys = []
    longest = []
    for name, reading in roles.fields:
        keys, codes = _with_narrow_codes(*cells.by_value(chunk, name, reading.keys))
        training_codes = codes.take(training)
        counts = np.bincount(training_codes, minlength=len(keys)).astype(np.int32)
        if keys.lengths is None:
            longest.append(1)
        else:
            longest.append(int(keys.lengths[counts > 0].max(initial=1)))
            counts = counts.repeat(keys.lengths)  # each item gets the count of its list
        if training_requests is not None:
            counts, waiting_keys = training_requests.count_keys(keys, training_codes, chunk.big)
            waiting.append(spill.put(waiting_keys))
        field_keys.append(spill.put((keys.values, counts)))
        field_codes.append((codes, keys.lengths))
    piece = ScannedChunk(
        rows=rows,
        numbers=spill.put(numbers),
        codes=spill.put(field_codes),
        keys=field_keys,
        waiting=waiting,
        texts={name: spill.put(_distinct_keys(chunk, name, training)) for name in roles.texts},
        longest=longest,
        training_rows=len(training),
        requests=spill.put(requests),
        label_values=label_values,
        parts=spill.put(parts_of(chunk)),
    )
    return piece, numbers


def _distinct_keys(chunk: Chunk, column: str, rows: np.ndarray) -> pa.Array:
    """Return the keys that a column has in some rows, in the order in which they first occur."""
    keys, codes = cells.by_value(chunk, column, cells.keys)
    return keys.take(pa.array(codes[rows]).unique())


def _merged_label_values(labels: Labels, pieces: list[ScannedChunk]) -> dict[str, tuple[str, ...]]:
    """Return `Encoder.label_values` from the values that each piece has."""
    merged = {}
    for label in labels:
        if label.positive:
            values = values_to_keep(label, (piece.label_values[label.name] for piece in pieces))
            if values:
                merged[label.name] = values
    return merged


def _fitted_rows(chunk: Chunk, splits: np.ndarray) -> np.ndarray:
    """Return a mask [rows] of the rows that the encoder is fitted on, which are those of training.

    An aggregated row counts by its first part alone, or a value would seem to recur by being in two parts.
    """
    return (splits == TRAIN) & starts_a_row(chunk)


def _with_narrow_codes(values: cells.T, codes: np.ndarray) -> tuple[cells.T, np.ndarray]:
    """Cast the codes to the narrowest integer type that holds them, which keeps the spill file small."""
    return values, codes.astype(np.min_scalar_type(len(values)))


class _RowSample:
    """A uniform sample of a stream of rows: each row draws a random number, and the smallest draws stay."""

    def __init__(self, size: int, width: int) -> None:
        self._size = size
        self.threshold = 1.0  # only a row whose draw is below this can still enter the sample
        self._draws = [np.empty(0)]
        self._rows = [np.empty((0, width))]
        self._rng = stream(0, "numeric sample")

    def draw(self, eligible: np.ndarray) -> np.ndarray:
        """Return a draw for each row of the mask `eligible`. The other rows get 1, which never enters."""
        draws = np.ones(len(eligible))
        draws[eligible] = self._rng.random(np.count_nonzero(eligible))
        return draws

    def add(self, draws: np.ndarray, rows: np.ndarray) -> None:
        """Offer some rows [rows, width] with their draws [rows]."""
        self._draws.append(draws)
        self._rows.append(rows)
        if sum(map(len, self._draws)) > _SAMPLE_SLACK * self._size:
            self._cut_to_size()
            self.threshold = self._draws[0][-1]

    def rows(self) -> np.ndarray:
        """Return the sample as [at most `size` rows, width], in ascending order of the draws."""
        self._cut_to_size()
        return self._rows[0]

    def _cut_to_size(self) -> None:
        draws = np.concatenate(self._draws)
        kept = np.argsort(draws)[: self._size]
        self._draws = [draws[kept]]
        self._rows = [np.concatenate(self._rows).take(kept, 0)]
