"""The one parse of a log. Each chunk's columns are put aside as distinct values and each row's code."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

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

_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 20_000_000  # the second holds where there are vectors


@dataclass(frozen=True)
class ScannedChunk:
    """A parsed chunk whose columns wait in the spill file."""

    rows: Spilled[tuple[np.ndarray, np.ndarray, np.ndarray | None]]  # positions in SPLITS, labels, weights
    numbers: Spilled[list[tuple[np.ndarray, np.ndarray]]]  # per numeric column: values and codes
    codes: Spilled[list[tuple[np.ndarray, np.ndarray | None]]]  # per field: codes, and the lengths of lists
    keys: list[Spilled[tuple[pa.Array, np.ndarray]]]  # likewise: keys and their counts in training rows
    longest: list[int]  # likewise: the most keys in a training row
    training_rows: int
    label_values: dict[str, set[str]]  # of each label that has a rule, in all the splits
    parts: Spilled[np.ndarray | None]  # of aggregated rows


@dataclass(frozen=True)
class Scan:
    """A parsed log, with all that its encoder is fitted on."""

    roles: Roles
    pieces: list[ScannedChunk]
    sample: np.ndarray  # [rows, numeric], of the training rows
    big: bool  # whether one of its files is
    label_values: dict[str, tuple[str, ...]]  # as the encoder keeps them


def scan_log(log: Log, roles: Roles, spill: Spill, threads: int) -> Scan:
    spec, files = log.spec, log.files
    columns = [*roles.columns, *filter(None, [spec.weight])]
    width = len(roles.numeric)
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // width) if len(set(roles.numeric)) < width else _SAMPLE_ROWS
    sample, pieces = _RowSample(size, width), []
    tasks = ((chunk, splits, sample.draw(_counted(chunk, splits))) for chunk, splits in log.chunks(columns))
    ruled = [label for label in spec.labels if label.positive]

    def put_aside(task: tuple[Chunk, np.ndarray, np.ndarray]) -> tuple[ScannedChunk, np.ndarray, np.ndarray]:
        chunk, splits, draws = task
        labels = log.labels(chunk)
        rows = spill.put((splits, labels, row_weights(chunk, spec.weight)))
        label_values = {label.name: values_in(chunk, label) for label in ruled}
        numbers = [_small(*each) for each in cells.numeric_columns(chunk, roles.numeric)]
        codes, keys, longest, training = [], [], [], np.flatnonzero(_counted(chunk, splits))
        for name, reading in roles.fields:
            found, column = _small(*cells.by_value(chunk, name, reading.keys))
            counts = np.bincount(column.take(training), minlength=len(found)).astype(np.int32)
            lengths = found.lengths
            longest.append(1 if lengths is None else int(lengths[counts > 0].max(initial=1)))
            keys.append(spill.put((found.values, counts if lengths is None else counts.repeat(lengths))))
            codes.append((column, lengths))
        picked = np.flatnonzero(draws < sample.bar)
        sampled = np.reshape([values[at[picked]] for values, at in numbers], (len(numbers), len(picked))).T
        piece = ScannedChunk(
            rows=rows,
            numbers=spill.put(numbers),
            codes=spill.put(codes),
            keys=keys,
            longest=longest,
            training_rows=len(training),
            label_values=label_values,
            parts=spill.put(parts_of(chunk)),
        )
        return piece, draws[picked], sampled

    for piece, draws, values in ordered_map(put_aside, tasks, threads):
        pieces.append(piece)
        sample.add(draws, values)
    kept_values = {
        label.name: seen
        for label in ruled
        if (seen := values_to_keep(label, (piece.label_values[label.name] for piece in pieces)))
    }
    return Scan(roles, pieces, sample.rows(), any(map(is_big, files["path"])), kept_values)


def _counted(chunk: Chunk, splits: np.ndarray) -> np.ndarray:
    """Return which rows the encoder is fitted on. A value does not recur by being in two parts of one row."""
    return (splits == TRAIN) & starts_a_row(chunk)


def _small(values: cells.T, codes: np.ndarray) -> tuple[cells.T, np.ndarray]:
    return values, codes.astype(np.min_scalar_type(len(values)))


class _RowSample:
    """A uniform sample of rows: those that drew the smallest random numbers."""

    def __init__(self, size: int, width: int) -> None:
        self._size = size
        self.bar = 1.0  # a row that drew more cannot be among them
        self._draws, self._rows = [np.empty(0)], [np.empty((0, width))]
        self._rng = stream(0, "numeric sample")

    def draw(self, eligible: np.ndarray) -> np.ndarray:
        draws = np.ones(len(eligible))
        draws[eligible] = self._rng.random(np.count_nonzero(eligible))
        return draws

    def add(self, draws: np.ndarray, rows: np.ndarray) -> None:
        self._draws.append(draws)
        self._rows.append(rows)
        if sum(map(len, self._draws)) > 1.5 * self._size:
            self.rows()
            self.bar = self._draws[0][-1]

    def rows(self) -> np.ndarray:
        draws = np.concatenate(self._draws)
        keep = np.argsort(draws)[: self._size]
        self._draws, self._rows = [draws[keep]], [np.concatenate(self._rows).take(keep, 0)]
        return self._rows[0]
