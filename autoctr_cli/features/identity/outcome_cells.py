"""Read the outcomes in a call of `observe`: those that come by themselves, and those beside impressions."""

from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.labels import label_position
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT, SECOND, row_moments
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import outcome_values
from autoctr_cli.features.encoding.placement import as_spelt
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.forms import InputForm
from autoctr_cli.features.identity.logged import LoneOutcomes, Marks, column_hashes, spelling_in
from autoctr_cli.features.identity.observed import ObservedOutcomes
from autoctr_cli.features.identity.scheme import IdentityScheme, is_among
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future


@dataclass(frozen=True)
class OutcomeReader:
    """Reads the labels of a call, and the times that it has for the entries of `dataset.outcomes`.

    Example::

        reader = OutcomeReader(encoder, ledger.scheme, respeller)
        observed = reader.lone_outcomes(chunk, form, form.key, memory, Remarks())
    """

    encoder: Encoder
    scheme: IdentityScheme
    respeller: Respeller

    def for_impressions(self, events: Events, chunk: Chunk, form: InputForm) -> Events:
        """Complete the labels of a chunk's impressions, which `events` has as far as they are columns.

        A label that the call lacks has no outcome so far. An outcome's time may come in the row of its
        impression, as after a left join.
        """
        if not all(form.labels):
            is_zero = [not column and self._starts_at_zero(label) for label, column in enumerate(form.labels)]
            events = events._replace(labels=np.where(is_zero, np.uint8(0), events.labels))
        if not (form.timed and self.scheme.time):
            return events
        labels = events.labels.copy()
        delays = np.zeros(labels.shape, np.int64)
        for file in self._files_meant(form):
            label = self._label_of(file)
            moments = self._moments(chunk, file.time)
            is_dated = moments != NO_MOMENT
            waits = np.where(is_dated, moments - events.times, 0)
            is_claimed = is_dated & (labels[:, label] == 1) if form.labels[label] else is_dated
            is_attributed = is_claimed & (waits >= 0) & (waits <= _window(file))
            labels[is_claimed, label] = is_attributed[is_claimed]
            delays[is_attributed, label] = waits[is_attributed]
        return events._replace(labels=labels, delays=delays if delays.any() else None)

    def lone_outcomes(
        self, chunk: Chunk, form: InputForm, key: int, memory: Memory, remarks: Remarks
    ) -> ObservedOutcomes:
        """Read rows that have only the outcome key at position `key`, and a label or an outcome's time."""
        scheme = self.scheme
        log_names = [as_spelt(self.encoder, name) for name in scheme.outcome_keys[key]]
        given_names = dict(zip(log_names, form.key_columns, strict=True))
        key_cells = {name: chunk.columns[given] for name, given in given_names.items()}
        keyed = self.respeller.respell(replace(chunk, columns=key_cells), remarks)
        for name, given in given_names.items():
            problem = "cannot say which impression this outcome belongs to. Give the impression's whole row."
            chunk.refuse_any(given, column_hashes(keyed, name) == NO_KEY, problem)
        marks = Marks.of(scheme, keyed)._replace(moments=self._moments(chunk, scheme.time))
        refuse_future(memory, chunk, np.where(marks.moments == NO_MOMENT, memory.newest, marks.moments))

        values = self.encoder.read_labels(chunk, form.labels)
        files = {self._label_of(file): file for file in self._files_meant(form)}
        parts = []
        earliest = marks.moments  # of any time that the row has, since NO_MOMENT is later than all
        for label, column in enumerate(form.labels):
            moments = self._moments(chunk, files[label].time) if label in files else marks.moments
            earliest = np.minimum(earliest, moments)
            label_values = values[:, label]
            if not column and label in files:
                label_values = _values_from_times(chunk, form, files[label], moments)
            is_news = label_values == 1 if self._starts_at_zero(label) else label_values != NOT_KNOWN
            outcomes = LoneOutcomes.of(marks.keys[:, key], moments, self._longest_window(label), label)
            parts.append(outcomes._replace(values=label_values).take(is_news))
        parts += self._outcome_values(chunk, marks.keys[:, key], earliest)
        return ObservedOutcomes(key, LoneOutcomes.join(parts), marks)

    def _outcome_values(self, chunk: Chunk, keys: np.ndarray, moments: np.ndarray) -> list[LoneOutcomes]:
        """Return the cells that lone outcomes have in the columns which the memory aggregates."""
        values = outcome_values(self.encoder, chunk)
        if values is None:
            return []
        label_count = len(self.encoder.labels)
        window = max(map(_window, self.encoder.dialect.outcomes), default=None)
        parts = []
        for position, (is_known, numbers) in enumerate(values.transpose(1, 2, 0)):
            outcomes = LoneOutcomes.of(keys, moments, window, label_count + position)
            parts.append(outcomes._replace(values=numbers).take(is_known > 0))
        return parts

    def _starts_at_zero(self, label: int) -> bool:
        """Say whether the label at this position is 0 in an impression until an outcome says otherwise."""
        open_labels = [*self.scheme.sparse_labels, *self.encoder.joins.columns]
        return not is_among(self.encoder.label_names[label], open_labels)

    def _files_meant(self, form: InputForm) -> list[OutcomeFile]:
        """Return the files of outcomes that the call's times are of. Several may share a column's name."""
        meant = []
        for file in form.timed:
            sharing = [other for other in form.timed if is_among(other.time, [file.time])]
            labels = {self._label_of(other) for other in sharing}
            if len(labels) == 1 or form.labels[self._label_of(file)]:
                meant.append(file)
            elif not any(form.labels[label] for label in labels):
                names = " or ".join(repr(self.encoder.label_names[label]) for label in sorted(labels))
                raise UserError(f"{file.time!r} is the time of several outcomes. Add the label: {names}.")
        return meant

    def _label_of(self, file: OutcomeFile) -> int:
        return label_position(file.label, self.encoder.label_names, "dataset.outcomes")

    def _longest_window(self, label: int) -> int | None:
        """Return the attribution window of the label at this position, or None if it has none."""
        files = (file for file in self.encoder.dialect.outcomes if self._label_of(file) == label)
        return max(map(_window, files), default=None)

    def _moments(self, chunk: Chunk, name: str | None) -> np.ndarray:
        """Return the times [rows] in a column, with NO_MOMENT for an empty cell or without the column."""
        column = spelling_in(chunk, name)
        if not column:
            return np.full(len(chunk), NO_MOMENT)
        return row_moments(chunk, column, self.scheme.calendar, required=False)


def _values_from_times(chunk: Chunk, form: InputForm, file: OutcomeFile, moments: np.ndarray) -> np.ndarray:
    """Return the values [rows] of a label without a column. It is 1 where its outcome has a time."""
    if not any(form.labels) and len(form.timed) == 1:
        chunk.refuse_any(file.time, moments == NO_MOMENT, f"is not a time. Give one, or add {file.label!r}.")
    return np.where(moments == NO_MOMENT, NOT_KNOWN, 1).astype(np.uint8)


def _window(file: OutcomeFile) -> int:
    return round(file.seconds * SECOND)
