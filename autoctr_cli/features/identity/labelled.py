"""Read the impressions or the outcomes that a program gives to `observe`, as dicts or as a table."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import DictReader, Row, as_chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT, SECOND, row_moments
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.forms import InputForm, InputForms
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.logged import LoneOutcomes, Marks, column_hashes, spelling_in
from autoctr_cli.features.identity.observed import Observed, ObservedOutcomes, ObservedRows
from autoctr_cli.features.identity.scheme import IdentityScheme, is_among
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future

# Callers choose the keys of their rows, and each key costs a pass over the rows. These two bound that work.
_MAX_EXTRA_COLUMNS = 256
_MAX_SPELLINGS = 256  # of one column's name
_UNSAMPLED = 1.0  # the `negative_rate` of live traffic, which has all its non-clicks


class LabelledReader:
    """A reader that turns the rows of one call of `observe` into an `Observed`.

    *Extra* columns, which the model does not know, are read too, because they help to identify the rows.

    Attributes:
        forms: Says which columns a call must have, and which are welcome.
        needed: The columns of impressions with all their labels: those that the memory reads, and the labels.

    Example::

        reader = LabelledReader(encoder, ledger.scheme, Respeller(encoder, memory))
        rows = [{"time": "2024-05-01 12:00", "user": "u1", "item": "i7", "click": 1}]
        observed = reader.of_dicts(rows, memory, Remarks())
    """

    def __init__(self, encoder: Encoder, scheme: IdentityScheme, respeller: Respeller) -> None:
        self._encoder = encoder.for_memory()
        self._scheme = scheme
        self._respeller = respeller
        self.forms = InputForms(encoder, scheme)
        self.needed = [*self.forms.of_memory, *encoder.outcome_columns]
        self._dict_reader = functools.cache(
            functools.partial(DictReader, encoder.dialect, welcome=self.forms.welcome)
        )
        self._folded_model_columns = set(map(fold_name, [*self.forms.welcome, *self.needed]))
        # A mask [labels] of those that are 0 in an impression until an outcome says otherwise.
        open_labels = [*scheme.sparse_labels, *encoder.joins.columns]
        self._starts_at_zero = np.array([not is_among(name, open_labels) for name in encoder.label_names])

    def without_extra_columns(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows without their extra columns, and with the model's spelling of each name."""
        columns = self._dict_reader(self.forms.of(_keys_of(rows)).needed).columns(rows, {})
        # A column may come as a single cell that all rows share, which is then repeated.
        full_columns = (cells * (len(rows) // len(cells)) for cells in columns.values())
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*full_columns, strict=True)]

    def of_dicts(self, rows: Sequence[Row], memory: Memory, remarks: Remarks) -> Observed:
        """Read rows that are dicts. Keys that differ only in case or spacing name the same column.

        `memory` and `remarks` are used as in `of_chunk`.
        """
        dialect = self._encoder.dialect
        keys = _keys_of(rows)
        spellings: dict[str, list[str]] = {}
        for key in keys:
            spellings.setdefault(fold_name(key), []).append(key)

        def fetch_column(name: str) -> pa.Array:
            first_spelling, *other_spellings = spellings[fold_name(name)][:_MAX_SPELLINGS]
            cells = [row.get(first_spelling) for row in rows]
            for spelling in other_spellings:
                cells = [row.get(spelling, cell) for row, cell in zip(rows, cells, strict=True)]
            return as_chunk({name: cells}, len(rows), dialect).columns[name]

        form = self.forms.of(keys)
        chunk = as_chunk(self._dict_reader(form.needed).columns(rows, {}), len(rows), dialect)
        return self.of_chunk(chunk, form, keys, fetch_column, memory, remarks)

    def of_chunk(
        self,
        chunk: Chunk,
        form: InputForm,
        names: Sequence[str],
        fetch_column: Callable[[str], pa.Array],
        memory: Memory,
        remarks: Remarks,
    ) -> Observed:
        """Read the rows of one whole input.

        Args:
            chunk: The columns that the `form` needs and the welcome ones, with the rows numbered from 0.
            form: What `forms` makes of the `names`.
            names: The names of all the input's columns.
            fetch_column: Given one of `names`, returns that column. It is called for the extra columns.
            memory: The memory that the rows are meant for. It is not changed, but rows that are dated far
                beyond it are refused.
            remarks: Collects what the user should be told about how the cells were read.
        """
        if form.key is not None:
            return self._outcomes(chunk, form, form.key, memory, remarks)
        joined = intake.respell_and_join(self._encoder, self._respeller, chunk, remarks)
        identifying = self._scheme.identifying(names)
        extra = sorted(name for name in identifying if fold_name(name) not in self._folded_model_columns)
        columns = dict(joined.columns)
        for name in extra[:_MAX_EXTRA_COLUMNS]:
            # A fault in a column that the model does not read is no reason to refuse the rows.
            with contextlib.suppress(UserError):
                columns[name] = fetch_column(name)
        impressions = Impressions.of(self._scheme, replace(joined, columns=columns)).as_one_input()

        encoder = self._encoder
        weight = encoder.weight if encoder.weight in joined.columns else None
        outcomes = intake.Outcomes(form.labels, weight, _UNSAMPLED, encoder.impressions)
        parts = outcomes.by_outcome(joined)
        events = self._with_absent_labels(intake.labelled_events(encoder, parts, outcomes), form)
        if form.timed and self._scheme.time:
            events = self._with_outcome_times(events, parts, form)
        refuse_future(memory, parts, events.times)
        memory.rehearse(events)
        return ObservedRows(impressions, Marks.of(self._scheme, joined), events, parts.rows, all(form.labels))

    def _with_absent_labels(self, events: Events, form: InputForm) -> Events:
        """Count the rows as shown, and so far without an outcome, for the labels that the call lacks."""
        if all(form.labels):
            return events
        is_absent = np.array([column is None for column in form.labels])
        return events._replace(labels=np.where(is_absent & self._starts_at_zero, np.uint8(0), events.labels))

    def _with_outcome_times(self, events: Events, chunk: Chunk, form: InputForm) -> Events:
        """Apply the times of outcomes that come in the rows of their impressions, as after a left join."""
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

    def _outcomes(
        self, chunk: Chunk, form: InputForm, key: int, memory: Memory, remarks: Remarks
    ) -> ObservedOutcomes:
        """Read rows that have only an outcome key, and a label or the time of an outcome."""
        scheme = self._scheme
        log_names = [self._as_model_spells(name) for name in scheme.outcome_keys[key]]
        key_cells = {
            name: chunk.columns[given] for name, given in zip(log_names, form.key_columns, strict=True)
        }
        keyed = self._respeller.respell(replace(chunk, columns=key_cells), remarks)
        for name, given in zip(log_names, form.key_columns, strict=True):
            problem = "cannot say which impression this outcome belongs to. Give the impression's whole row."
            chunk.refuse_any(given, column_hashes(keyed, name) == NO_KEY, problem)
        marks = Marks.of(scheme, keyed)._replace(moments=self._moments(chunk, scheme.time))
        refuse_future(memory, chunk, np.where(marks.moments == NO_MOMENT, memory.newest, marks.moments))

        values = self._encoder.read_labels(chunk, form.labels)
        files = {self._label_of(file): file for file in self._files_meant(form)}
        parts = []
        for label, column in enumerate(form.labels):
            moments = self._moments(chunk, files[label].time) if label in files else marks.moments
            label_values = values[:, label]
            if not column and label in files:
                label_values = self._values_from_times(chunk, form, files[label], moments)
            is_news = label_values == 1 if self._starts_at_zero[label] else label_values != NOT_KNOWN
            outcomes = LoneOutcomes.of(marks.keys[:, key], moments, self._longest_window(label), label)
            parts.append(outcomes._replace(values=label_values).take(is_news))
        return ObservedOutcomes(key, LoneOutcomes.join(parts), marks)

    def _values_from_times(
        self, chunk: Chunk, form: InputForm, file: OutcomeFile, moments: np.ndarray
    ) -> np.ndarray:
        """Return the values [rows] of a label without a column. It is 1 where its outcome has a time."""
        if not any(form.labels) and len(form.timed) == 1:
            chunk.refuse_any(
                file.time, moments == NO_MOMENT, f"is not a time. Give one, or add {file.label!r}."
            )
        return np.where(moments == NO_MOMENT, NOT_KNOWN, 1).astype(np.uint8)

    def _files_meant(self, form: InputForm) -> list[OutcomeFile]:
        """Return the files of outcomes that the call's times are of. Several may share a column's name."""
        meant = []
        for file in form.timed:
            sharing = [other for other in form.timed if is_among(other.time, [file.time])]
            labels = {self._label_of(other) for other in sharing}
            if len(labels) == 1 or form.labels[self._label_of(file)]:
                meant.append(file)
            elif not any(form.labels[label] for label in labels):
                names = " or ".join(repr(self._encoder.label_names[label]) for label in sorted(labels))
                raise UserError(f"{file.time!r} is the time of several outcomes. Add the label: {names}.")
        return meant

    def _label_of(self, file: OutcomeFile) -> int:
        return list(map(fold_name, self._encoder.label_names)).index(fold_name(file.label))

    def _longest_window(self, label: int) -> int | None:
        """Return the attribution window of the label at this position, or None if it has none."""
        files = (file for file in self._encoder.dialect.outcomes if self._label_of(file) == label)
        return max(map(_window, files), default=None)

    def _moments(self, chunk: Chunk, name: str | None) -> np.ndarray:
        """Return the times [rows] in a column, with NO_MOMENT for an empty cell or without the column."""
        column = spelling_in(chunk, name)
        if not column:
            return np.full(len(chunk), NO_MOMENT)
        return row_moments(chunk, column, self._scheme.calendar, required=False)

    def _as_model_spells(self, name: str) -> str:
        return next((column for column in self.forms.welcome if is_among(column, [name])), name)


def _keys_of(rows: Sequence[Row]) -> list[str]:
    return [key for key in dict.fromkeys(itertools.chain.from_iterable(rows)) if isinstance(key, str)]


def _window(file: OutcomeFile) -> int:
    return round(file.seconds * SECOND)
