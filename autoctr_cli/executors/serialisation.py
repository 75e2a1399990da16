"""A task as bytes for another machine, where its data may lie in another folder."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli.core.errors import UserError
from autoctr_cli.executors.base import Task


@dataclass(frozen=True)
class SerialisedTask:
    """A pickled task, which names its data in place of holding it."""

    content: bytes
    files: dict[Path, list[Path]]  # of each cache folder that the task reads


@dataclass(frozen=True)
class UnusableWorker:
    """The answer of a machine that lacks what every task needs, such as a GPU or a user's module."""

    reason: str


def pack(task: Task) -> SerialisedTask:
    from autoctr_cli.store.arrays import Store  # a Dask worker imports this module, and needs no pandas

    files: dict[Path, list[Path]] = {}

    class Packer(pickle.Pickler):
        """A pickler that writes a store as its folder."""

        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, Store):
                return None
            files[value.folder] = value.files()
            return str(value.folder)

    content = io.BytesIO()
    Packer(content).dump(task)
    return SerialisedTask(content.getvalue(), files)


def run_serialised(content: bytes, places: Mapping[Path, Path]) -> bytes | UnusableWorker:
    """The result stays packed until it reaches the driver, so Dask's processes never import torch."""
    from autoctr_cli.store.arrays import open_once

    class Unpacker(pickle.Unpickler):
        """An unpickler that opens each store where this machine keeps it."""

        def persistent_load(self, folder: str) -> Any:
            return open_once(places[Path(folder)])

    try:
        task = Unpacker(io.BytesIO(content)).load()
    except (ImportError, UserError) as error:
        return UnusableWorker(str(error))
    return pickle.dumps(task())
