"""The nodes that turn one input for each column into the numbers and ids that a model's graph takes."""

import functools
import math
from dataclasses import replace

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
    """All but the columns that are nothing but numbers."""
    linking = (name for table in encoder.joins.tables for name in table.linked_by)
    return column in {*(v.name for v in encoder.categorical), *encoder.derived.columns, *linking}


class Reading:
    """Side tables are encoded here and now, so that the graph only has to find their rows."""

    def __init__(self, graph: Nodes, encoder: Encoder) -> None:
        self._graph, self._encoder, self._lookups = graph, encoder, Lookups(encoder)
        self._sides = dict[
            str, tuple[Chunk, Value]
        ]()  # a table that ends in an empty row, and positions in it
        self._seconds = functools.cache(self._read_seconds)
        self._clocks = functools.cache(self._read_clocks)
        for table in encoder.joins.tables:
            self._add_side(table.link.name, table.table.select(table.columns), self._positions(table))

    def numbers(self) -> Value:
        return self._graph.add("Concat", *map(self._numbers, self._encoder.numbers), axis=1)

    def ids(self) -> Value:
        fields = [
            *map(self._field, self._encoder.categorical),
            *map(self._sequence, self._encoder.derived.sequences),
        ]
        return self._graph.add("Concat", *fields, axis=1)

    @functools.cached_property
    def _keys(self) -> dict[str, Value]:
        """The inputs are tidied together, since each node takes a time of its own."""
        encoder = self._encoder
        lists = {*encoder.derived.columns, *(v.name for v in encoder.categorical if v.reading.kind == "list")}
        lists -= {*encoder.numbers, *(v.name for v in encoder.categorical if v.reading.kind != "list")}
        lists -= {name for table in encoder.joins.tables for name in table.linked_by}
        names = [name for name in encoder.columns if takes_text(encoder, name) and name not in lists]
        joined = self._graph.add("Concat", *(Value(self._graph, name).as_column() for name in names), axis=1)
        keys = text.tidied(joined, encoder.dialect, names)
        return {name: keys.part(position) for position, name in enumerate(names)}

    def _key(self, name: str) -> Value:
        if name not in self._sides:
            return self._keys[name]
        chunk, positions = self._sides[name]
        return positions.among(chunk.columns[name].fill_null("").to_numpy(False))

    def _read_seconds(self, name: str, plain_numbers: bool, lenient: bool) -> tuple[Value, Value]:
        return moments.seconds(self._key(name), name, self._encoder.dialect, plain_numbers, lenient)

    def _read_clocks(self, name: str, lenient: bool) -> tuple[Value, Value]:
        instants, missing = self._seconds(name, False, lenient)
        return moments.clock_readings(instants, self._encoder.dialect), missing

    def _numbers(self, name: str) -> Value:
        width = self._encoder.numbers.get(name, 1)
        if name in self._sides:
            chunk, positions = self._sides[name]
            return positions.among(
                np.array([np.take(*x) for x in cells.numeric_columns(chunk, [name] * width)]).T
            )
        if takes_text(self._encoder, name):
            return text.numbers(self._key(name)).as_column()
        return Value(self._graph, name) if width > 1 else Value(self._graph, name).as_column()

    def _field(self, field: Vocabulary) -> Value:
        name, reading, dialect = field.name, field.reading, self._encoder.dialect
        if name in self._sides:
            chunk, positions = self._sides[name]
            return positions.among(np.take(*field.coded(chunk), axis=1).T).cast(np.int64)
        if reading.kind == "category":
            return self._key(name).looked_up(self._lookups.ids(name, field), UNKNOWN).as_column()
        if reading.kind == "list":
            ids = self._items(name, field, cells.list_separator(dialect, name), reading.slots)
            return text.first_sorted(ids, reading.slots)
        (names, unit), (found, missing) = CLOCKS[reading.kind], self._clocks(name, reading.lenient)
        count = (found.is_nan().choose(0.0, found) / float(unit)).floor().cast(np.int64)
        place = found.is_nan().choose(
            missing.choose(len(names), len(names) + 1), count.then("Mod", len(names))
        )
        return place.among(field.ids(pa.array([*names, "", NO_TIME])).astype(np.int64)).as_column()

    def _sequence(self, sequence: derived.Sequence) -> Value:
        name, encoder = sequence.name, self._encoder
        if name in self._sides:
            chunk, positions = self._sides[name]
            return positions.among(encoder.sequence_ids(chunk, name)[0]).cast(np.int64)
        separator = cells.list_separator(replace(encoder.dialect, list_separator=sequence.separator), name)
        field = encoder.categorical[encoder.category(sequence.of) or 0]
        return text.last_reversed(self._items(name, field, separator, sequence.slots), sequence.slots)

    def _items(self, name: str, field: Vocabulary, separator: str, slots: int) -> Value:
        keys = text.items(Value(self._graph, name), separator, slots, self._encoder.dialect, name)
        return keys.looked_up(self._lookups.ids(name, field, separator), UNKNOWN)

    def _add_side(self, name: str, table: pa.Table, positions: Value) -> None:
        padded = {
            n: pa.concat_arrays([*x.chunks, pa.nulls(1, x.type)])
            for n, x in zip(table.column_names, table.columns, strict=True)
        }
        chunk = Chunk(name, np.arange(len(table) + 1), padded, self._encoder.dialect)
        try:
            replace(self._encoder, derived=derived.Derived()).only(padded).encode(chunk)
        except UserError as error:
            raise UserError(f"The side table {name}, column{str(error).partition(', column')[2]}") from None
        self._sides |= dict.fromkeys(padded, (chunk, positions))

    def _positions(self, table: SideTable) -> Value:
        """`SideTable.positions`, by the keys' text in place of their hashes. No match is the last row."""
        count, link, code = len(table.table), table.link, self._graph.constant(0)
        split = pc.split_pattern(table.keys.combine_chunks(), KEY_SEPARATOR)
        codes = np.zeros(count, np.int64)
        for number, (name, reading) in enumerate(zip(link.keys, link.readings, strict=True)):
            coded = pc.dictionary_encode(pc.list_element(split, number))
            size = len(coded.dictionary)
            own = self._key_codes(name, reading, coded.dictionary.to_pylist())
            codes, code = codes * (size + 1) + coded.indices.to_numpy(), code * (size + 1) + own
        distinct, firsts = np.unique(codes, return_index=True)
        first = code.looked_up(dict(zip(distinct.tolist(), firsts.tolist(), strict=True)), count)
        return self._as_of(table, first) if link.time else first

    def _key_codes(self, name: str, reading: KeyReading, values: list[str]) -> Value:
        """Return each row's position among a side table's `values` of one key, or else their number."""
        key = self._key(name)
        if reading.kind == "time":
            dialect = times.comparing(self._encoder.dialect, name, reading.time_form)
            seconds, _ = moments.seconds(key, name, dialect, plain_numbers=False, lenient=True)
            moment = seconds.is_nan().choose(0.0, (seconds * float(SECOND)).round()).cast(np.int64)
            key = seconds.is_nan().choose(key, moment.cast(object))
            return key.looked_up({value: code for code, value in enumerate(values)}, len(values))
        if reading.kind == "number":
            is_padded = key.matches(PADDED)
            key = is_padded.choose(is_padded.choose(key, "0").cast(np.int64).cast(object), key)
        return key.looked_up(self._lookups.codes(name, values, reading), len(values))

    def _as_of(self, table: SideTable, first_row: Value) -> Value:
        """Search among the changes of each row's key. `first_row` is the key's first row in the table."""
        assert table.link.time
        seconds, _ = self._seconds(table.link.time, not table.link.calendar, False)
        moment = seconds.is_nan().choose(math.inf, (seconds * float(SECOND)).round())
        changes = table.changes()
        starts, stops = (changes.hashes.searchsorted(table.hashes, side) for side in ("left", "right"))
        first, end = (first_row.among(np.append(bounds, 0)) for bounds in (starts, stops))
        since = self._graph.constant(changes.moments.astype(float))
        change = first - 1
        for bit in reversed(range(int((stops - starts).max()).bit_length())):  # a binary search, written out
            later = change + (1 << bit)
            inside = later < end
            change = (inside & (since.then("Gather", inside.choose(later, 0)) <= moment)).choose(
                later, change
            )
        positions = np.append(changes.positions, -1)
        positions[positions < 0] = len(table.table)
        return (change < first).choose(len(positions) - 1, change).among(positions)
