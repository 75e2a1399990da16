"""Save a memory and its ledger beside the log of observed rows, so that a start need not replay it all."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import adding_files
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.storage import load_ledger, save_ledger
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.storage import load_memory, save_memory

OWNER_ONLY = 0o600  # the permissions of the files, which hold the data of the server's users

# Both names take the model's id, and the number of the last batch that was counted.
_MEMORY = "memory-{}-{}.safetensors"
_LEDGER = "ledger-{}-{}.safetensors"


class Snapshot(NamedTuple):
    """A model's memory and ledger as they were after one batch of the log."""

    memory: Memory
    ledger: Ledger
    batch: int  # the number of that batch, or 0 before the first


class Snapshots:
    """The snapshot files in the folder of a log. Only the latest snapshot is kept.

    The memory's file is put in place last, so a snapshot that has that file is complete.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        drafts = {
            path.parent for kind in ("memory", "ledger") for path in folder.glob(f".*.partial/{kind}-*")
        }
        for draft in drafts:  # These are left by a process that was killed while it wrote a snapshot.
            shutil.rmtree(draft)
        for path in self._paths():
            path.chmod(OWNER_ONLY)

    def latest(self, model: str, exported: Snapshot) -> Snapshot:
        """Return the stored snapshot of the model with this id, or its `exported` state if there is none."""
        paths = self._folder.glob(_MEMORY.format(model, "*"))
        batch = max((int(path.stem.rpartition("-")[2]) for path in paths), default=0)
        if not batch:
            return exported
        memory_path, ledger_path = (self._folder / name.format(model, batch) for name in (_MEMORY, _LEDGER))
        try:
            memory = load_memory(memory_path, exported.memory.design)
            if ledger_path.exists():
                ledger = load_ledger(ledger_path)
            else:
                ledger = exported.ledger.inferred_from(memory)
        except UserError:
            raise UserError(
                f"{memory_path} or its ledger is damaged. Remove it to go on with the rows of the log alone."
            ) from None
        return Snapshot(memory, ledger, batch)

    def replace(self, model: str, snapshot: Snapshot) -> None:
        """Write the snapshot to the disk, and only then remove the earlier ones."""
        memory_name, ledger_name = (name.format(model, snapshot.batch) for name in (_MEMORY, _LEDGER))
        with adding_files(self._folder, last=memory_name) as draft:
            draft.chmod(0o700)  # The files take their permissions from this folder.
            save_ledger(draft / ledger_name, snapshot.ledger)
            save_memory(draft / memory_name, snapshot.memory)
            _sync(draft / ledger_name)
            _sync(draft / memory_name)
        _sync(self._folder)
        for path in self._paths():
            if path.name not in (memory_name, ledger_name):
                path.unlink()

    def _paths(self) -> list[Path]:
        """List the files of all the snapshots in the folder."""
        return [path for name in (_MEMORY, _LEDGER) for path in self._folder.glob(name.format("*", "*"))]


def _sync(path: Path) -> None:
    """Flush a file or a folder to the disk on POSIX systems, so that it survives a loss of power."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
