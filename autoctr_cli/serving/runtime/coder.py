"""Encode and join the rows of a request quickly, by concatenating a cached record for each cell.

The training code encodes whole columns with Arrow and NumPy. Each call has a fixed cost, which for one row
exceeds that of the model. So the runtime runs that code once for each distinct cell, and caches the result.

- A *word* is 32 bits. Arrays of words have the type int32, and other types are stored by their bits: a
  float32 takes one word, and a 64-bit hash, time or position takes two.
- A cell's *record* is the words of all that the feature code computes from that cell alone. It consists of
  named *parts*, which `column.py` lists. All records of one column have the same parts and width.
- An *input column* is one that requests must have. A *side column* is joined from a side table.

A row is the records of all its columns, one after another. Suppose that a model reads the number `price`
and the category `user`, that its memory counts rows by `user`, and that `user` is the key of a side table
with the number `age`. The row `{"price": 9.5, "user": "u7"}` then becomes ten words:

    word   column   part          type      content
    0      price    "dense"       float32   9.5, transformed and standardised
    1      price    "bins"        int32     the quantile bin of 9.5
    2      user     "ids"         int32     the id of "u7" in the vocabulary
    3-4    user     "hash"        uint64    the hash under which the memory counts "u7"
    5-6    user     (the table)   int64     the position of the side row of "u7", or -1 if it has none
    7      age      "dense"       float32   the age of "u7", transformed and standardised
    8      age      "bins"        int32     the quantile bin of that age
    9      age      "filled"      int32     1 unless the cell is empty

Each array that the model or the memory needs is a fixed selection of these words:

    dense  = words[:, [0, 7]] as float32        ids    = words[:, [2]]
    bins   = words[:, [1, 8]]                   hashes = words[:, [3, 4]] as uint64

The cell "u7" alone decides which side row is joined, so the cache of `user` holds words 2 to 9 under "u7",
and the join costs nothing. That is a *cached join*. Any other join is a *deferred join*: its key has several
columns or is a side column, or it is made as of a time, or its table has cells that cannot be read. The
records of deferred joins come last in the row, and are looked up for each request.

`ColumnCoder` computes one column's records and `RecordCache` keeps them. `TimeRecords` makes those of times,
which never repeat. `SideRecords` holds those of a side table, and `Coder` puts the rows together.

This is the *fast path*. It gives up by raising `UserError`, which need not mean that the input is bad.
`Bundle` then takes the *slow path*, which reads the rows together with the training code. That either
encodes them after all, or raises an error that names the row at fault.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autoctr_cli.data.io.dicts import Columns
from autoctr_cli.data.schema.event_table import EVENTS_ENDED, EventTable
from autoctr_cli.data.schema.keys import combine_hashes
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.features.encoding.columns import Coded
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.memory.events import Inputs
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.readings.plain import CellNumber
from autoctr_cli.serving.runtime.cache import RecordCache
from autoctr_cli.serving.runtime.column import WORD_BYTES, ColumnCoder
from autoctr_cli.serving.runtime.side import SideRecords

_INPUT_CAPACITY = 1 << 19  # in records, divided equally among the caches of the input columns
_OVERRIDE_CAPACITY = 1 << 12  # in records, for each side column; small, since few requests give such cells


class Coder:
    """Turns columns of raw cells into the model's inputs, as the encoder would after joining them.

    Example::

        coder = Coder(encoder, Respeller(encoder))
        columns = {"price": [9.5, 20.0], "user": ["u7"]}  # Both rows have the same user.
        encoded, hashes, times = coder.encode(columns, count=2, remarks={})
    """

    def __init__(self, encoder: Encoder, respeller: Respeller) -> None:
        names = [*encoder.columns, *encoder.joins.columns]
        columns = {name: ColumnCoder(name, encoder, respeller) for name in names}
        self._sides = [
            SideRecords(table, [columns[name] for name in table.columns], encoder.dialect)
            for table in encoder.joins.tables
        ]
        self._override_caches = {
            name: RecordCache(columns[name], _OVERRIDE_CAPACITY) for name in encoder.joins.columns
        }
        self._input_caches = [self._input_cache(columns[name], encoder) for name in encoder.columns]
        cached_sides = [side for cache in self._input_caches for side in cache.sides]
        self._deferred_sides = [side for side in self._sides if side not in cached_sides]

        self._first_word: dict[str, int] = {}  # where each column's record begins in a row
        self._part_words: dict[tuple[str, Hashable], np.ndarray] = {}  # where each (column, part) lies in it
        self._row_width = 0  # in words
        for column in self._columns_in_row_order():
            self._append_to_layout(column)

        numeric_sources = [column.name for column in encoder.numeric]
        self._dense_words = self._words_in_encoder_order("dense", numeric_sources)
        self._bin_words = self._words_in_encoder_order("bins", numeric_sources)
        self._id_words = self._words_in_encoder_order("ids", _id_sources(encoder))
        memory = encoder.derived.memory
        inputs = memory.inputs if memory else Inputs()
        self._encoder = encoder
        readings = [reading for reading in inputs.readings if not reading.is_outcome]
        of_readings = map(self._words_of_reading, (*map(CellNumber, inputs.numbers), *readings))
        self._value_words = np.concatenate([self._words_of(inputs.hashed, "hash"), *of_readings])
        self._computed = {feature: feature.readings() for feature in inputs.computed}
        self._spans_to_compute_from: dict[Reading, slice] = {}
        for reading in itertools.chain.from_iterable(self._computed.values()):
            indices = self._words_of([reading.column], reading)
            self._spans_to_compute_from[reading] = slice(int(indices[0]), int(indices[-1]) + 1)
        self._time_words: np.ndarray | None = None
        if memory and memory.time:
            self._time_words = self._words_of([memory.time], ("moment", memory.calendar))

    def encode(
        self, columns: Columns, count: int, remarks: Remarks
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """Encode `count` rows, of which there must be at least one.

        Args:
            columns: The cells of every input column, and of any side column that the request overrides.
                A column has `count` cells, or one cell that all the rows share.
            remarks: Collects a warning for each column in which cells were respelt, and for each
                table of events that has ended.

        Returns:
            The model's inputs as `Encoder.encode` gives them, and then what a memory is looked up by:
            `Events.values` as uint64 [rows, columns], and int64 times [rows] in microseconds. The times are 0
            unless the model has a memory with a time column.

        Raises:
            UserError: The rows must take the slow path. The message is not meant for the user.
        """
        by_column = [cache.records(columns[cache.column.name], remarks) for cache in self._input_caches]
        if count > 1:
            # A cell that all the rows share has one record, which is repeated here.
            by_row = zip(*(records * (count // len(records)) for records in by_column), strict=True)
            row_bytes = b"".join(itertools.chain.from_iterable(by_row))
        else:
            row_bytes = b"".join(itertools.chain.from_iterable(by_column))
        words: np.ndarray = np.ndarray((count, len(row_bytes) // count // WORD_BYTES), np.int32, row_bytes)
        has_overrides = len(columns) > len(by_column)
        if self._deferred_sides or has_overrides:
            words = self._complete_joins(words, columns, remarks)

        dense = words.take(self._dense_words, 1).view(np.float32)
        encoded = Encoded(dense, words.take(self._bin_words, 1), words.take(self._id_words, 1))
        times = np.zeros(count, np.int64) if self._time_words is None else _int64(words, self._time_words)
        values = self._memory_values(words)
        design = self._encoder.derived.memory
        if design and design.is_row_wise:
            encoded = encoded.with_memory(design.of_rows(values, times))
        return encoded, values, times

    def _memory_values(self, words: np.ndarray) -> np.ndarray:
        """Return `Events.values` for whole rows [rows, words]."""
        values = words.take(self._value_words, 1).view(np.uint64)
        if not self._computed:
            return values
        coded = {reading: _coded(words[:, span]) for reading, span in self._spans_to_compute_from.items()}
        parts = [values]
        for feature, readings in self._computed.items():
            parts.append(feature.as_words(self._encoder, [coded[reading] for reading in readings]))
        return np.hstack(parts)

    def _complete_joins(self, cached_words: np.ndarray, columns: Columns, remarks: Remarks) -> np.ndarray:
        """Return whole rows [rows, words], with the deferred joins and the side cells that the request gives.

        The tables are taken in the order of joining, since one table's key may be a column of an earlier
        table, which the request may in turn override.
        """
        words = np.empty((len(cached_words), self._row_width), np.int32)
        words[:, : cached_words.shape[1]] = cached_words
        for side in self._sides:
            if side in self._deferred_sides:
                side_words = side.words(self._side_positions(side.table, words, remarks))
                start = self._first_word[side.columns[0].name]
                words[:, start : start + side_words.shape[1]] = side_words
            for column in side.columns:
                if column.name in columns:
                    self._override(words, column, columns[column.name], remarks)
        return words

    def _override(self, words: np.ndarray, column: ColumnCoder, cells: list[Any], remarks: Remarks) -> None:
        """Overwrite a side column's records in `words` with those of the request's non-empty `cells`."""
        records = self._override_caches[column.name].records(cells, remarks)
        given = np.frombuffer(b"".join(records), np.int32).reshape(len(records), -1)
        is_filled = given[:, column.spans["filled"]] > 0
        start = self._first_word[column.name]
        np.copyto(words[:, start : start + column.width], given, where=is_filled)

    def _side_positions(self, table: SideTable, words: np.ndarray, remarks: Remarks) -> np.ndarray:
        """Return the position in `table` of each row's side row, or -1 where there is none, as [rows]."""
        link = table.link
        position_words = self._part_words.get((link.keys[0], table))
        if position_words is not None:  # One column finds the side row, so its record holds the position.
            return _int64(words, position_words)
        key_hashes = (
            _int64(words, self._part_words[key, reading]).view(np.uint64)
            for key, reading in zip(link.keys, link.readings, strict=True)
        )
        hashes = combine_hashes(len(words), key_hashes)
        times = _int64(words, self._part_words[link.time, ("moment", link.calendar)]) if link.time else None
        if isinstance(table, EventTable) and times is not None and (notice := table.stale_notice(times)):
            remarks[link.name, EVENTS_ENDED] = notice
        return table.positions(hashes, times)

    def _input_cache(self, column: ColumnCoder, encoder: Encoder) -> RecordCache:
        """Build the cache of an input column, which also makes the joins that need no other column."""
        sides = [side for side in self._sides if side.table.linked_by == [column.name] and side.is_readable]
        capacity = _INPUT_CAPACITY // len(encoder.columns)
        return RecordCache(column, capacity, _common_cells(column.name, encoder), sides)

    def _columns_in_row_order(self) -> Iterator[ColumnCoder]:
        """Yield each input column followed by its cached joins' columns, and last the deferred joins'."""
        for cache in self._input_caches:
            yield cache.column
            for side in cache.sides:
                yield from side.columns
        for side in self._deferred_sides:
            yield from side.columns

    def _append_to_layout(self, column: ColumnCoder) -> None:
        """Give the column's record the next words of a row."""
        start = self._row_width
        self._first_word[column.name] = start
        for part, span in column.spans.items():
            self._part_words[column.name, part] = start + np.arange(span.start, span.stop)
        self._row_width += column.width

    def _words_of(self, names: Iterable[str], part: Hashable) -> np.ndarray:
        """Return the indices in a row of the words of one part, for each named column in turn."""
        return np.array([index for name in names for index in self._part_words[name, part]], np.intp)

    def _words_of_reading(self, reading: Reading) -> np.ndarray:
        """Return the indices in a row of a reading's words."""
        return self._words_of([reading.column], reading)

    def _words_in_encoder_order(self, part: str, sources: Sequence[str]) -> np.ndarray:
        """Return the indices in a row of the words that make up `Encoded.dense`, `.bins` or `.ids`.

        `sources` names the column behind each position of that array. A column's positions need not be
        adjacent, but their order is that of the words in its record.
        """
        indices = np.empty(len(sources), np.intp)
        for name in self._first_word:
            indices[[source == name for source in sources]] = self._part_words[name, part]
        return indices


