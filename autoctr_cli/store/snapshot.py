"""A data set's files as they were when it was fingerprinted."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import file_digest, file_version
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.data.io.delta import delta_file
from autoctr_cli.data.io.paths import dataset_files


class Snapshot:
    """The cache knows files by their content, so nothing may go into it that was read from other content."""

    def __init__(self, spec: DatasetSpec, threads: int = 1) -> None:
        self.files = {} if spec.generate else dataset_files(spec)
        self._versions = {path: _version(path) for paths in self.files.values() for path in paths}
        self.digests = dict(zip(self._versions, ordered_map(_digest, self._versions, threads), strict=True))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around all that reads the files. A fault in one that has changed is put down to the change."""
        for path, version in self._versions.items():
            if (now := _version(path)) != version and now and _digest(path) == self.digests[path]:
                self._versions[path] = now
        self._check()
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        for path, version in self._versions.items():
            if _version(path) != version:
                raise UserError(f"{path} changed while it was being read. Start again once it is complete.")


def _digest(path: Path) -> str:
    """A Delta table can delete rows and rename columns without touching the file."""
    listed = delta_file(path)
    return file_digest(path) + (listed.digest() if listed else "")


def _version(path: Path) -> tuple[int, ...] | None:
    return file_version(path) if path.exists() else None
