"""Build the tables in which a raw graph looks up its keys.

A graph cannot run the rules that read "TV" as "tv", or NULL as a missing value. So the feature code is asked
at export time what it makes of each likely spelling, and the answers become entries of the tables.
"""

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

_MAX_RESPELT_VALUES = 100_000  # Only a column's first values get other spellings, which limits a file's size.


def spellings(values: Sequence[str]) -> list[str]:
    """List the strings that a client may send for `values`, for true and false, and for a missing value.

    >>> {"tv", "TV", "Tv", "501", "YES", ""} <= set(spellings(["tv", "00501"]))
    True
    """
    false_words, true_words = TRUTHS
    words = [value for value in values[:_MAX_RESPELT_VALUES] if "+" not in value]
    words += [*false_words, *true_words]
    forms = (form for word in words for form in (word.lower(), word.upper(), word.title(), word.lstrip("0")))
    return list(dict.fromkeys(["", *cells.SPELLINGS, *forms]))


class Lookups:
    """Builds the dicts from tidied strings to integers that `Value.looked_up` stores in a graph."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._respeller = Respeller(encoder)

    def ids(self, column: str, field: Vocabulary, separator: str | None = None) -> dict[str, int]:
        """Map the values of a field, and their other spellings in `column`, to their ids.

        The keys are whole cells, or the items of lists if a `separator` is given. Unknown ones are left out.
        """
        known = {value: number for number, value in enumerate(field.values.to_pylist(), RESERVED)}
        variants = [text for text in spellings(list(known)) if text not in known]
        if separator is None:
            ids = field.ids(cells.keys(self._respelt(column, variants), column))
        else:
            # Each variant is read as a list, which must have that one item or none.
            variants = [text for text in variants if separator not in text and "[" not in text]
            chunk = self._respelt(column, variants)
            dialect = replace(chunk.dialect, list_separator=separator)
            items, rows = cells.items(replace(chunk, dialect=dialect), column)
            ids = np.full(len(variants), MISSING)
            ids[rows] = field.ids(items)
        variant_ids = zip(variants, ids.tolist(), strict=True)
        return known | {text: number for text, number in variant_ids if number != UNKNOWN}

    def codes(self, column: str, values: list[str], reading: KeyReading) -> dict[str, int]:
        """Map the spellings of a join's key in `column` to their positions among `values`.

        `values` are the distinct ones that the side table has in that column of its key.
        """
        positions = {value: position for position, value in enumerate(values)}
        texts = list(dict.fromkeys([*values, *spellings(values)]))
        keys = reading.keys(self._respelt(column, texts), column).to_pylist()
        return {text: positions[key] for text, key in zip(texts, keys, strict=True) if key in positions}

    def _respelt(self, column: str, texts: list[str]) -> Chunk:
        """Return `texts` as the cells of a column, respelt as a request's are. A side table's never are."""
        columns = {column: pa.array(texts, pa.string())}
        chunk = Chunk("", np.arange(len(texts)), columns, self._encoder.dialect)
        return chunk if column in self._encoder.joins.columns else self._respeller.respell(chunk, {})
