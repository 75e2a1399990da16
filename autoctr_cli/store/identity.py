"""What makes two data sets the same: the content of their files, and the settings that encode them.

A fingerprint names an encoding in the cache, and changes whenever a release adds a setting. A stored run
therefore recognises its data by a `Source`, which does not.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoctr_cli import formats
from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec, FeatureSettings
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.data.io.paths import Files, partition
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.store.sizes import SplitSize
from autoctr_cli.store.snapshot import Snapshot

_NOT_ENCODED = {
    "name",
    "source",
    "rare_below",
    "groups",
    "negative_rate",
    "user",
    "item",
    "refresh",
    "horizon",
    "keys",
    "crosses",
    *PATH_KEYS,
}


@dataclass(frozen=True)
class Source(Checked):
    """Checksums of the files that a run read, in the order in which it read them."""

    checksum: str  # of the salt and each file's content
    salt: dict[str, Any] = field(default_factory=dict)
    partitions: str | None = None  # of the cells that `name=value` folders give; None if they were not read

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Source":
        files = snapshot.files
        return cls(_digest([{}, _contents(files, snapshot)]), partitions=_partitions(files))

    def describes(self, files: Files, snapshot: Snapshot) -> bool:
        same_content = self.checksum == _digest([self.salt, _contents(files, snapshot)])
        return same_content and self.partitions in (None, _partitions(files))

    def find(self, snapshot: Snapshot) -> Files | None:
        """Return the snapshot's files in the run's order, or None if they are not the run's.

        The order decides which rows a random split holds out. It may be by number or by alphabet.
        """
        alphabetical = {key: sorted(paths) for key, paths in snapshot.files.items()}
        return next(
            (files for files in (snapshot.files, alphabetical) if self.describes(files, snapshot)), None
        )


@dataclass(frozen=True)
class RunData:
    """What a stored run recorded of its data, which is enough to encode the same rows and columns again."""

    dataset: DatasetSpec
    features: FeatureSettings
    fingerprint: str
    source: Source
    roles: ResolvedRoles | None  # None if the run recorded none
    splits: dict[str, SplitSize]
    memory: bool  # whether it trained with a memory

    @property
    def flat_fingerprint(self) -> str:
        """The fingerprint without the part that stands for the derived features."""
        return self.fingerprint.partition("-d")[0]

    def find_files(self, spec: DatasetSpec, snapshot: Snapshot) -> Files | None:
        """Return the files in the run's order if `spec` describes the run's data, and otherwise None."""
        return (
            self.source.find(snapshot) if _encoded_settings(spec) == _encoded_settings(self.dataset) else None
        )


def fingerprint_of(spec: DatasetSpec, snapshot: Snapshot) -> str:
    # The rate has a say in which columns are suspected of leaking. A stored run keeps its columns anyway.
    settings = _encoded_settings(spec) | {"negative_rate": spec.negative_rate}
    return _digest([formats.DATA_CACHE.version, settings, plain(Source.of(snapshot))])


def _encoded_settings(spec: DatasetSpec) -> dict[str, Any]:
    settings = {key: value for key, value in plain(spec).items() if key not in _NOT_ENCODED}
    # By now the time is inferred, so `auto` is one of the other two.
    settings["split"] = "time" if spec.splits_by_time else "random"
    # Like the log, a side table is known by its content and its name, and may move.
    settings["joins"] = [plain(replace(join, path=Path(join.path).name)) for join in spec.joins]
    return settings


def _contents(files: Files, snapshot: Snapshot) -> dict[str, list[str]]:
    return {key: [snapshot.digests[path] for path in paths] for key, paths in files.items()}


def _partitions(files: Files) -> str:
    return _digest([_folder_cells(paths) for paths in files.values()])[:12]


def _folder_cells(paths: list[Path]) -> list[dict[str, str | None]]:
    """Return the cells that `name=value` folders give to each file, if they vary."""
    cells = list(map(partition, paths))
    return cells if any(of_file != cells[0] for of_file in cells) else []


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]
