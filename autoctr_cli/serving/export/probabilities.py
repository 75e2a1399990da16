"""Write the output of `autoctr predict` as CSV, TSV, JSON lines or Parquet.

Each row has the *carried* columns, which the user asked to `keep` from the input, and then the probabilities.
"""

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

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import FORMULA_STARTS, replacing
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, own_columns
from autoctr_cli.data.io.streams import CODECS
from autoctr_cli.features.encoding.intake import PROBABILITY, as_outputs
from autoctr_cli.model.scoring import Scored, Scoring

log = logging.getLogger(__name__)

_PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TAB_SEPARATED = (".tsv", ".tab")
# These suffixes are refused, since CSV under such a name would mislead.
_UNSUPPORTED = (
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
    """The format and the compression that an output's name asks for.

    >>> Suffixes.of(Path("scores.tsv.gz"))
    Suffixes(form='.tsv', compression='.gz')
    """

    form: str  # the suffix of the format, in lower case. An unknown one means CSV.
    compression: str  # the suffix of the compression, or "" for none

    @classmethod
    def of(cls, output: Path) -> "Suffixes":
        """Read a file's name, and raise `UserError` if it asks for a format that cannot be written."""
        name = Path(output.name.lower())
        compression = name.suffix if name.suffix in (*CODECS, ".xz", ".zip") else ""
        form = Path(name.stem).suffix if compression else name.suffix
        if form in _UNSUPPORTED or (compression and form in _PARQUET):
            raise UserError(
                f"output: no {form}{compression} file is written. Use .csv, .tsv, .jsonl or .parquet."
            )
        return cls(form, compression)


def write_scores(
    scoring: Scoring, output: Path, suffixes: Suffixes, keep: Sequence[str], escape: bool
) -> None:
    """Score all the rows of the input, and write them to `output`, which is replaced only once that is done.

    Args:
        keep: The input's columns to carry through.
        escape: Whether a carried cell of a CSV or TSV file gets a leading ' if a spreadsheet would take it
            for a formula.
    """
    with replacing(output) as file, _compressed(file, output.name, suffixes.compression) as sink:
        if suffixes.form in _PARQUET:
            _write_parquet(scoring, sink, keep)
        elif suffixes.form in _JSON_LINES:
            as_lines = functools.partial(_json_lines, keep, scoring.outputs)
            for lines in scoring.map(as_lines, keep, verbatim=True):
                sink.write(lines)
        else:
            _write_text(scoring, sink, keep, escape, "\t" if suffixes.form in _TAB_SEPARATED else ",")


def holds_scores(path: Path) -> bool:
    """Say whether a file looks like an earlier output: a table whose last columns are the probabilities."""
    with contextlib.suppress(UserError):
        names = own_columns(path, Dialect(PROBABILITY), [PROBABILITY])
        without_labels = [name for name in names if not name.startswith(f"{PROBABILITY}_")]
        return without_labels[-1:] == [PROBABILITY]
    return False


@contextlib.contextmanager
def _compressed(file: BinaryIO, name: str, suffix: str) -> Iterator[Any]:
    """Yield a stream that compresses into `file` as `suffix` says, and leaves `file` open at its end."""
    with contextlib.ExitStack() as stack:
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            yield stack.enter_context(archive.open(Path(name).stem, "w", force_zip64=True))
        elif suffix == ".xz":
            yield stack.enter_context(lzma.open(file, "wb"))
        elif suffix:  # Arrow closes what it writes to, so it gets a file object of its own.
            borrowed = stack.enter_context(open(file.fileno(), "wb", closefd=False))
            yield stack.enter_context(pa.CompressedOutputStream(borrowed, CODECS[suffix]))
        else:
            yield file


def _write_text(scoring: Scoring, sink: BinaryIO, keep: Sequence[str], escape: bool, separator: str) -> None:
    """Write CSV or TSV with a header, and warn if any cells were escaped."""

    def as_lines(chunk: Chunk, scored: Scored) -> tuple[pa.Buffer, int]:
        scores = list(map(pa.array, as_outputs(scored.probabilities)))
        return _delimited_lines([_as_written(chunk, name) for name in keep], scores, escape, separator)

    names = [pa.array([name]) for name in (*keep, *scoring.outputs)]
    header, escaped = _delimited_lines(names, [], escape, separator)
    sink.write(header)
    for text, count in scoring.map(as_lines, keep, verbatim=True):
        sink.write(text)
        escaped += count
    if escaped:
        cure = "escape=false leaves them as they are."
        log.warning("%d copied cells got a leading ', or a spreadsheet would run them. %s", escaped, cure)


def _write_parquet(scoring: Scoring, sink: BinaryIO, keep: Sequence[str]) -> None:
    """Write Parquet, in which a carried column keeps the type that it has in the input's first chunk."""

    def as_table(chunk: Chunk, scored: Scored) -> tuple[Path | str, pa.Table]:
        carried = [_without_dictionary(chunk.columns[name]) for name in keep]
        return chunk.path, pa.table([*carried, *as_outputs(scored.probabilities)], [*keep, *scoring.outputs])

    tables = scoring.map(as_table, keep, verbatim=True)
    types_without_rows = dict.fromkeys(keep, pa.string()) | dict.fromkeys(scoring.outputs, pa.float64())
    source, first = next(tables, ("", pa.schema(types_without_rows).empty_table()))
    with pyarrow.parquet.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for path, later in tables:
            changed = [name for name in keep if later[name].type not in (first[name].type, pa.null())]
            if changed:
                raise UserError(
                    f"keep: {changed[0]!r} has one type in {source} and another in {path}. Write a .csv file."
                )
            writer.write_table(later.cast(first.schema))


def _without_dictionary(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _json_lines(keep: Sequence[str], outputs: Sequence[str], chunk: Chunk, scored: Scored) -> bytes:
    """Return one line of JSON for each row of a chunk."""
    carried = [_as_written(chunk, name) for name in keep]
    table = pa.table([*carried, *as_outputs(scored.probabilities)], [*keep, *outputs])
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in table.to_pylist()).encode()


def _as_written(chunk: Chunk, name: str) -> pa.Array:
    """Return a carried column as text. Strings stay as they are, and other types are spelt as keys."""
    column = chunk.columns[name]
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return column.cast(pa.string()).fill_null("") if is_text else cells.keys(chunk, name)


def _delimited_lines(
    carried: list[pa.Array], scores: list[pa.Array], escape: bool, separator: str
) -> tuple[pa.Buffer, int]:
    """Return the rows of these columns as lines of CSV or TSV, and how many carried cells were escaped."""
    escaped = 0
    if escape:
        carried, escaped = _escape_formulas(carried)
    # Arrow's style "needed" quotes every string, so it is used only if some cell really needs quotes.
    needs_quotes = any(pc.match_substring_regex(text, f'[{separator}"\r\n]').true_count for text in carried)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if needs_quotes else "none"
    )
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table([*carried, *scores], [""] * (len(carried) + len(scores))), sink, options)
    return sink.getvalue(), escaped


def _escape_formulas(columns: list[pa.Array]) -> tuple[list[pa.Array], int]:
    """Put a ' before each cell that a spreadsheet would run, and count those. A number such as -1 is safe."""
    safe_columns = []
    count = 0
    for text in columns:
        starts_like_formula = pc.is_in(pc.utf8_slice_codeunits(text, 0, 1), pa.array(FORMULA_STARTS))
        is_formula = pc.and_not(starts_like_formula, pc.match_substring_regex(text, cells.NUMBER))
        safe_columns.append(pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text))
        count += is_formula.true_count
    return safe_columns, count
