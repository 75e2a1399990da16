"""The public JSON file that tells any program how raw cells become an exported model's inputs."""

import json
from typing import Any

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.features.columns import Vocabulary
from autoctr_cli.data.features.encoder import Encoder
from autoctr_cli.data.features.profile import JOINED, KEY, Profiles
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import RESERVED


def as_json(encoder: Encoder) -> bytes:
    """Without indents, since vocabularies run to millions of values."""
    dialect = encoder.dialect
    own = [_own_spelling(field, dialect) for field in encoder.categorical]
    content = {
        "format": formats.ONNX_ENCODER.version,
        "numbers": [column.name for column in encoder.numeric],
        "missing_numbers": cells.NO_NUMBER,
        "spellings": cells.SPELLINGS,
        "list_separator": dialect.list_separator,
        "timezone": dialect.timezone,
        "durations": dialect.durations,
        "fields": [
            {
                "column": field.name,
                "kind": field.reading.kind,
                "slots": field.reading.slots,
                "ids": {value: number for number, value in enumerate(field.values.to_pylist(), RESERVED)},
            }
            | spelling
            for field, spelling in zip(encoder.categorical, own, strict=True)
        ],
        "join": _join(encoder.profiles, dialect) if encoder.profiles else None,
    }
    if sequences := encoder.derived.sequences:
        listed = [
            {"column": s.name, "ids_of": s.of, "slots": s.slots, "separator": s.separator} for s in sequences
        ]
        content["sequences"] = listed
    return json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _own_spelling(field: Vocabulary, dialect: Dialect) -> dict[str, Any]:
    """The keys of the file for which this field has another value."""
    found: dict[str, Any] = {}
    if (spellings := cells.spellings(dialect, field.name)) != cells.SPELLINGS:
        found["spellings"] = spellings
    if (mark := cells.list_separator(dialect, field.name)) != dialect.list_separator:
        found["list_separator"] = mark
    return found


def _join(profiles: Profiles, dialect: Dialect) -> dict[str, Any]:
    """The model's own join says what each user gets, so that one who is listed twice gets the same here."""
    users = profiles.table[KEY].drop_null().unique()
    users = users.filter(~np.isnan(users.to_numpy()))
    joined = profiles.join(Chunk("", np.arange(len(users)), {KEY: users}, dialect))
    columns = {name: cells.keys(joined, name).to_pylist() for name in JOINED}
    return {"on": KEY, "keys": users.to_pylist(), "columns": columns}
