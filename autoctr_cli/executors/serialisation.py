"""Pickle a task for another machine, which may keep the task's data in a different folder.

The encoded rows of a `Store` never go into the pickle. It only names the store's cache folder, and the other
machine opens that folder or its own copy of it.
"""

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
    """A pickled task, and the files that a machine needs in order to run it."""

    content: bytes
    files: dict[Path, list[Path]]  # maps each cache folder that the task reads to the files in it


@dataclass(frozen=True)
class UnusableWorker:
    """The answer of a machine that lacks something that every task needs, such as a GPU or a user's module.

    Unlike a `Failure`, it ends the run.
    """

    reason: str


def pack(task: Task) -> SerialisedTask:
    """Pickle a task, with the path of its cache folder in place of each `Store` that it holds."""
    from autoctr_cli.store.arrays import Store  # a Dask worker imports this module, and needs no pandas

    files: dict[Path, list[Path]] = {}

    class Packer(pickle.Pickler):
        """A pickler that writes a store as the path of its folder, and notes the store's files."""

        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, Store):
                return None
            files[value.folder] = value.files()
            return str(value.folder)

    content = io.BytesIO()
    Packer(content).dump(task)
    return SerialisedTask(content.getvalue(), files)


def run_serialised(content: bytes, local_folders: Mapping[Path, Path]) -> bytes | UnusableWorker:
    """Unpickle a task that `pack` wrote, run it, and return its pickled result.

    `local_folders` maps each cache folder of the driver to the folder with the same data on this machine.
    The result stays pickled until it reaches the driver, so that Dask's own processes never import torch.
    """
    from autoctr_cli.store.arrays import open_once

    class Unpacker(pickle.Unpickler):
        """An unpickler that opens each store where this machine keeps it."""

        def persistent_load(self, folder: str) -> Any:
            return open_once(local_folders[Path(folder)])

    try:
        task = Unpacker(io.BytesIO(content)).load()
    except (ImportError, UserError) as error:
        return UnusableWorker(str(error))
    return pickle.dumps(task())
