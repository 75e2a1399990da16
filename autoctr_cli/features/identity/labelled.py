"""Read the labelled rows that a program gives to `observe`, as dicts or as a table."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import DictReader, Row, as_chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.memory import Memory

# Callers choose the keys of their rows, and each key costs a pass over the rows. These two bound that work.
_MAX_EXTRA_COLUMNS = 256
_MAX_SPELLINGS = 256  # of one column's name


class LabelledReader:
    """A reader that turns the rows of one call of `observe` into an `Observed`.

    *Extra* columns, which the model does not know, are read too, because they help to identify the rows.

    Attributes:
        needed: The columns that the rows must have: those that the memory reads, and the labels.
        welcome: The columns that are read if they are there: the model's features, the columns of its side
            tables, and the weight.

    Example::

        reader = LabelledReader(encoder, ledger.scheme, Respeller(encoder, memory))
        rows = [{"time": "2024-05-01 12:00", "user": "u1", "item": "i7", "click": 1}]
        observed = reader.of_dicts(rows, memory, Remarks())
    """

    def __init__(self, encoder: Encoder, scheme: IdentityScheme, respeller: Respeller) -> None:
        self._encoder = encoder.for_memory()
        self._scheme = scheme
        self._respeller = respeller
        self.needed = [*self._encoder.columns, *encoder.outcome_columns]
        self.welcome = [*encoder.columns, *encoder.joins.columns, *filter(None, [encoder.weight])]
        self._dict_reader = DictReader(encoder.dialect, self.needed, self.welcome)
        self._folded_model_columns = set(map(fold_name, [*self.needed, *self.welcome]))

    def without_extra_columns(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows without their extra columns, and with the model's spelling of each name."""
        columns = self._dict_reader.columns(rows, {})
        # A column may come as a single cell that all rows share, which is then repeated.
        full_columns = (cells * (len(rows) // len(cells)) for cells in columns.values())
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*full_columns, strict=True)]

    def of_dicts(self, rows: Sequence[Row], memory: Memory, remarks: Remarks) -> Observed:
        """Read rows that are dicts. Keys that differ only in case or spacing name the same column.

        `memory` and `remarks` are used as in `of_chunk`.
        """
        dialect = self._encoder.dialect
        keys = [key for key in dict.fromkeys(itertools.chain.from_iterable(rows)) if isinstance(key, str)]
        spellings: dict[str, list[str]] = {}
        for key in keys:
            spellings.setdefault(fold_name(key), []).append(key)

        def fetch_column(name: str) -> pa.Array:
            first_spelling, *other_spellings = spellings[fold_name(name)][:_MAX_SPELLINGS]
            cells = [row.get(first_spelling) for row in rows]
            for spelling in other_spellings:
                cells = [row.get(spelling, cell) for row, cell in zip(rows, cells, strict=True)]
            return as_chunk({name: cells}, len(rows), dialect).columns[name]

        chunk = as_chunk(self._dict_reader.columns(rows, {}), len(rows), dialect)
        return self.of_chunk(chunk, keys, fetch_column, memory, remarks)

    def of_chunk(
        self,
        chunk: Chunk,
        names: Iterable[str],
        fetch_column: Callable[[str], pa.Array],
        memory: Memory,
        remarks: Remarks,
    ) -> Observed:
        """Read the rows of one whole input.

        Args:
            chunk: The input's `needed` and `welcome` columns, with its rows numbered from 0.
            names: The names of all the input's columns.
            fetch_column: Given one of `names`, returns that column. It is called for the extra columns.
            memory: The memory that the rows are meant for. It is not changed, but rows that are dated far
                beyond it are refused.
            remarks: Collects what the user should be told about how the cells were read.
        """
        joined = intake.respell_and_join(self._encoder, self._respeller, chunk, remarks)
        identifying = self._scheme.identifying(names)
        extra = sorted(name for name in identifying if fold_name(name) not in self._folded_model_columns)
        columns = dict(joined.columns)
        for name in extra[:_MAX_EXTRA_COLUMNS]:
            # A fault in a column that the model does not read is no reason to refuse the rows.
            with contextlib.suppress(UserError):
                columns[name] = fetch_column(name)
        impressions = Impressions.of(self._scheme, replace(joined, columns=columns)).as_one_input()
        return Observed.of(self._encoder, memory, joined, impressions)
