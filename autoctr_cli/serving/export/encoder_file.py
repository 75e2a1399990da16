"""The public JSON file that tells any program how raw cells become an exported model's inputs."""

import json
import re
from typing import Any

from autoctr_cli import formats
from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.values import EXACT_INTEGERS
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.times import home_zone
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder

_LONG_NUMBER = re.compile(r"[1-9][0-9]{7,15}")  # from 10 ** 7 on, Java writes a double with an exponent


def as_json(encoder: Encoder) -> bytes:
    """Without indents, since vocabularies run to millions of values."""
    dialect = encoder.dialect
    spellings = _shared_spellings(encoder)
    separator = _shared_separator(encoder)
    no_values = [text.lower() for text, key in cells.SPELLINGS.items() if not key]
    content = {
        "format": formats.ONNX_ENCODER.version,
        "numbers": [column.name for column in encoder.numeric],
        "missing_numbers": list(dict.fromkeys([*cells.NO_NUMBER, *no_values])),
        "spellings": spellings,
        "list_separator": separator,
        "timezone": _zone_name(dialect),
        "durations": dialect.durations,
        "fields": [_field(field, dialect, spellings, separator) for field in encoder.categorical],
        "join": None,  # format 2 has this key
    }
    if sequences := encoder.derived.sequences:
        listed = [
            {"column": s.name, "ids_of": s.of, "slots": s.slots, "separator": s.separator} for s in sequences
        ]
        content["sequences"] = listed
    return json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _zone_name(dialect: Dialect) -> str | None:
    """Spell the zone as other programs expect it: `europe/berlin` as Europe/Berlin, and `-03` as -03:00."""
    return re.sub(r"^UTC(?=[+-])", "", str(home_zone(dialect))) if dialect.timezone else None


def _shared_spellings(encoder: Encoder) -> dict[str, str]:
    """Return the spellings that hold in every field. NA is not among them if one field has it as a code."""
    own = [cells.spellings(encoder.dialect, field.name) for field in encoder.categorical]
    return {
        text: key
        for text, key in cells.SPELLINGS.items()
        if all(spellings.get(text) == key for spellings in own)
    }


def _shared_separator(encoder: Encoder) -> str:
    """Return the separator of all list fields. If they differ, a client must not find one to split at."""
    lists = (field.name for field in encoder.categorical if field.reading.kind == "list")
    separators = {cells.list_separator(encoder.dialect, name) for name in lists}
    return "" if len(separators) > 1 else next(iter(separators), encoder.dialect.list_separator)


def _field(field: Vocabulary, dialect: Dialect, shared: dict[str, str], separator: str) -> dict[str, Any]:
    """Describe a field. Its `ids` have its own spellings and Java's too, which spares a client the rules."""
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
    return bool(_LONG_NUMBER.fullmatch(key)) and int(key) < EXACT_INTEGERS


def _as_java_double(digits: str) -> str:
    """Write 20000012 as 2.0000012E7."""
    return f"{digits[0]}.{digits[1:].rstrip('0') or '0'}E{len(digits) - 1}"
