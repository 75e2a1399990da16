"""Write the public JSON file that tells any program how raw cells become an exported model's inputs."""

import json
import re
from typing import Any

from autoctr_cli import formats
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.values import EXACT_INTEGERS
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.times import home_zone
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder

_LONG_NUMBER = re.compile(r"[1-9][0-9]{7,15}")  # From 10 ** 7 on, Java writes a double with an exponent.


def as_json(encoder: Encoder, note: str | None = None) -> bytes:
    """Return the content of the file `NAME.encoder.json` that goes beside `NAME.onnx`.

    It lists the columns of the graph's `numbers`, and the fields and sequences of its `ids`, in the graph's
    order. It is not indented, since vocabularies run to millions of values. `note` tells its reader what
    the graph leaves out of the model.
    """
    dialect = encoder.dialect
    spellings = _shared_spellings(encoder)
    separator = _shared_separator(encoder)
    missing_spellings = [text.lower() for text, key in cells.SPELLINGS.items() if not key]
    content = {
        "format": (formats.ONNX_ENCODER if encoder.texts else formats.ONNX_ENCODER_WITHOUT_WORDS).version,
        "numbers": [column.name for column in encoder.numeric],
        "missing_numbers": list(dict.fromkeys([*cells.MISSING_WORDS, *missing_spellings])),
        "spellings": spellings,
        "list_separator": separator,
        "timezone": _zone_name(dialect),
        "durations": dialect.durations,
        "fields": [_describe_field(field, dialect, spellings, separator) for field in encoder.categorical],
        "join": None,  # Nothing uses this key, but the format that clients know has it.
    }
    if note:
        content = {"note": note} | content
    if encoder.derived.sequences:
        content["sequences"] = [
            {
                "column": sequence.name,
                "ids_of": sequence.of,
                "slots": sequence.slots,
                "separator": sequence.separator,
            }
            for sequence in encoder.derived.sequences
        ]
    return json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _zone_name(dialect: Dialect) -> str | None:
    """Spell the zone as other programs expect it: `europe/berlin` as Europe/Berlin, and `-03` as -03:00."""
    return re.sub(r"^UTC(?=[+-])", "", str(home_zone(dialect))) if dialect.timezone else None


def _shared_spellings(encoder: Encoder) -> dict[str, str]:
    """Return the replacements of cells that hold in every field, such as "" for NULL.

    NA is not among them if one field has it as a code, as for Namibia.
    """
    by_field = [cells.spellings(encoder.dialect, field.name) for field in encoder.categorical]
    return {
        text: key
        for text, key in cells.SPELLINGS.items()
        if all(spellings.get(text) == key for spellings in by_field)
    }


def _shared_separator(encoder: Encoder) -> str:
    """Return the separator that all list fields share, or "" if they differ, so that no client uses it."""
    lists = (field.name for field in encoder.categorical if field.reading.kind == "list")
    separators = {cells.list_separator(encoder.dialect, name) for name in lists}
    return "" if len(separators) > 1 else next(iter(separators), encoder.dialect.list_separator)


def _describe_field(
    field: Vocabulary, dialect: Dialect, shared: dict[str, str], separator: str
) -> dict[str, Any]:
    """Return a field's entry, which states only the rules in which it differs from the whole file.

    `shared` and `separator` are the file's spellings and list separator. The entry's `ids` also has the
    field's own spellings, and long numbers as Java writes them, so that a client need not know those rules.
    """
    ids = {value: number for number, value in enumerate(field.values.to_pylist(), RESERVED)}
    entry = {"column": field.name, "kind": field.reading.kind, "slots": field.reading.slots, "ids": ids}
    spellings = cells.spellings(dialect, field.name)
    if spellings != shared:
        entry["spellings"] = spellings
    for text, key in spellings.items():
        if text not in shared and (key in ids or not key):
            ids[text] = ids.get(key, MISSING)
    own_separator = cells.list_separator(dialect, field.name)
    if field.reading.kind == "list" and own_separator != separator:
        entry["list_separator"] = own_separator
    if cells.is_literal(dialect, field.name):
        entry["literal"] = True
    else:
        ids |= {_as_java_double(key): number for key, number in ids.items() if _is_long_number(key)}
    return entry


def _is_long_number(key: str) -> bool:
    """Say whether `key` is a whole number that a double holds exactly and Java writes with an exponent."""
    return bool(_LONG_NUMBER.fullmatch(key)) and int(key) < EXACT_INTEGERS


def _as_java_double(digits: str) -> str:
    """Write 20000012 as 2.0000012E7."""
    return f"{digits[0]}.{digits[1:].rstrip('0') or '0'}E{len(digits) - 1}"
