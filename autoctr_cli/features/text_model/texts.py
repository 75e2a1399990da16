"""List the texts that an encoder holds, and choose what a delivered model keeps of its text model."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.text_model.model import TextModel

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder


def delivered_text_model(encoder: "Encoder") -> TextModel | None:
    """Return the text model to save with a model or a bundle, which is None unless a feature needs it.

    It stores the texts that the runtime reads when it loads: those of side tables and of vocabularies.
    """
    memory = encoder.derived.memory
    readings = memory.inputs.all_readings if memory else ()
    columns = {reading.column for reading in readings if reading.needs_text_model}
    if not (encoder.text_model and columns):
        return None
    fields = [field for field in encoder.categorical if field.name in columns]
    categories = [field.values for field in fields if field.reading.kind == "category"]
    return encoder.text_model.keeping(distinct([*side_texts(encoder, columns), *categories]))


def side_texts(encoder: "Encoder", columns: Collection[str]) -> list[pa.Array]:
    """Return the cells of those of some columns that the encoder's side tables hold."""
    parts = []
    for side in encoder.joins.tables:
        for name in set(side.columns) & set(columns):
            column = {name: side.table[name].combine_chunks()}
            side_rows = Chunk(side.link.name, np.arange(len(side.table)), column, encoder.dialect)
            parts.append(cells.keys(side_rows, name))
    return parts


def distinct(parts: Iterable[pa.Array]) -> pa.Array:
    """Return each text of some arrays once, and leave out the empty one."""
    texts = pa.chunked_array([part.cast(pa.large_string()) for part in parts], pa.large_string()).unique()
    return texts.filter(pc.not_equal(texts, ""))
