"""The fitted mapping from raw columns to arrays."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.config.labels import Chains, Labels, chains
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import RESERVED, TIME_KINDS
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import row_keys, row_moments
from autoctr_cli.data.schema.label_values import refuse_unseen
from autoctr_cli.data.schema.labels import read_labels
from autoctr_cli.features.encoding.columns import Coded, NumericColumn, Vocabulary
from autoctr_cli.features.encoding.derived import Derived, Sequence
from autoctr_cli.features.layout import Column, Layout, NumberColumn, SlotColumn
from autoctr_cli.features.memory.events import Events, Inputs, MemoryValues


class Encoded(NamedTuple):
    """Rows as the encoder gives them: NumPy arrays, or tensors inside an exported graph."""

    dense: Any  # float32 [rows, numeric and derived numbers], standardised
    bins: Any  # uint8 [rows, numeric]: 0 is missing, then the quantile from 1 to FINE_BINS
    ids: Any  # int32 [rows, slots and derived slots]: UNKNOWN, MISSING, then values by falling frequency

    def with_memory(self, values: MemoryValues) -> "Encoded":
        """Return these rows with the columns that the memory gives for them."""
        dense = np.concatenate([self.dense, values.numbers], 1)
        return Encoded(dense, self.bins, np.concatenate([self.ids, values.ids], 1))


@dataclass(frozen=True)
class Encoder:
    """The fitted mapping from a chunk of cells to arrays."""

    dialect: Dialect
    labels: Labels  # never empty, and with the main label first
    numeric: tuple[NumericColumn, ...]
    categorical: tuple[Vocabulary, ...]
    weight: str | None = None  # the column that weighs labelled rows
    joins: Joins = field(default_factory=Joins)
    derived: Derived = field(default_factory=Derived)
    alone: int | None = None  # if `of_label` made this encoder, the position that its label had
    impressions: str | None = None  # the column out of which the labels of aggregated rows count clicks
    # For each label that has a `positive` rule and is no amount, all the values that it had in the log.
    label_values: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label.name for label in self.labels)

    @property
    def is_multi_label(self) -> bool:
        return len(self.labels) > 1

    @property
    def outcome_columns(self) -> list[str]:
        """The columns that labelled rows must have beside the model's inputs."""
        return [*self.label_names, *filter(None, [self.impressions])]

    @functools.cached_property
    def chains(self) -> Chains:
        return chains(self.labels)

    @property
    def member_labels(self) -> list[int | None]:
        """The `Member.label` of each single-label member, such as trees, that it takes to cover the labels.

        With a single label, one member predicts all that there is, which None stands for.
        """
        return list(range(len(self.labels))) if self.is_multi_label else [None]

    def of_label(self, label: int | None) -> "Encoder":
        """Return the encoder of a member that learns only the label at this position, or with None all.

        It encodes the features as this one does.
        """
        if label is None or not self.is_multi_label:
            return self
        return replace(self, labels=(self.labels[label].alone(),), alone=label)

    @property
    def columns(self) -> list[str]:
        """The columns that a file must have, the label aside."""
        return self.joins.sources(self.read)

    @property
    def read(self) -> list[str]:
        """The columns that `encode` and the memory read, joined ones included."""
        return list(dict.fromkeys([*self.features, *self.derived.reads]))

    @property
    def features(self) -> list[str]:
        """The columns that a network can read as they are."""
        return list(dict.fromkeys([c.name for c in self.numeric] + [c.name for c in self.categorical]))

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        """The numeric columns, each with how many numbers a cell holds."""
        return Counter(column.name for column in self.numeric)

    @property
    def timestamps(self) -> list[str]:
        return list(dict.fromkeys(v.name for v in self.categorical if v.reading.kind in TIME_KINDS))

    @functools.cached_property
    def dated(self) -> list[str]:
        """The columns of a file whose dates it reads."""
        clocks = [self.derived.memory and self.derived.memory.time, *(t.link.time for t in self.joins.tables)]
        return [name for name in self.columns if name in (*self.timestamps, *clocks)]

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each field's slots are in `Encoded.ids`."""
        ends = itertools.accumulate((v.reading.slots for v in self.categorical), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @property
    def slots(self) -> int:
        return sum(v.reading.slots for v in self.categorical)

    @functools.cached_property
    def layout(self) -> Layout:
        """The named columns of its encoded rows, with all that is derived."""
        columns: list[Column] = []
        places: Counter[str] = Counter()
        for number in self.numeric:
            is_vector = self.numbers[number.name] > 1
            name = f"{number.name}[{places[number.name]}]" if is_vector else number.name
            places[number.name] += 1
            columns.append(NumberColumn(name, number.name, number.name))
        for values in self.categorical:
            columns.append(SlotColumn(values.key, values.name, values.name, values.reading.slots, "field"))
        return Layout.of([*columns, *self.derived.columns])

    @functools.cached_property
    def widths(self) -> tuple[int, int, int]:
        """The number of columns of each array of `Encoded`, with all that is derived."""
        return len(self.layout.numbers), len(self.numeric), len(self.layout.slot_groups)

    def number(self, column: str) -> int:
        """Return the position of a numeric column in `Encoded.dense` and `Encoded.bins`."""
        return [number.name for number in self.numeric].index(column)

    def category(self, column: str) -> int | None:
        """The position among the fields of the one that holds a column's single value, if any does."""
        kinds = [(v.name, v.reading.kind) for v in self.categorical]
        return kinds.index((column, "category")) if (column, "category") in kinds else None

    def slot(self, column: str) -> int:
        """Where the id of a column that has a `category` is."""
        return self.spans[self.category(column) or 0].start

    def read_labels(self, chunk: Chunk, columns: tuple[str | None, ...]) -> np.ndarray:
        """Return the chunk's labels as uint8 [rows, labels].

        `columns` names each label's column in this input. A label that has none is NOT_KNOWN.
        """
        for label, column in zip(self.labels, columns, strict=True):
            if column:
                refuse_unseen(chunk, column, label, self.label_values.get(label.name))
        return read_labels(chunk, self.labels, columns)

    def encode(self, chunk: Chunk) -> Encoded:
        """Of a joined chunk, without what the memory recalls."""
        numbers = cells.numeric_columns(chunk, [column.name for column in self.numeric])
        flat = self.assemble(len(chunk), numbers, (each.coded(chunk) for each in self.categorical))
        return (
            flat._replace(ids=np.hstack([flat.ids, *self.sequence_ids(chunk)]))
            if self.derived.sequences
            else flat
        )

    def sequence_ids(self, chunk: Chunk, only: str | None = None) -> list[np.ndarray]:
        """[rows, slots] for each given sequence, or for that of one column."""

        def read(sequence: Sequence, part: Chunk, name: str) -> np.ndarray:
            dialect = replace(part.dialect, list_separator=sequence.separator)
            items, lists = cells.items(replace(part, dialect=dialect), name)
            ids = self.categorical[self.category(sequence.of) or 0].ids(items)
            return sequence.spread(ids, lists, len(part))

        sequences = (each for each in self.derived.sequences if only in (None, each.name))
        found = (cells.by_value(chunk, s.name, functools.partial(read, s)) for s in sequences)
        return [ids[codes] for ids, codes in found]

    def events(self, chunk: Chunk, needs_times: bool) -> Events:
        """Return a joined chunk as the memory sees it, without its labels.

        A row without a time is refused if `needs_times`, and else gets NO_MOMENT.
        """
        design = self.derived.memory
        assert design
        inputs = design.inputs
        times = np.zeros(len(chunk), np.int64)
        if design.time:
            times = row_moments(chunk, design.time, design.calendar, needs_times)
        values = np.empty((len(chunk), len(inputs.hashed) + len(inputs.numbers)), np.uint64)
        for position, name in enumerate(inputs.hashed):
            values[:, position] = row_keys(chunk, name)
        for position, name in enumerate(inputs.numbers, len(inputs.hashed)):
            values[:, position] = number_bits(chunk, name)
        items = np.empty((len(chunk), len(inputs.ids)), np.int32)
        for position, name in enumerate(inputs.ids):
            items[:, position] = np.take(*self.categorical[self.category(name) or 0].coded(chunk))
        return Events.unlabelled(times, values, items, len(design.click_rates))

    def assemble(self, rows: int, numbers: Iterable[Coded], ids: Iterable[Coded]) -> Encoded:
        """From each numeric column's raw values, and each field's ids as [slots, distinct cells]."""
        dense = np.empty((len(self.numeric), rows), np.float32)
        bins = np.empty(dense.shape, np.uint8)
        fields = np.empty((self.slots, rows), np.int32)
        for i, (column, (values, codes)) in enumerate(zip(self.numeric, numbers, strict=True)):
            dense[i] = column.dense(values).astype(np.float32).take(codes)
            bins[i] = column.bins(values).astype(np.uint8).take(codes)
        for span, (values, codes) in zip(self.spans, ids, strict=True):
            for slot, each in zip(fields[span], values, strict=True):
                slot[:] = each.take(codes)
        return Encoded(*(np.ascontiguousarray(each.T) for each in (dense, bins, fields)))

    def without_rare(self, rare_below: int) -> "Encoder":
        """An encoder that knows only the values seen at least `rare_below` times.

        A column whose ids the memory holds keeps all its values, since its states depend on those ids.
        """
        whole = self._memory_inputs.ids
        kept = [(v, v.size(0 if v.name in whole else rare_below) - RESERVED) for v in self.categorical]
        common = tuple(replace(v, values=v.values[:n], counts=v.counts[:n]) for v, n in kept)
        return replace(self, categorical=common)

    def only(self, features: Collection[str]) -> "Encoder":
        numeric = tuple(column for column in self.numeric if column.name in features)
        categorical = tuple(column for column in self.categorical if column.name in features)
        kept = replace(self, numeric=numeric, categorical=categorical)
        return replace(kept, joins=self.joins.only(kept.read))

    def for_memory(self) -> "Encoder":
        """Return an encoder with what `events` and `read_labels` read, and no more."""
        return replace(self, derived=Derived(memory=self.derived.memory)).only(self._memory_inputs.columns)

    @property
    def _memory_inputs(self) -> Inputs:
        return self.derived.memory.inputs if self.derived.memory else Inputs()


def number_bits(chunk: Chunk, column: str) -> np.ndarray:
    """Return a numeric column as `Events.values` holds it: the bits of each float64, as uint64 [rows]."""
    ((values, codes),) = cells.numeric_columns(chunk, [column])
    return values.astype(np.float64)[codes].view(np.uint64)
