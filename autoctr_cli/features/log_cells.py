"""Read the log's own cells of some stored rows again, so that a feature is judged as it will be computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from autoctr_cli.data.io.cells import by_value
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.splits import TRAIN, Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import label_delays
from autoctr_cli.features.memory.events import InputPart, Inputs
from autoctr_cli.features.readings.outcome import OutcomeCell, outcome_numbers

_VALID = 1  # that split's position in SPLITS


@dataclass(frozen=True, eq=False)
class LogCells:
    """The cells behind a store's training and validation rows. The log is read only once they are needed.

    A row's *place* is its position among the training rows, followed by the validation rows.

    Attributes:
        open_log: Returns the log, cut into the store's splits. It is picklable, so a worker can call it.
        train_rows: How many training rows the store has.
        outcomes: The columns that were left out of the features because they follow the click, or seem to.
        unencoded_dates: The columns of dates that give no field, but whose age a feature may read.
    """

    open_log: Callable[[], Log]
    train_rows: int
    outcomes: tuple[str, ...] = ()
    unencoded_dates: tuple[str, ...] = ()
    _latest: list["SelectedCells"] = field(default_factory=list, repr=False)  # which labels mostly share

    def select(self, encoder: Encoder, columns: Sequence[str], places: np.ndarray) -> "SelectedCells":
        """Return these `columns` of the rows at some ascending `places`."""
        for cells in self._latest:
            if np.array_equal(cells.places, places) and set(columns) <= set(cells.chunks[0].columns):
                return cells
        chunks = []
        chunk_places = []
        next_places = {TRAIN: 0, _VALID: self.train_rows}
        for chunk, splits in self.open_log().chunks(columns, train_only=places[-1] < self.train_rows):
            of_rows = np.full(len(chunk), -1)
            for split, start in next_places.items():
                rows = np.flatnonzero(splits == split)
                of_rows[rows] = start + np.arange(len(rows))
                next_places[split] = start + len(rows)
            is_selected = places.take(places.searchsorted(of_rows), mode="clip") == of_rows
            if is_selected.any():
                chunks.append(chunk.where(is_selected))
                chunk_places.append(of_rows[is_selected])
            if sum(map(len, chunks)) == len(places):
                break
        self._latest[:] = [SelectedCells(encoder, places, chunks, np.argsort(np.concatenate(chunk_places)))]
        return self._latest[0]


@dataclass(frozen=True, eq=False)
class SelectedCells:
    """Some rows of a log. Its methods return them in the order of their `places`."""

    encoder: Encoder
    places: np.ndarray
    chunks: Sequence[Chunk]
    order: np.ndarray  # of the chunks' rows, by place
    _words: dict[InputPart, np.ndarray] = field(default_factory=dict, repr=False)  # what has been read so far
    _outcomes: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def values(self, inputs: Inputs) -> np.ndarray:
        """Return `Events.values` for these inputs."""
        for part in inputs.parts:
            if part not in self._words:
                words = np.concatenate([part.of_chunk(self.encoder, chunk) for chunk in self.chunks])
                self._words[part] = words[self.order]
        no_words = np.empty((len(self.places), 0), np.uint64)
        return np.hstack([no_words, *(self._words[part] for part in inputs.parts)])

    def outcome_numbers(self, column: str) -> np.ndarray:
        """Return the numbers [rows] in one of `LogCells.outcomes`, with NaN for a cell that has none."""
        if column not in self._outcomes:
            parts = [np.take(*by_value(chunk, column, outcome_numbers)) for chunk in self.chunks]
            self._outcomes[column] = np.concatenate(parts)[self.order]
        return self._outcomes[column]

    def outcome_values(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray | None:
        """Return `Events.outcome_values` for these inputs, and for the rows at these positions."""
        readings = [reading for reading in inputs.outcomes if isinstance(reading, OutcomeCell)]
        values = [reading.as_values(self.outcome_numbers(reading.column)[rows]) for reading in readings]
        return np.stack(values, 1) if values else None

    def delays(self) -> np.ndarray:
        """Return `Events.delays`, with zeros where an outcome is known at its row's time."""
        names = self.encoder.label_names
        return np.concatenate([label_delays(self.encoder, chunk, names) for chunk in self.chunks])[self.order]
