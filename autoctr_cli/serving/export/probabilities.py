"""Write probabilities as text or Parquet, beside the columns that are carried through."""

import contextlib
import functools
import json
import logging
import lzma
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import FORMULA_STARTS, replacing
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, own_columns
from autoctr_cli.data.io.streams import CODECS
from autoctr_cli.features.encoding.intake import PROBABILITY, as_outputs
from autoctr_cli.model.scoring import Scoring

log = logging.getLogger(__name__)

_PARQUET, _JSON_LINES, _TABBED = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json"), (".tsv", ".tab")
_UNWRITTEN = (
    ".xlsx",
    ".xls",
    ".ods",
    ".feather",
    ".arrow",
    ".orc",
    ".avro",
    ".npy",
    ".npz",
    ".pkl",
    ".h5",
    ".tar",
)


@dataclass(frozen=True)
class Suffixes:
    """What the name of an output says of its content, as in scores.tsv.gz. An unknown one means CSV."""

    form: str
    packing: str

    @classmethod
    def of(cls, output: Path) -> "Suffixes":
        name = Path(output.name.lower())
        packing = name.suffix if name.suffix in (*CODECS, ".xz", ".zip") else ""
        form = Path(name.stem).suffix if packing else name.suffix
        if form in _UNWRITTEN or (packing and form in _PARQUET):
            raise UserError(
                f"output: no {form}{packing} file is written. Use .csv, .tsv, .jsonl or .parquet."
            )
        return cls(form, packing)


def write_scores(
    scoring: Scoring, output: Path, suffixes: Suffixes, keep: Sequence[str], escape: bool
) -> None:
    """`output` is replaced only once every row is scored."""
    with replacing(output) as file, _packed(file, output.name, suffixes.packing) as sink:
        if suffixes.form in _PARQUET:
            _write_parquet(scoring, sink, keep)
        elif suffixes.form in _JSON_LINES:
            for lines in scoring.map(
                functools.partial(_json_lines, keep, scoring.outputs), keep, verbatim=True
            ):
                sink.write(lines)
        else:
            _write_text(scoring, sink, keep, escape, "\t" if suffixes.form in _TABBED else ",")


def holds_scores(path: Path) -> bool:
    """Whether the file is a table like those that are written here."""
    with contextlib.suppress(UserError):
        names = own_columns(path, Dialect(PROBABILITY), [PROBABILITY])
        return [name for name in names if not name.startswith(f"{PROBABILITY}_")][-1:] == [PROBABILITY]
    return False


@contextlib.contextmanager
def _packed(file: BinaryIO, name: str, suffix: str) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            yield stack.enter_context(archive.open(Path(name).stem, "w", force_zip64=True))
        elif suffix == ".xz":
            yield stack.enter_context(lzma.open(file, "wb"))
        elif suffix:  # Arrow closes what it writes to, so it gets a file object of its own
            own = stack.enter_context(open(file.fileno(), "wb", closefd=False))
            yield stack.enter_context(pa.CompressedOutputStream(own, CODECS[suffix]))
        else:
            yield file


def _write_text(scoring: Scoring, sink: BinaryIO, keep: Sequence[str], escape: bool, separator: str) -> None:
    def lines(chunk: Chunk, probabilities: np.ndarray) -> tuple[pa.Buffer, int]:
        scores = list(map(pa.array, as_outputs(probabilities)))
        return _lines([_as_written(chunk, name) for name in keep], scores, escape, separator)

    header, escaped = _lines([pa.array([name]) for name in (*keep, *scoring.outputs)], [], escape, separator)
    sink.write(header)
    for text, count in scoring.map(lines, keep, verbatim=True):
        sink.write(text)
        escaped += count
    if escaped:
        cure = "escape=false leaves them as they are."
        log.warning("%d carried cells got a leading ', or a spreadsheet would run them. %s", escaped, cure)


def _write_parquet(scoring: Scoring, sink: BinaryIO, keep: Sequence[str]) -> None:
    """A carried column keeps the type that it has in the input."""

    def table(chunk: Chunk, probabilities: np.ndarray) -> tuple[Path | str, pa.Table]:
        carried = (chunk.columns[name] for name in keep)
        plain = (each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in carried)
        return chunk.path, pa.table([*plain, *as_outputs(probabilities)], [*keep, *scoring.outputs])

    tables = scoring.map(table, keep, verbatim=True)
    nothing = pa.schema(
        dict.fromkeys(keep, pa.string()) | dict.fromkeys(scoring.outputs, pa.float64())
    ).empty_table()
    source, first = next(tables, ("", nothing))
    with pyarrow.parquet.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for path, later in tables:
            if changed := [name for name in keep if later[name].type not in (first[name].type, pa.null())]:
                raise UserError(
                    f"keep: {changed[0]!r} has one type in {source} and another in {path}. Write a .csv file."
                )
            writer.write_table(later.cast(first.schema))


def _json_lines(
    keep: Sequence[str], outputs: Sequence[str], chunk: Chunk, probabilities: np.ndarray
) -> bytes:
    table = pa.table(
        [*(_as_written(chunk, name) for name in keep), *as_outputs(probabilities)], [*keep, *outputs]
    )
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in table.to_pylist()).encode()


def _as_written(chunk: Chunk, column: str) -> pa.Array:
    found = chunk.columns[column]
    kind = found.type.value_type if pa.types.is_dictionary(found.type) else found.type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return found.cast(pa.string()).fill_null("") if is_text else cells.keys(chunk, column)


def _lines(
    carried: list[pa.Array], scores: list[pa.Array], escape: bool, separator: str
) -> tuple[pa.Buffer, int]:
    """The rows, and how many of their cells were escaped."""
    escaped = 0
    for i, text in enumerate(carried if escape else ()):
        starts = pc.is_in(pc.utf8_slice_codeunits(text, 0, 1), pa.array(FORMULA_STARTS))
        formulas = pc.and_not(starts, pc.match_substring_regex(text, cells.NUMBER))
        carried[i] = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
        escaped += formulas.true_count
    plain = not any(pc.match_substring_regex(text, f'[{separator}"\r\n]').true_count for text in carried)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="none" if plain else "needed"
    )
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table([*carried, *scores], [""] * (len(carried) + len(scores))), sink, options)
    return sink.getvalue(), escaped
