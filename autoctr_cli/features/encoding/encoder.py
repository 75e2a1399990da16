"""The encoder, which turns raw cells into the arrays that every model reads, in training and in serving."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Chains, Labels, chains
from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import RESERVED, TIME_KINDS
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import row_moments
from autoctr_cli.data.schema.label_values import refuse_unseen
from autoctr_cli.data.schema.labels import read_labels
from autoctr_cli.features.encoding.columns import Coded, NumericColumn, Vocabulary
from autoctr_cli.features.encoding.derived import Derived, ObservedDerived, Sequence
from autoctr_cli.features.encoding.texts import WordWeights
from autoctr_cli.features.layout import Column, Layout, NumberColumn, SlotColumn
from autoctr_cli.features.memory.events import Events, MemoryValues
from autoctr_cli.features.position import PositionEffect
from autoctr_cli.features.text_model.model import TextModel


class Encoded(NamedTuple):
    """The features of some rows, as the arrays that every model takes as its input.

    They are NumPy arrays, or tensors while a network runs or is exported. In `dense` and `ids`, the log's own
    columns come first and the derived ones follow. `Encoder.layout` names every position.

    Attributes:
        dense: float32 [rows, numbers]. The standardised numeric columns, and then the derived numbers.
        bins: uint8 [rows, numeric columns]. Each numeric column again, as its quantile bin from 1 to
            FINE_BINS. Bin 0 marks a missing value, which `dense` cannot show.
        ids: int32 [rows, slots]. The ids of the categorical fields, and then the slots of sequences and
            histories. Each field counts from 0: UNKNOWN, MISSING, and then its values by falling frequency.
        requests: uint64 [rows], which is equal in the rows that are scored together. A row that is ALONE is
            scored by itself, and with None all are. An export has a scalar bool tensor instead, which is
            true if all the rows are one request, and false if each is alone. Members choose by it with
            `torch.where`, which `serving/export/branches.py` turns into a branch.
        positions: uint8 [rows]. The slot in which each row was shown, as a row of `PositionEffect.table`. It
            is None if no slot is known. No member reads it.

    This is one row with one numeric column and two categories, to which a memory adds one number:

    >>> row = Encoded(dense=np.float32([[0.5]]), bins=np.uint8([[44]]), ids=np.int32([[2, 7]]))
    >>> row.with_memory(MemoryValues(np.float32([[-1.0]]), np.empty((1, 0), np.int32))).dense.tolist()
    [[0.5, -1.0]]
    """

    dense: Any
    bins: Any
    ids: Any
    requests: Any = None
    positions: Any = None

    @classmethod
    def join(cls, parts: Iterable["Encoded"]) -> "Encoded":
        """Return the rows of all the parts, one part after another."""
        fields = zip(*parts, strict=True)
        return cls(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in fields))

    @property
    def cells(self) -> tuple[Any, Any, Any]:
        """The three arrays that hold a row's own values: `dense`, `bins` and `ids`."""
        return self.dense, self.bins, self.ids

    def take(self, rows: np.ndarray) -> "Encoded":
        """Return a copy of the rows at these positions."""
        return Encoded(*(None if array is None else array.take(rows, axis=0) for array in self))

    def alone(self) -> "Encoded":
        """Return the same rows, each to be scored by itself."""
        return self._replace(requests=None)

    def with_memory(self, values: MemoryValues) -> "Encoded":
        """Return these rows with the numbers and the ids that the memory gave for them appended."""
        dense = np.concatenate([self.dense, values.numbers], 1)
        return self._replace(dense=dense, ids=np.concatenate([self.ids, values.ids], 1))


@dataclass(frozen=True)
class RequestColumn(Checked):
    """The column of `dataset.request`, and how large the training log's requests were.

    >>> RequestColumn("request_id", size=24).allows_looking_across
    True
    """

    name: str
    # The most rows that a model looks across, which few of training's requests exceeded. It is 1 if the
    # log's requests are not what was shown, because its rows are aggregated or its non-clicks are sampled.
    size: Count = 1
    time: str | None = None  # the log's time column, which tells the uses of a recurring id apart

    @property
    def allows_looking_across(self) -> bool:
        """Whether a member may score a row by the other rows of its request."""
        return self.size > 1


