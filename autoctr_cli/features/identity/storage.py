"""A ledger's file."""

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
from autoctr_cli.features.identity.scheme import Scheme
from autoctr_cli.features.memory.arrays_file import load_arrays, save_arrays
from autoctr_cli.features.memory.memory import Memory

LEDGER_FILE = "ledger.safetensors"


def save_ledger(path: Path, ledger: Ledger) -> None:
    arrays = {
        "scheme": np.frombuffer(json.dumps(plain(ledger.scheme)).encode(), np.uint8),
        "forgotten": ledger.forgotten,
        "sampled": ledger.sampled,
        "inputs": np.array([ledger.inputs]),
    }
    for number, run in enumerate(ledger.runs):
        parts = run.impressions._asdict() | {"amounts": run.amounts}
        arrays |= {f"{part}.{number}": array for part, array in parts.items()}
    save_arrays(path, formats.LEDGER, arrays, owner=None)


def load_ledger(path: Path) -> Ledger:
    arrays = load_arrays(path, formats.LEDGER, owner=None)

    def run(number: int) -> Entries:
        impressions = Impressions(*(arrays[f"{part}.{number}"] for part in Impressions._fields))
        return Entries(impressions, arrays[f"amounts.{number}"])

    scheme = parse(Scheme, json.loads(arrays["scheme"].tobytes()), str(path))
    return Ledger(scheme, (run(0), run(1)), arrays["forgotten"], arrays["sampled"], int(arrays["inputs"][0]))


def ledger_in(folder: Path, encoder: Encoder, memory: Memory | None) -> Ledger:
    """Return the ledger of a model or a bundle, or for one without that file what its memory shows."""
    if (folder / LEDGER_FILE).exists():
        return load_ledger(folder / LEDGER_FILE)
    return empty_ledger(encoder).inferred_from(memory)


def empty_ledger(encoder: Encoder) -> Ledger:
    return Ledger.empty(Scheme.of(encoder, DatasetSpec.horizon), len(encoder.label_names))
