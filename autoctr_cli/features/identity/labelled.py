"""Read the labelled rows that a program gives to `observe`."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import DictReader, Row, as_chunk
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.features.identity.scheme import Scheme
from autoctr_cli.features.memory.memory import Memory

_MAX_OTHER_COLUMNS = 256  # each costs a pass over the rows


class LabelledReader:
    """Rows must have the `needed` columns: the memory's and the labels. Any others help to identify them."""

    def __init__(self, encoder: Encoder, scheme: Scheme, respeller: Respeller) -> None:
        self._encoder = encoder.for_memory()
        self._scheme = scheme
        self._respeller = respeller
        self.needed = [*self._encoder.columns, *encoder.outcome_columns]
        self.welcome = [*encoder.columns, *encoder.joins.columns, *filter(None, [encoder.weight])]
        self._dicts = DictReader(encoder.dialect, self.needed, self.welcome)
        self._own = set(map(fold, [*self.needed, *self.welcome]))

    def own_cells(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows with only the columns that the model reads, under its names for them."""
        columns = self._dicts.columns(rows, {})
        whole = (cells * (len(rows) // len(cells)) for cells in columns.values())
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*whole, strict=True)]

    def of_dicts(self, rows: Sequence[Row], memory: Memory, remarks: Remarks) -> Observed:
        dialect = self._encoder.dialect
        keys = [key for key in dict.fromkeys(itertools.chain.from_iterable(rows)) if isinstance(key, str)]
        spellings: dict[str, list[str]] = {}
        for key in keys:
            spellings.setdefault(fold(key), []).append(key)

        def column(name: str) -> pa.Array:
            first, *others = spellings[fold(name)][:_MAX_OTHER_COLUMNS]
            cells = [row.get(first) for row in rows]
            for key in others:
                cells = [row.get(key, cell) for row, cell in zip(rows, cells, strict=True)]
            return as_chunk({name: cells}, len(rows), dialect).columns[name]

        chunk = as_chunk(self._dicts.columns(rows, {}), len(rows), dialect)
        return self.of_chunk(chunk, keys, column, memory, remarks)

    def of_chunk(
        self,
        chunk: Chunk,
        names: Iterable[str],
        column: Callable[[str], pa.Array],
        memory: Memory,
        remarks: Remarks,
    ) -> Observed:
        """Read a chunk of the model's columns. `column` fetches any other of the input's `names`."""
        joined = intake.joined(self._encoder, self._respeller, chunk, remarks)
        others = sorted(name for name in self._scheme.identifying(names) if fold(name) not in self._own)
        columns = dict(joined.columns)
        for name in others[:_MAX_OTHER_COLUMNS]:
            # A column that the model does not read is no reason to refuse a row.
            with contextlib.suppress(UserError):
                columns[name] = column(name)
        impressions = Impressions.of(self._scheme, replace(joined, columns=columns)).as_one_input()
        return Observed.of(self._encoder, memory, joined, impressions)
