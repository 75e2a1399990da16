"""Take the checksums of a data set's files, and notice if the files change while they are being read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import file_digest, file_version
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.data.io.delta import delta_file
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.joins import Joins


class Snapshot:
    """A data set's files, with the checksums that their content had when the snapshot was taken.

    The cache names a store by those checksums, so nothing may go into it that was read from other content.
    Everything that reads the files for the cache therefore runs inside `unchanged`.

    Example::

        snapshot = Snapshot(spec)
        fingerprint = fingerprint_of(spec, snapshot)
        with snapshot.unchanged():
            ...  # encode snapshot.files

    Attributes:
        files: The paths by the `dataset` key that names them. Generated data has none.
        digests: The checksum of each file.
    """

    def __init__(self, spec: DatasetSpec, threads: int = 1) -> None:
        self.files = {} if spec.generate else dataset_files(spec)
        self._versions = {path: _version(path) for paths in self.files.values() for path in paths}
        self.digests = dict(zip(self._versions, ordered_map(_digest, self._versions, threads), strict=True))
        self._joins: tuple[DatasetSpec, Joins] | None = None  # the latest result of `joins`, with its spec

    def __getstate__(self) -> dict[str, object]:
        """Send no side tables to a worker, which seldom needs them, and can read them itself."""
        return vars(self) | {"_joins": None}

    def joins(self, spec: DatasetSpec) -> Joins:
        """Return the side tables. They are kept, since a fit reopens its log often and events take long."""
        if not self._joins or self._joins[0] != spec:
            self._joins = spec, Joins.of(spec, self.files)
        return self._joins[1]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise a `UserError` if a file has changed since the snapshot, before the block or by its end.

        If the block fails and a file has changed, the change is reported, since it is the likely cause.
        """
        self._accept_touched_files()
        self._check()
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _accept_touched_files(self) -> None:
        """Note the new version of each file that has been touched or replaced, but has the same content."""
        for path, version in self._versions.items():
            current = _version(path)
            if current and current != version and _digest(path) == self.digests[path]:
                self._versions[path] = current

    def _check(self) -> None:
        for path, version in self._versions.items():
            if _version(path) != version:
                raise UserError(f"{path} changed while it was being read. Start again once it is complete.")


def _digest(path: Path) -> str:
    """Return a checksum of a file's content, and of what its Delta table, if any, says about it.

    A Delta table can delete rows and rename columns without touching the file.
    """
    delta_entry = delta_file(path)
    return file_digest(path) + (delta_entry.digest() if delta_entry else "")


def _version(path: Path) -> tuple[int, ...] | None:
    """Return the metadata that changes when a file is written, or None if the file is gone."""
    return file_version(path) if path.exists() else None
