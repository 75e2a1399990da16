"""Give an encoder the values and the side rows that have appeared since it was fitted."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder

NEW_COUNT = 2  # as the vocabulary lists a new value, which keeps its counts falling


def with_new_values(encoder: Encoder, chunks: Iterable[Chunk], least: int, most: int) -> Encoder:
    """Those that occur `least` times in the joined chunks follow the known ones, so that no id changes.

    A column grows to `most` values at most.
    """
    unseen: list[list[pa.Array]] = [[] for _ in encoder.categorical]
    for chunk in chunks:
        for found, field in zip(unseen, encoder.categorical, strict=True):
            keys = field.reading.keys(chunk, field.name).values
            found.append(keys.filter(field.ids(keys) == UNKNOWN))
    pairs = zip(encoder.categorical, unseen, strict=True)
    return replace(encoder, categorical=tuple(_grown(field, found, least, most) for field, found in pairs))


def with_newer_side(encoder: Encoder, rows: SideRows) -> Encoder:
    """Add the rows to each side table that they continue. They win, and the rows that they lack stay."""
    tables = (table.updated(rows) if table.is_continued_by(rows) else table for table in encoder.joins.tables)
    return replace(encoder, joins=Joins(tuple(tables)))


def _grown(field: Vocabulary, unseen: list[pa.Array], least: int, most: int) -> Vocabulary:
    counted = pa.Table.from_struct_array(pc.value_counts(pa.chunked_array(unseen, pa.string())))
    counted = counted.filter(pc.greater_equal(counted["counts"], least))
    counted = counted.sort_by([("counts", "descending"), ("values", "ascending")])
    new = counted["values"].combine_chunks()[: max(most - len(field.values), 0)]
    counts = np.concatenate([field.counts, np.full(len(new), NEW_COUNT)])
    return replace(field, values=pa.concat_arrays([field.values, new]), counts=counts)
