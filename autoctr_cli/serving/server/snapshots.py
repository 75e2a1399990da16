"""Files of a memory and its ledger, which spare a server replaying its whole log when it starts."""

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

OWNER_ONLY = 0o600
_MEMORY = "memory-{}-{}.safetensors"  # of a model, up to a batch
_LEDGER = "ledger-{}-{}.safetensors"


class Snapshot(NamedTuple):
    """What a model had counted after some batch of the log."""

    memory: Memory
    ledger: Ledger
    batch: int  # 0 before the first


class Snapshots:
    """The folder holds one snapshot at most. Its memory is written last, so one that has it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        drafts = {
            path.parent for kind in ("memory", "ledger") for path in folder.glob(f".*.partial/{kind}-*")
        }
        for draft in drafts:  # of a snapshot that a kill cut short
            shutil.rmtree(draft)
        for path in self._paths():
            path.chmod(OWNER_ONLY)

    def latest(self, model: str, own: Snapshot) -> Snapshot:
        """Return the stored snapshot of this model, or its `own` state if the folder has none."""
        paths = self._folder.glob(_MEMORY.format(model, "*"))
        batch = max((int(path.stem.rpartition("-")[2]) for path in paths), default=0)
        if not batch:
            return own
        memory_path, ledger_path = (self._folder / name.format(model, batch) for name in (_MEMORY, _LEDGER))
        try:
            memory = load_memory(memory_path, own.memory.design)
            ledger = load_ledger(ledger_path) if ledger_path.exists() else own.ledger.inferred_from(memory)
        except UserError:
            raise UserError(
                f"{memory_path} or its ledger is damaged. Remove it to go on with the rows of the log alone."
            ) from None
        return Snapshot(memory, ledger, batch)

    def replace(self, model: str, snapshot: Snapshot) -> None:
        """Write the snapshot to the disk, and only then remove the earlier ones."""
        memory_name, ledger_name = (name.format(model, snapshot.batch) for name in (_MEMORY, _LEDGER))
        with adding_files(self._folder, last=memory_name) as draft:
            draft.chmod(0o700)  # the files take their permissions from it
            save_ledger(draft / ledger_name, snapshot.ledger)
            save_memory(draft / memory_name, snapshot.memory)
            _sync(draft / ledger_name)
            _sync(draft / memory_name)
        _sync(self._folder)
        for path in self._paths():
            if path.name not in (memory_name, ledger_name):
                path.unlink()

    def _paths(self) -> list[Path]:
        return [path for name in (_MEMORY, _LEDGER) for path in self._folder.glob(name.format("*", "*"))]


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
