"""Extend an encoder by the categories and the side-table rows that have appeared since it was fitted."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder

# The count that a vocabulary lists for an added value. No value has less, so the counts stay in order.
NEW_COUNT = 2


def with_new_values(encoder: Encoder, chunks: Iterable[Chunk], least: int, most: int) -> Encoder:
    """Return the encoder with the unknown values that occur at least `least` times in the joined chunks.

    A word occurs once for each distinct text of a chunk that has it, as in a fit. The weights of words stay.

    The values are appended after the known values, commonest first, so no existing id changes. No vocabulary
    grows beyond `most` values.
    """
    unknown_by_field: list[list[pa.Array]] = [[] for _ in encoder.categorical]
    for chunk in chunks:
        for vocabulary, unknown in zip(encoder.categorical, unknown_by_field, strict=True):
            reading = vocabulary.reading
            if reading.kind == "words":
                keys = cells.by_value(chunk, vocabulary.name, reading.keys)[0].values
            else:
                keys = reading.keys(chunk, vocabulary.name).values
            unknown.append(keys.filter(vocabulary.ids(keys) == UNKNOWN))
    grown = (
        _grown(vocabulary, unknown, least, most)
        for vocabulary, unknown in zip(encoder.categorical, unknown_by_field, strict=True)
    )
    return replace(encoder, categorical=tuple(grown))


def with_newer_side_rows(encoder: Encoder, rows: SideRows) -> Encoder:
    """Return the encoder with newer `rows` merged into each side table that they continue.

    A newer row replaces a stored one with the same key and start time. The other stored rows stay.
    """
    tables = (table.updated(rows) if table.is_continued_by(rows) else table for table in encoder.joins.tables)
    return replace(encoder, joins=Joins(tuple(tables)))


def _grown(vocabulary: Vocabulary, unknown: list[pa.Array], least: int, most: int) -> Vocabulary:
    """Append the keys that occur at least `least` times in `unknown`, up to a total of `most` values."""
    counted = pa.Table.from_struct_array(pc.value_counts(pa.chunked_array(unknown, pa.string())))
    counted = counted.filter(pc.greater_equal(counted["counts"], least))
    counted = counted.sort_by([("counts", "descending"), ("values", "ascending")])
    room = max(most - len(vocabulary.values), 0)
    added = counted["values"].combine_chunks()[:room]
    counts = np.concatenate([vocabulary.counts, np.full(len(added), NEW_COUNT)])
    return replace(vocabulary, values=pa.concat_arrays([vocabulary.values, added]), counts=counts)