@dataclass(frozen=True)
class Encoder:
    """The preprocessing of a data set, as fitted on its training rows: raw cells in, `Encoded` arrays out.

    `fitting.encode_log` fits it. It is stored with the encoded data and with every model and bundle, so new
    rows are encoded exactly as the training rows were. It is immutable, and methods such as `only` return a
    changed copy.

    A chunk of new rows takes three steps. `joins.join` adds the columns of the side tables, and `encode`
    gives the arrays. If the model has a memory, `events` then gives what the memory needs to look the rows
    up, and `Encoded.with_memory` appends its answers.

    Three properties list column names. `features` are the numeric and categorical inputs. `joined_columns`
    adds the columns that only derived features need. `columns` is what an input file must have to supply
    `joined_columns`.

    >>> import pyarrow as pa
    >>> from autoctr_cli.config.labels import Label
    >>> price = NumericColumn("price", "quantile", edges=tuple(range(1, 64)), low=0, high=64)
    >>> site = Vocabulary("site", pa.array(["news", "games"]), counts=np.array([9, 4]))
    >>> encoder = Encoder(Dialect("click"), (Label("click"),), numeric=(price,), categorical=(site,))
    >>> raw = {"price": pa.array(["32", "5", ""]), "site": pa.array(["games", "blog", ""])}
    >>> encoded = encoder.encode(Chunk("new.csv", np.arange(3), raw, encoder.dialect))
    >>> encoded.bins.tolist()
    [[32], [5], [0]]
    >>> encoded.ids.tolist()  # the second commonest site, an unknown one, and a missing one
    [[3], [0], [1]]

    Attributes:
        dialect: How the log's files and cells are read, such as their separator and their time zone.
        labels: The columns to predict. There is at least one, and the main label comes first.
        numeric: The encoding of each numeric input. A column of vectors has one entry for each component.
        categorical: The vocabulary of each field.
        weight: The column that weighs labelled rows, if there is one.
        joins: The side tables, with their rows.
        derived: The crosses, the sequences and the design of the memory.
        label_position: If `of_label` made this encoder, the position of its one label among all the labels.
        impressions: In an aggregated log, the column of impressions out of which the labels count clicks.
        label_values: The values that a label had in the log, by the label's name. It lists the labels that
            have a `positive` rule, except for amounts such as a watch time, which may take any value.
        request: The column that says which rows were scored together, if the log has one. It is no feature,
            and new rows need not have it.
        position: The effect of the slot in which a row was shown, if the log has one. New rows need not have
            its column either.
        texts: The weights of the words of each text column, by which texts are compared.
        text_model: The sentence encoder of `features.text_model`, with its projection for these texts.
    """

    dialect: Dialect
    labels: Labels
    numeric: tuple[NumericColumn, ...]
    categorical: tuple[Vocabulary, ...]
    weight: str | None = None
    joins: Joins = field(default_factory=Joins)
    derived: Derived = field(default_factory=Derived)
    label_position: int | None = None
    impressions: str | None = None
    label_values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    request: RequestColumn | None = None
    position: PositionEffect | None = None
    texts: dict[str, WordWeights] = field(default_factory=dict)
    text_model: TextModel | None = None

    @property
    def allows_looking_across(self) -> bool:
        """Whether a member may score a row by the other rows of its request."""
        return self.request is not None and self.request.allows_looking_across

    # The labels

    @property
    def label_names(self) -> tuple[str, ...]:
        """The column name of each label, with the main label first."""
        return tuple(label.name for label in self.labels)

    @property
    def is_multi_label(self) -> bool:
        """Whether there is more than one label."""
        return len(self.labels) > 1

    @property
    def outcome_columns(self) -> list[str]:
        """The columns that say what happened in a row: the labels, and an aggregated log's impressions."""
        return [*self.label_names, *filter(None, [self.impressions])]

    @functools.cached_property
    def chains(self) -> Chains:
        """Each label's funnel: its own position, that of the label which it follows, and so on."""
        return chains(self.labels)

    @property
    def member_labels(self) -> list[int | None]:
        """The `Member.label` of each member that a single-label learner, such as trees, has to train.

        Multi-label data takes one member for each label's position. Otherwise one member predicts all the
        labels that there are, which None stands for.
        """
        return list(range(len(self.labels))) if self.is_multi_label else [None]

    def of_label(self, label: int | None) -> "Encoder":
        """Return the encoder of a member that learns only the label at this position. None keeps them all.

        The features are encoded as before.
        """
        if label is None or not self.is_multi_label:
            return self
        return replace(self, labels=(self.labels[label].alone(),), label_position=label)

    # The log's columns, by name

    @property
    def features(self) -> list[str]:
        """The columns that are encoded as numbers or as fields, once each, with the numeric ones first."""
        numeric = [column.name for column in self.numeric]
        categorical = [vocabulary.name for vocabulary in self.categorical]
        return list(dict.fromkeys(numeric + categorical))

    @property
    def joined_columns(self) -> list[str]:
        """The columns that a joined chunk must have: the `features`, and those that derived ones need."""
        return list(dict.fromkeys([*self.features, *self.derived.reads]))

    @property
    def columns(self) -> list[str]:
        """The columns that a file must have to be scored.

        This is `joined_columns`, except that a side table's columns are replaced by the keys that it is
        joined on.
        """
        return self.joins.sources(self.joined_columns)

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        """The numeric columns, each with how many numbers a cell holds, which is 1 except for vectors."""
        return Counter(column.name for column in self.numeric)

    @property
    def timestamps(self) -> list[str]:
        """The columns whose hour or weekday is a field."""
        names = (vocabulary.name for vocabulary in self.categorical if vocabulary.reading.kind in TIME_KINDS)
        return list(dict.fromkeys(names))

    @functools.cached_property
    def time_columns(self) -> list[str]:
        """The `columns` that are read as times: timestamps, the memory's time, and that of an as-of join."""
        read_as_times = [*self.timestamps, *(table.link.time for table in self.joins.tables)]
        if self.derived.memory:
            read_as_times.append(self.derived.memory.time)
        return [name for name in self.columns if name in read_as_times]

    # Positions in the encoded arrays

    @functools.cached_property
    def layout(self) -> Layout:
        """The name and the position of every column of the encoded rows, including the derived ones."""
        columns: list[Column] = []
        components_so_far: Counter[str] = Counter()
        for number in self.numeric:
            is_vector = self.numbers[number.name] > 1
            name = f"{number.name}[{components_so_far[number.name]}]" if is_vector else number.name
            components_so_far[number.name] += 1
            columns.append(NumberColumn(name, number.name, number.name))
        for vocabulary in self.categorical:
            name = vocabulary.name
            columns.append(SlotColumn(vocabulary.key, name, name, vocabulary.reading.slots, "field"))
        return Layout.of([*columns, *self.derived.columns])

    @functools.cached_property
    def widths(self) -> tuple[int, int, int]:
        """The number of columns of `Encoded.dense`, `bins` and `ids`, including the derived ones."""
        return len(self.layout.numbers), len(self.numeric), len(self.layout.slot_groups)

    @functools.cached_property
    def spans(self) -> list[slice]:
        """The columns of `Encoded.ids` that each field takes, in the order of `categorical`."""
        ends = itertools.accumulate((vocabulary.reading.slots for vocabulary in self.categorical), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @property
    def slots(self) -> int:
        """The number of columns of `Encoded.ids` that the fields take. The derived slots come after them."""
        return sum(vocabulary.reading.slots for vocabulary in self.categorical)

    @property
    def word_slots(self) -> list[int]:
        """The columns of `Encoded.ids` that hold the words of texts."""
        fields = zip(self.categorical, self.spans, strict=True)
        spans = (span for vocabulary, span in fields if vocabulary.reading.kind == "words")
        return [slot for span in spans for slot in range(span.start, span.stop)]

    def number(self, column: str) -> int:
        """Return the position of a numeric column in `Encoded.dense` and `Encoded.bins`."""
        return [number.name for number in self.numeric].index(column)

    def category(self, column: str) -> int | None:
        """Return the position in `categorical` of the field that reads a column as one plain category.

        The result is None if there is no such field, as for a number, a list or a timestamp.
        """
        kinds = [(vocabulary.name, vocabulary.reading.kind) for vocabulary in self.categorical]
        return kinds.index((column, "category")) if (column, "category") in kinds else None

    def slot(self, column: str) -> int:
        """Return the position in `Encoded.ids` of a column's id. The column must have a `category`."""
        return self.spans[self.category(column) or 0].start

    # Encoding a chunk

    def encode(self, chunk: Chunk) -> Encoded:
        """Encode a joined chunk's numbers, fields and sequences.

        The result lacks the rows' requests and positions, and the columns of a memory that the model keeps.
        """
        numbers = cells.numeric_columns(chunk, [column.name for column in self.numeric])
        ids = (vocabulary.coded(chunk) for vocabulary in self.categorical)
        encoded = self.assemble(len(chunk), numbers, ids)
        if self.derived.sequences:
            encoded = encoded._replace(ids=np.hstack([encoded.ids, *self.sequence_ids(chunk)]))
        design = self.derived.memory
        if not (design and design.is_row_wise):
            return encoded
        events = self.events(chunk, needs_times=False)
        return encoded.with_memory(design.of_rows(events.values, events.times))

    def assemble(self, rows: int, numbers: Iterable[Coded], ids: Iterable[Coded]) -> Encoded:
        """Build the arrays of the log's own columns from columns that are already parsed.

        Args:
            rows: The number of rows.
            numbers: The raw values [distinct cells] of each entry of `numeric`, with each row's index.
            ids: The ids [slots, distinct cells] of each entry of `categorical`, with each row's index.
        """
        # The arrays are filled as [columns, rows], so that each column is written contiguously.
        dense = np.empty((len(self.numeric), rows), np.float32)
        bins = np.empty(dense.shape, np.uint8)
        slots = np.empty((self.slots, rows), np.int32)
        for position, (column, (values, codes)) in enumerate(zip(self.numeric, numbers, strict=True)):
            dense[position] = column.dense(values).astype(np.float32).take(codes)
            bins[position] = column.bins(values).astype(np.uint8).take(codes)
        for span, (field_ids, codes) in zip(self.spans, ids, strict=True):
            for slot, slot_ids in zip(slots[span], field_ids, strict=True):
                slot[:] = slot_ids.take(codes)
        return Encoded(*(np.ascontiguousarray(array.T) for array in (dense, bins, slots)))

    def sequence_ids(self, chunk: Chunk, only: str | None = None) -> list[np.ndarray]:
        """Return int32 ids [rows, slots] for each sequence, or just for the one in the column `only`."""
        matrices = []
        for sequence in self.derived.sequences:
            if only in (None, sequence.name):
                read = functools.partial(self._read_sequence, sequence)
                ids, codes = cells.by_value(chunk, sequence.name, read)
                matrices.append(ids[codes])
        return matrices

    def read_labels(self, chunk: Chunk, columns: tuple[str | None, ...]) -> np.ndarray:
        """Return the chunk's labels as uint8 [rows, labels], with the values 0, 1 and NOT_KNOWN.

        `columns` has the name of each label's column in this chunk, or None for a label that the chunk lacks.
        A value that a label's `positive` rule was not written for is refused.
        """
        for label, column in zip(self.labels, columns, strict=True):
            if column:
                refuse_unseen(chunk, column, label, self.label_values.get(label.name))
        return read_labels(chunk, self.labels, columns)

    def events(self, chunk: Chunk, needs_times: bool) -> Events:
        """Return the times and the cells of a joined chunk that the memory reads, without the labels.

        The encoder must have a memory. A row without a time is refused if `needs_times` is set, and otherwise
        gets the time NO_MOMENT.
        """
        design = self.derived.memory
        assert design
        inputs = design.inputs
        times = np.zeros(len(chunk), np.int64)
        if design.time:
            times = row_moments(chunk, design.time, design.calendar, needs_times)
        values = np.zeros((len(chunk), inputs.width), np.uint64)
        for part, span in self.derived.memory_inputs.spans.items():
            values[:, span] = part.of_chunk(self, chunk)
        items = np.empty((len(chunk), len(inputs.ids)), np.int32)
        for position, name in enumerate(inputs.ids):
            items[:, position] = np.take(*self._vocabulary_of(name).coded(chunk))
        return Events.unlabelled(times, values, items, len(design.click_rates))

    # Smaller encoders

    def without_rare(self, rare_below: int) -> "Encoder":
        """Return an encoder that knows only the values which training saw at least `rare_below` times.

        The remaining values keep their ids. A column whose ids the memory holds, as in a user's history of
        items, keeps all its values.
        """
        held_by_memory = self.derived.memory_inputs.ids
        shortened = []
        for vocabulary in self.categorical:
            threshold = 0 if vocabulary.name in held_by_memory else rare_below
            kept = slice(vocabulary.size(threshold) - RESERVED)
            shortened.append(
                replace(vocabulary, values=vocabulary.values[kept], counts=vocabulary.counts[kept])
            )
        return replace(self, categorical=tuple(shortened))

    def only(self, features: Collection[str]) -> "Encoder":
        """Return an encoder of just these `features`, with the same derived ones and the joins they need."""
        numeric = tuple(column for column in self.numeric if column.name in features)
        categorical = tuple(vocabulary for vocabulary in self.categorical if vocabulary.name in features)
        narrowed = replace(self, numeric=numeric, categorical=categorical)
        texts = {name: weights for name, weights in self.texts.items() if name in narrowed.joined_columns}
        return replace(narrowed, joins=self.joins.only(narrowed.joined_columns), texts=texts)

    def for_memory(self) -> "Encoder":
        """Return an encoder that needs only the columns with which `events` feeds the memory."""
        derived = ObservedDerived(memory=self.derived.memory)
        return replace(self, derived=derived).only(derived.memory_inputs.columns)

    def _vocabulary_of(self, column: str) -> Vocabulary:
        """Return the vocabulary of a column that has a `category`."""
        return self.categorical[self.category(column) or 0]

    def _read_sequence(self, sequence: Sequence, chunk: Chunk, column: str) -> np.ndarray:
        """Split a column's cells at the sequence's separator, and return the items' ids as [rows, slots]."""
        dialect = replace(chunk.dialect, list_separator=sequence.separator)
        items, item_rows = cells.items(replace(chunk, dialect=dialect), column)
        return sequence.spread(self._vocabulary_of(sequence.of).ids(items), item_rows, len(chunk))
