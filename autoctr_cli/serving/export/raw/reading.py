"""Add the nodes that turn a raw input for each column into the numbers and ids of a model's graph."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.fields import CLOCKS, NO_TIME, UNKNOWN
from autoctr_cli.data.schema.join_keys import PADDED, KeyReading
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.side_table import KEY_SEPARATOR, SideTable
from autoctr_cli.features.encoding import derived
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.serving.export.raw import moments, text
from autoctr_cli.serving.export.raw.lookups import Lookups
from autoctr_cli.serving.export.raw.nodes import Nodes, Value


def takes_text(encoder: Encoder, column: str) -> bool:
    """Say whether a column's input is strings. It is float64 if the column is read only as numbers."""
    fields = (field.name for field in encoder.categorical)
    return column in {*fields, *encoder.derived.reads, *_linking_columns(encoder)}


def _linking_columns(encoder: Encoder) -> set[str]:
    """Return the columns by which side rows are found: the keys and the times of the joins."""
    return {name for table in encoder.joins.tables for name in table.linked_by}


class _JoinedTable(NamedTuple):
    """A side table, and the graph's way to find its rows."""

    chunk: Chunk  # the table's cells, and then one empty row for the rows without a match
    positions: Value  # int64 [rows]: the row of `chunk` that each input row joins


