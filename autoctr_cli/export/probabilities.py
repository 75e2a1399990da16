"""Write probabilities as CSV, beside the columns that are carried through."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autoctr_cli.core.files import FORMULA_STARTS, replacing
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.ensemble.scoring import Scoring

log = logging.getLogger(__name__)

PROBABILITY = "probability"


def write_scores(scoring: Scoring, output: Path, keep: Sequence[str], escape: bool) -> None:
    """`output` is replaced only once every row is scored."""

    def lines(chunk: Chunk, probabilities: np.ndarray) -> tuple[pa.Buffer, int]:
        return _lines([_as_written(chunk, name) for name in keep], pa.array(probabilities), escape)

    with replacing(output) as file:
        header, escaped = _lines([pa.array([name]) for name in keep], pa.array([PROBABILITY]), escape)
        file.write(header)
        for text, count in scoring.map(lines, keep, keep_blank=True):
            file.write(text)
            escaped += count
    if escaped:
        cure = "escape=false leaves them as they are."
        log.warning("%d carried cells got a leading ', or a spreadsheet would run them. %s", escaped, cure)


def _as_written(chunk: Chunk, column: str) -> pa.Array:
    found = chunk.columns[column]
    kind = found.type.value_type if pa.types.is_dictionary(found.type) else found.type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return found.cast(pa.string()).fill_null("") if is_text else cells.keys(chunk, column)


def _lines(carried: list[pa.Array], last: pa.Array, escape: bool) -> tuple[pa.Buffer, int]:
    """The rows, and how many of their cells were escaped."""
    escaped = 0
    for i, text in enumerate(carried if escape else ()):
        starts = pc.is_in(pc.utf8_slice_codeunits(text, 0, 1), pa.array(FORMULA_STARTS))
        formulas = pc.and_not(starts, pc.match_substring_regex(text, cells.NUMBER))
        carried[i] = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
        escaped += formulas.true_count
    plain = not any(pc.match_substring_regex(text, '[,"\r\n]').true_count for text in carried)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table([*carried, last], [""] * (len(carried) + 1)), sink, options)
    return sink.getvalue(), escaped
