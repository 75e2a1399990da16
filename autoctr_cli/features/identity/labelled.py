"""Read the impressions or the outcomes that a program gives to `observe`, as dicts or as a table."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import DictReader, Row, as_chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.forms import InputForm, InputForms
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.logged import Marks
from autoctr_cli.features.identity.observed import Observed, ObservedRows
from autoctr_cli.features.identity.outcome_cells import OutcomeReader
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future

# Callers choose the keys of their rows, and each key costs a pass over the rows. These two bound that work.
_MAX_EXTRA_COLUMNS = 256
_MAX_SPELLINGS = 256  # of one column's name
_UNSAMPLED = 1.0  # the `negative_rate` of live traffic, which has all its non-clicks


class Stream(NamedTuple):
    """Some rows of a call that are one input, and what they were read as."""

    rows: Sequence[Row]
    observed: Observed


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
        self._outcome_reader = OutcomeReader(encoder, scheme, respeller)
        self.forms = InputForms(encoder, scheme)
        self.needed = [*self.forms.of_memory, *encoder.outcome_columns]
        self._dict_reader = functools.cache(
            functools.partial(DictReader, encoder.dialect, welcome=self.forms.welcome)
        )
        self._folded_model_columns = set(map(fold_name, [*self.forms.welcome, *self.needed]))

    def without_extra_columns(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows without their extra columns, and with the model's spelling of each name."""
        columns = self._dict_reader(self.forms.of(_keys_of(rows)).needed).columns(rows, {})
        # A column may come as a single cell that all rows share, which is then repeated.
        full_columns = (cells * (len(rows) // len(cells)) for cells in columns.values())
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*full_columns, strict=True)]

    def of_call(self, rows: Sequence[Row], memory: Memory, remarks: Remarks) -> list[Stream]:
        """Read the dicts of one call, in which impressions may alternate with outcomes, as in a queue.

        The rows that say nothing of an outcome are then one input, and the others are a second one.
        """
        outcome_keys = self.forms.of_outcomes(_keys_of(rows))
        shown = [row for row in rows if outcome_keys.isdisjoint(row)]
        if len(shown) in (0, len(rows)):
            return [Stream(rows, self.of_dicts(rows, memory, remarks))]
        with_outcomes = [row for row in rows if not outcome_keys.isdisjoint(row)]
        streams = []
        for which, part in {"without": shown, "with": with_outcomes}.items():
            try:
                streams.append(Stream(part, self.of_dicts(part, memory, remarks)))
            except UserError as error:
                raise UserError(f"Among the rows {which} an outcome: {error}") from None
        return streams

    def of_dicts(self, rows: Sequence[Row], memory: Memory, remarks: Remarks) -> Observed:
        """Read dicts as one input. Keys that differ only in case or spacing name the same column.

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
        if any(form.labels) or form.key is not None:
            remarks |= intake.outcome_remarks(self._encoder, chunk)
        if form.key is not None:
            return self._outcome_reader.lone_outcomes(chunk, form, form.key, memory, remarks)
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
        events = intake.labelled_events(encoder, parts, outcomes)
        events = self._outcome_reader.for_impressions(events, parts, form)
        refuse_future(memory, parts, events.times)
        memory.rehearse(events)
        return ObservedRows(impressions, Marks.of(self._scheme, joined), events, parts.rows, all(form.labels))


def _keys_of(rows: Sequence[Row]) -> list[str]:
    return [key for key in dict.fromkeys(itertools.chain.from_iterable(rows)) if isinstance(key, str)]
