"""A memory as one safetensors file, which holds its own format number and checksum."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from autoctr_cli import formats
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.memory.design import MemoryDesign
from autoctr_cli.data.memory.events import Events
from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.memory.table import Table

MEMORY_FILE = "memory.safetensors"
BEFORE_TEST_FILE = "memory-before-test.safetensors"  # a live memory as it was when the test rows began


def save_memory(path: Path, memory: Memory) -> None:
    """Straight from the arrays, which can be large. The checksum tells of a torn file."""
    arrays = {
        f"{part}.{n}": x for n, table in enumerate(memory.tables) for part, x in table._asdict().items()
    }
    arrays |= memory.pending._asdict() | {"clock": np.array([memory.settled, memory.newest])}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    about = json.dumps(formats.MEMORY.stamped({"sha256": _digest(arrays, memory.design)}))
    try:
        safetensors.numpy.save_file(arrays, path, {"autoctr": about})
    except safetensors.SafetensorError as error:
        raise OSError(f"{path} cannot be written: {error}") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors lets only the owner read it


def load_memory(path: Path, design: MemoryDesign) -> Memory:
    damaged = UserError(f"{path} is missing, damaged or another model's. Copy the model again.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = formats.MEMORY.upgraded(json.loads(file.metadata()["autoctr"]), path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise damaged from None
    if about.get("sha256") != _digest(arrays, design):
        raise damaged
    empty, (settled, newest) = Memory.empty(design), arrays["clock"].tolist()
    tables = tuple(
        Table(*(arrays[f"{part}.{n}"] for part in Table._fields)) for n in range(len(empty.tables))
    )
    pending = Events(*(arrays[name] for name in Events._fields))
    return replace(empty, tables=tables, pending=pending, settled=settled, newest=newest)


def _digest(arrays: dict[str, np.ndarray], design: MemoryDesign) -> str:
    """It ties the states to the keys and the decays that made them."""
    terms = [design.keys, list(map(float, design.half_lives)), list(map(float, design.latest_rows))]
    terms += [[len(design.rates)]] * bool(design.other_rates)
    digest = hashlib.sha256(json.dumps([terms, design.history_slots]).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
