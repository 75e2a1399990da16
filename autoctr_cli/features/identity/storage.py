"""Save a ledger as one safetensors file, and load it. It holds no text of any cell."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.logged import LoggedRows, LoneOutcomes, Marks
from autoctr_cli.features.identity.remembered import Remembered
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.arrays_file import Arrays, load_arrays, save_arrays
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory

LEDGER_FILE = "ledger.safetensors"


def save_ledger(path: Path, ledger: Ledger) -> None:
    """Write a ledger. The arrays of its two segments are named as in `anchors.0` and `anchors.1`."""
    arrays = {
        "scheme": np.frombuffer(json.dumps(plain(ledger.scheme)).encode(), np.uint8),
        "forgotten": ledger.forgotten,
        "sampled": ledger.sampled,
        "inputs": np.array([ledger.inputs]),
    }
    for number, segment in enumerate(ledger.segments):
        segment_arrays = segment.impressions._asdict() | {"amounts": segment.amounts}
        arrays |= {f"{name}.{number}": array for name, array in segment_arrays.items()}
    for remembered in ledger.remembered:
        arrays |= _remembered_arrays(remembered)
    save_arrays(path, formats.LEDGER, arrays, owner=None)


def load_ledger(path: Path) -> Ledger:
    """Read the file that `save_ledger` wrote."""
    arrays = load_arrays(path, formats.LEDGER, owner=None)

    def segment(number: int) -> Entries:
        impressions = Impressions(*(arrays[f"{name}.{number}"] for name in Impressions._fields))
        return Entries(impressions, arrays[f"amounts.{number}"])

    scheme = parse(IdentityScheme, json.loads(arrays["scheme"].tobytes()), str(path))
    segments = (segment(0), segment(1))
    empty = Ledger.empty(scheme, Ledger(scheme, segments).label_count)
    remembered = tuple(_filled(table, arrays) for table in empty.remembered)
    inputs = int(arrays["inputs"][0])
    return Ledger(scheme, segments, arrays["forgotten"], arrays["sampled"], inputs, remembered)


def ledger_in(folder: Path, encoder: Encoder, memory: Memory | None) -> Ledger:
    """Return the ledger of the model or bundle in `folder`. If it has none, infer one from its memory."""
    if (folder / LEDGER_FILE).exists():
        return load_ledger(folder / LEDGER_FILE)
    return empty_ledger(encoder).inferred_from(memory)


def empty_ledger(encoder: Encoder) -> Ledger:
    """Return a ledger without entries for a model's encoder, with the default horizon."""
    return Ledger.empty(IdentityScheme.of(encoder, DatasetSpec.horizon), len(encoder.label_names))


def named_arrays(prefix: str, parts: Any) -> Arrays:
    """Return the arrays of a named tuple, each under the `prefix` and its field's name. None is left out."""
    return {f"{prefix}.{name}": array for name, array in parts._asdict().items() if array is not None}


def from_named_arrays(prefix: str, kind: Any, arrays: Arrays) -> Any:
    """Return the named tuple of this `kind` that `named_arrays` was given."""
    return kind._make(arrays.get(f"{prefix}.{name}") for name in kind._fields)


def _remembered_arrays(remembered: Remembered) -> Arrays:
    arrays = named_arrays(f"waiting.{remembered.key}", remembered.waiting)
    for name, rows in {"main": remembered.main, "recent": remembered.recent}.items():
        if rows is not None:
            prefix = f"{name}.{remembered.key}"
            arrays |= named_arrays(f"{prefix}.impressions", rows.impressions)
            arrays |= named_arrays(f"{prefix}.marks", rows.marks)
            arrays |= named_arrays(f"{prefix}.events", rows.events)
            arrays[f"{prefix}.click_weights"] = rows.click_weights
    return arrays


def _filled(empty: Remembered, arrays: Arrays) -> Remembered:
    """Return a table of remembered impressions with what `_remembered_arrays` gave for its key."""

    def rows(name: str) -> LoggedRows | None:
        prefix = f"{name}.{empty.key}"
        if f"{prefix}.click_weights" not in arrays:
            return None
        return LoggedRows(
            from_named_arrays(f"{prefix}.impressions", Impressions, arrays),
            from_named_arrays(f"{prefix}.marks", Marks, arrays),
            from_named_arrays(f"{prefix}.events", Events, arrays),
            arrays[f"{prefix}.click_weights"],
        )

    waiting = from_named_arrays(f"waiting.{empty.key}", LoneOutcomes, arrays)
    return replace(empty, main=rows("main"), recent=rows("recent"), waiting=waiting)