def _coded(words: np.ndarray) -> Coded:
    """Return one reading's words [rows, words] as its results, and each row's index into those.

    A result that all the rows share, as candidates do their context's sequence, is given only once.
    """
    if (words == words[0]).all():
        return words[:1].copy().view(np.uint64), np.zeros(len(words), np.int64)
    return words.copy().view(np.uint64), np.arange(len(words))


def _id_sources(encoder: Encoder) -> list[str]:
    """Name the column behind each position of `Encoded.ids`: the fields' slots, then the sequences'."""
    fields = [field.name for field in encoder.categorical for _ in range(field.reading.slots)]
    sequences = [sequence.name for sequence in encoder.derived.sequences for _ in range(sequence.slots)]
    return fields + sequences


def _common_cells(name: str, encoder: Encoder) -> Iterator[str]:
    """Yield the cells to cache in advance: a column's vocabulary by frequency, then its side tables' keys."""
    arrays = [
        field.values
        for field in encoder.categorical
        if field.name == name and field.reading.kind == "category"
    ]
    for table in encoder.joins.tables:
        # A key that is a time is stored in microseconds, which is not how requests spell it.
        if table.link.keys == (name,) and table.link.readings[0].kind != "time":
            arrays.append(table.keys)
    for array in arrays:
        yield from array[:_INPUT_CAPACITY].to_pylist()


def _int64(words: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Read the two words at the indices `pair` of each row of `words` as one int64, and return [rows]."""
    return words.take(pair, 1).view(np.int64)[:, 0]