class InputReader:
    """Adds the nodes that encode a graph's raw inputs, each of which has the name of its column.

    Side tables are encoded by the feature code at export time and stored as constants, so the graph only has
    to find their rows.

    Example::

        graph = Nodes()
        reader = InputReader(graph, encoder)
        numbers = reader.numbers()  # These two feed the model's own graph.
        ids = reader.ids()
    """

    def __init__(self, graph: Nodes, encoder: Encoder) -> None:
        self._graph = graph
        self._encoder = encoder
        self._lookups = Lookups(encoder)
        # The hour, the weekday and a join may all read one time, and then share its nodes.
        self._instants = functools.cache(self._read_instants)
        self._clock_readings = functools.cache(self._read_clock_readings)
        self._joined: dict[str, _JoinedTable] = {}  # by the name of each side column
        for table in encoder.joins.tables:
            self._join(table)

    def numbers(self) -> Value:
        """Return the raw values of all numeric columns as float64 [rows, numbers], with NaN if missing."""
        return self._graph.add("Concat", *map(self._column_numbers, self._encoder.numbers), axis=1)

    def ids(self) -> Value:
        """Return the ids of all the fields and then of all the sequences, as int64 [rows, slots]."""
        field_ids = [self._field_ids(field) for field in self._encoder.categorical]
        sequence_ids = [self._sequence_ids(sequence) for sequence in self._encoder.derived.sequences]
        return self._graph.add("Concat", *field_ids, *sequence_ids, axis=1)

    @functools.cached_property
    def _input_keys(self) -> dict[str, Value]:
        """The tidied strings [rows] of each input that is read as one value.

        They are tidied as one matrix, since every node adds a fixed time to a request.
        """
        encoder = self._encoder
        lists = _columns_read_only_as_lists(encoder)
        names = [name for name in encoder.columns if takes_text(encoder, name) and name not in lists]
        matrix = self._graph.add("Concat", *(Value(self._graph, name).as_column() for name in names), axis=1)
        keys = text.tidied(matrix, encoder.dialect, names)
        return {name: keys.part(position) for position, name in enumerate(names)}

    def _key(self, name: str) -> Value:
        """Return the tidied strings [rows] of an input or of a side column."""
        if name not in self._joined:
            return self._input_keys[name]
        chunk, positions = self._joined[name]
        text_cells = chunk.columns[name].cast(pa.string()).fill_null("")
        return positions.take_from(text_cells.to_numpy(zero_copy_only=False))

    def _read_instants(self, name: str, plain_numbers: bool, lenient: bool) -> tuple[Value, Value]:
        """Return a column's Unix times and the mask of its missing cells, as `moments.seconds` does."""
        return moments.seconds(self._key(name), name, self._encoder.dialect, plain_numbers, lenient)

    def _read_clock_readings(self, name: str, lenient: bool) -> tuple[Value, Value]:
        """Return a column's times on the clock of the model's zone, and the mask of its missing cells."""
        instants, is_missing = self._instants(name, False, lenient)
        return moments.clock_readings(instants, self._encoder.dialect), is_missing

    def _column_numbers(self, name: str) -> Value:
        """Return one numeric column as float64 [rows, numbers in a cell]."""
        width = self._encoder.numbers.get(name, 1)
        if name in self._joined:
            chunk, positions = self._joined[name]
            coded = cells.numeric_columns(chunk, [name] * width)
            return positions.take_from(np.array([np.take(values, codes) for values, codes in coded]).T)
        if takes_text(self._encoder, name):
            return text.numbers(self._key(name)).as_column()
        numbers = Value(self._graph, name)
        return numbers if width > 1 else numbers.as_column()

    def _field_ids(self, field: Vocabulary) -> Value:
        """Return the ids of one field as int64 [rows, its slots]."""
        name = field.name
        reading = field.reading
        if name in self._joined:
            chunk, positions = self._joined[name]
            distinct_ids, codes = field.coded(chunk)
            return positions.take_from(np.take(distinct_ids, codes, axis=1).T).cast(np.int64)
        if reading.kind == "category":
            return self._key(name).looked_up(self._lookups.ids(name, field), UNKNOWN).as_column()
        if reading.kind == "list":
            separator = cells.list_separator(self._encoder.dialect, name)
            return text.first_sorted(self._item_ids(name, field, separator, reading.slots), reading.slots)
        return self._time_ids(field)

    def _time_ids(self, field: Vocabulary) -> Value:
        """Return the ids of a field of hours or weekdays, as int64 [rows, 1]."""
        keys, seconds_per_key = CLOCKS[field.reading.kind]
        ids = field.ids(pa.array([*keys, "", NO_TIME])).astype(np.int64)
        clocks, is_missing = self._clock_readings(field.name, field.reading.lenient)
        lacks_time = clocks.is_nan()
        periods = (lacks_time.choose(0.0, clocks) / float(seconds_per_key)).floor().cast(np.int64)
        position_without_time = is_missing.choose(len(keys), len(keys) + 1)  # that of "" or of NO_TIME
        position = lacks_time.choose(position_without_time, periods.apply("Mod", len(keys)))
        return position.take_from(ids).as_column()

    def _sequence_ids(self, sequence: derived.Sequence) -> Value:
        """Return the ids of one sequence as int64 [rows, its slots], the newest item first."""
        name = sequence.name
        encoder = self._encoder
        if name in self._joined:
            chunk, positions = self._joined[name]
            return positions.take_from(encoder.sequence_ids(chunk, name)[0]).cast(np.int64)
        separator = cells.list_separator(replace(encoder.dialect, list_separator=sequence.separator), name)
        field = encoder.categorical[encoder.category(sequence.of) or 0]
        return text.last_reversed(self._item_ids(name, field, separator, sequence.slots), sequence.slots)

    def _item_ids(self, name: str, field: Vocabulary, separator: str, slots: int) -> Value:
        """Return the ids in `field` of the items of an input's lists, as int64 [rows, `slots` or more]."""
        keys = text.items(Value(self._graph, name), separator, slots, self._encoder.dialect, name)
        return keys.looked_up(self._lookups.ids(name, field, separator), UNKNOWN)

    def _join(self, table: SideTable) -> None:
        """Make a side table's columns readable. A cell of it that cannot be encoded raises `UserError`."""
        positions = self._side_positions(table)
        chunk = table.as_chunk(self._encoder.dialect)
        columns = table.columns
        try:
            replace(self._encoder, derived=derived.Derived()).only(columns).encode(chunk)
        except UserError as error:
            # The error's row is left out, since the stored table is not in the order of the user's file.
            problem = str(error).partition(", column")[2]
            raise UserError(f"The side table {table.link.name}, column{problem}") from None
        self._joined |= dict.fromkeys(columns, _JoinedTable(chunk, positions))

    def _side_positions(self, table: SideTable) -> Value:
        """Return each row's position in a side table as int64 [rows], or the table's length if it has none.

        `SideTable.positions` goes by hashes, which ONNX cannot compute. Here each column of the key is looked
        up by its text instead, and the codes of the columns are the digits of one integer.
        """
        link = table.link
        side_row_count = len(table.table)
        key_parts = pc.split_pattern(table.keys.combine_chunks(), KEY_SEPARATOR)
        side_codes = np.zeros(side_row_count, np.int64)
        input_codes = self._graph.constant(0)
        for position, (name, reading) in enumerate(zip(link.keys, link.readings, strict=True)):
            coded = pc.dictionary_encode(pc.list_element(key_parts, position))
            base = len(coded.dictionary) + 1  # The last digit stands for a value that the table lacks.
            side_codes = side_codes * base + coded.indices.to_numpy()
            input_codes = input_codes * base + self._key_codes(name, reading, coded.dictionary.to_pylist())
        distinct_codes, first_rows = np.unique(side_codes, return_index=True)
        first_row_by_code = dict(zip(distinct_codes.tolist(), first_rows.tolist(), strict=True))
        first_row = input_codes.looked_up(first_row_by_code, side_row_count)
        return self._positions_as_of(table, first_row) if link.time else first_row

    def _key_codes(self, name: str, reading: KeyReading, values: list[str]) -> Value:
        """Return each row's position among a side table's `values` of one key column, or `len(values)`."""
        key = self._key(name)
        if reading.kind == "time":  # The table has such keys as microseconds since 1970.
            dialect = times.comparing(self._encoder.dialect, name, reading.time_form)
            seconds, _ = moments.seconds(key, name, dialect, plain_numbers=False, lenient=True)
            microseconds = seconds.is_nan().choose(0.0, (seconds * float(SECOND)).round()).cast(np.int64)
            key = seconds.is_nan().choose(key, microseconds.cast(object))
            return key.looked_up({value: code for code, value in enumerate(values)}, len(values))
        if reading.kind == "number":  # The table has such keys without leading zeros.
            is_padded = key.matches(PADDED)
            key = is_padded.choose(is_padded.choose(key, "0").cast(np.int64).cast(object), key)
        return key.looked_up(self._lookups.codes(name, values, reading), len(values))

    def _positions_as_of(self, table: SideTable, first_row: Value) -> Value:
        """Return the position of the side row that is valid at each row's time, or the table's length.

        `first_row` is the first side row with the row's key. The valid one is that of the key's last change
        up to the row's time. A row without a time counts as later than every change.
        """
        assert table.link.time
        seconds, _ = self._instants(table.link.time, not table.link.calendar, False)
        microseconds = seconds.is_nan().choose(math.inf, (seconds * float(SECOND)).round())

        # The changes of one key are adjacent. A key that the table lacks gets the empty range from 0 to 0.
        changes = table.changes()
        starts = changes.hashes.searchsorted(table.hashes, "left")
        stops = changes.hashes.searchsorted(table.hashes, "right")
        start = first_row.take_from(np.append(starts, 0))
        stop = first_row.take_from(np.append(stops, 0))

        # This binary search is unrolled, with as many steps as the key with the most changes needs.
        change_times = self._graph.constant(changes.moments.astype(float))
        last_change = start - 1
        for bit in reversed(range(int((stops - starts).max()).bit_length())):
            candidate = last_change + (1 << bit)
            is_in_range = candidate < stop
            has_happened = change_times.apply("Gather", is_in_range.choose(candidate, 0)) <= microseconds
            last_change = (is_in_range & has_happened).choose(candidate, last_change)

        positions = np.append(changes.positions, -1)  # The extra entry serves the rows before any change.
        positions[positions < 0] = len(table.table)
        return (last_change < start).choose(len(positions) - 1, last_change).take_from(positions)


def _columns_read_only_as_lists(encoder: Encoder) -> set[str]:
    """Return the columns of list fields and sequences whose cells are never also read as one value."""
    as_list = {field.name for field in encoder.categorical if field.reading.kind == "list"}
    as_list.update(encoder.derived.reads)
    as_value = {field.name for field in encoder.categorical if field.reading.kind != "list"}
    as_value.update(encoder.numbers, _linking_columns(encoder))
    return as_list - as_value
