"""Save a ledger as one safetensors file, and load it. It holds hashes, times and amounts, but no cells."""

import json
from pathlib import Path

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.identity.gains import Entries
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.scheme import IdentityScheme
from autoctr_cli.features.memory.arrays_file import load_arrays, save_arrays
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
    save_arrays(path, formats.LEDGER, arrays, owner=None)


def load_ledger(path: Path) -> Ledger:
    """Read the file that `save_ledger` wrote."""
    arrays = load_arrays(path, formats.LEDGER, owner=None)

    def segment(number: int) -> Entries:
        impressions = Impressions(*(arrays[f"{name}.{number}"] for name in Impressions._fields))
        return Entries(impressions, arrays[f"amounts.{number}"])

    scheme = parse(IdentityScheme, json.loads(arrays["scheme"].tobytes()), str(path))
    segments = (segment(0), segment(1))
    return Ledger(scheme, segments, arrays["forgotten"], arrays["sampled"], int(arrays["inputs"][0]))


def ledger_in(folder: Path, encoder: Encoder, memory: Memory | None) -> Ledger:
    """Return the ledger of the model or bundle in `folder`. If it has none, infer one from its memory."""
    if (folder / LEDGER_FILE).exists():
        return load_ledger(folder / LEDGER_FILE)
    return empty_ledger(encoder).inferred_from(memory)


def empty_ledger(encoder: Encoder) -> Ledger:
    """Return a ledger without entries for a model's encoder, with the default horizon."""
    return Ledger.empty(IdentityScheme.of(encoder, DatasetSpec.horizon), len(encoder.label_names))
