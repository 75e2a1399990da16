"""Tables for a graph, filled by asking the feature code what it makes of each likely string."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import TRUTHS, Respeller

_VARIED = 100_000  # of a column's commonest values, whose other spellings are worth their room


def spellings(values: Sequence[str]) -> list[str]:
    """Other ways to write these, and what may stand for a missing value or a truth."""
    words = [*(value for value in values[:_VARIED] if "+" not in value), *TRUTHS[0], *TRUTHS[1]]
    forms = (form for x in words for form in (x.lower(), x.upper(), x.title(), x.lstrip("0")))
    return list(dict.fromkeys(["", *cells.SPELLINGS, *forms]))


class Lookups:
    """Each maps tidied strings to numbers."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._respeller = encoder, Respeller(encoder)

    def ids(self, column: str, field: Vocabulary, separator: str | None = None) -> dict[str, int]:
        """Of a column's cells, or with a `separator` of its items."""
        known = {value: number for number, value in enumerate(field.values.to_pylist(), RESERVED)}
        others = [text for text in spellings(list(known)) if text not in known]
        if separator is None:
            ids = field.ids(cells.keys(self._respelt(column, others), column))
        else:
            others = [text for text in others if separator not in text and "[" not in text]
            chunk, ids = self._respelt(column, others), np.full(len(others), MISSING)
            dialect = replace(chunk.dialect, list_separator=separator)
            items, rows = cells.items(replace(chunk, dialect=dialect), column)
            ids[rows] = field.ids(items)
        return known | {text: n for text, n in zip(others, ids.tolist(), strict=True) if n != UNKNOWN}

    def codes(self, column: str, values: list[str], reading: KeyReading) -> dict[str, int]:
        """The positions among the distinct `values` that a side table has in one column of its key."""
        known = {value: number for number, value in enumerate(values)}
        written = list(dict.fromkeys([*values, *spellings(values)]))
        meant = reading.keys(self._respelt(column, written), column).to_pylist()
        return {text: known[key] for text, key in zip(written, meant, strict=True) if key in known}

    def _respelt(self, column: str, texts: list[str]) -> Chunk:
        chunk = Chunk(
            "", np.arange(len(texts)), {column: pa.array(texts, pa.string())}, self._encoder.dialect
        )
        return chunk if column in self._encoder.joins.columns else self._respeller.respell(chunk, {})
