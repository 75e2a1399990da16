"""Named arrays as one safetensors file, which holds its own format number and checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Format

Arrays = dict[str, np.ndarray]


def save_arrays(path: Path, stored_as: Format, arrays: Mapping[str, np.ndarray], owner: Any) -> None:
    """Write straight from the arrays, which can be large.

    The checksum also covers `owner`: plain data that the reader must have too, and that ties the file to it.
    """
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    about = json.dumps(stored_as.stamped({"sha256": _digest(contiguous, owner)}))
    try:
        safetensors.numpy.save_file(contiguous, path, {"autoctr": about})
    except safetensors.SafetensorError as error:
        raise OSError(f"{path} cannot be written: {error}") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors lets only the owner read it


def load_arrays(path: Path, stored_as: Format, owner: Any) -> Arrays:
    """Read what `save_arrays` wrote for this `owner`, or raise `UserError`."""
    damaged = UserError(f"{path} is missing, damaged or another model's. Copy the model again.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stamped = json.loads(file.metadata()["autoctr"])
            about = stored_as.upgraded(dict(stamped), path)
            owner = stored_as.owner_as_stored(owner, stamped)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError):
        raise damaged from None
    if about.get("sha256") != _digest(arrays, owner):
        raise damaged
    return arrays


def _digest(arrays: Arrays, owner: Any) -> str:
    digest = hashlib.sha256(json.dumps(owner).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
