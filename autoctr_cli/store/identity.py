"""Decide whether two data sets are the same, by the content of their files and the settings that encode them.

A *fingerprint* names a store in the cache. A flat store's is a hash of the files and the settings. `Variants`
appends `-d` and a hash for the derived features of the config, and `-w` and a hash for those of a search.

A fingerprint changes whenever a release adds a setting. A stored run therefore recognises its data by a
`Source`, which depends on the files alone.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoctr_cli import formats
from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.data.io.paths import Files, partition_values
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.store.sizes import SplitSize
from autoctr_cli.store.snapshot import Snapshot

# The `dataset` keys that may differ between two runs on the same data. Files go by content, not by path.
_NOT_ENCODED = {
    "name",
    "source",
    "rare_below",
    "groups",
    "negative_rate",
    "user",
    "item",
    "refresh",
    "impression_refresh",
    "horizon",
    "infer_requests",
    "keys",
    "crosses",
    *PATH_KEYS,
}
_DIGEST_CHARACTERS = 24
_PARTITIONS_CHARACTERS = 12


@dataclass(frozen=True)
class Source(Checked):
    """The identity of the files that a run read, by which they are recognised under any name or path.

    Example::

        source = Source.of(Snapshot(spec))  # the run's manifest stores this
        files = source.find(Snapshot(later_spec))  # None unless it is the same data

    Attributes:
        checksum: A hash of the `salt` and of each file's content, in the order in which the run read them.
        salt: Settings that went into the checksum too. Only a migration in `formats` fills it.
        partitions: A hash of the values that `name=value` folders give to the files, or None if the run did
            not read such values.
    """

    checksum: str
    salt: dict[str, Any] = field(default_factory=dict)
    partitions: str | None = None

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Source":
        """Return the identity of a snapshot's files, in their present order."""
        files = snapshot.files
        return cls(_digest([{}, _contents(files, snapshot)]), partitions=_partitions(files))

    def describes(self, files: Files, snapshot: Snapshot) -> bool:
        """Return whether `files`, which are the snapshot's in some order, are the run's in its order."""
        same_content = self.checksum == _digest([self.salt, _contents(files, snapshot)])
        return same_content and self.partitions in (None, _partitions(files))

    def find(self, snapshot: Snapshot) -> Files | None:
        """Return the snapshot's files in the run's order, or None if they are not the run's.

        The order decides which rows a random split holds out. Two orders are tried: the snapshot's own, which
        sorts the numbers in file names by value, and the alphabetical one.
        """
        alphabetical = {key: sorted(paths) for key, paths in snapshot.files.items()}
        for files in (snapshot.files, alphabetical):
            if self.describes(files, snapshot):
                return files
        return None


@dataclass(frozen=True)
class RunData:
    """What a stored run recorded of its data, which is enough to encode the same rows and columns again.

    Example::

        run = read_run_data(run_folder)
        variants = Variants(run.dataset, run.features, cache, earlier=run)
    """

    dataset: DatasetSpec
    features: FeatureSettings
    fingerprint: str  # of the store that it trained on
    source: Source
    roles: ResolvedRoles | None  # the role of each column, or None if the run recorded none
    splits: dict[str, SplitSize]
    memory: bool  # whether it trained with a memory
    follows_pace: bool = False  # whether that memory's half-lives followed the items' turnover

    @property
    def flat_fingerprint(self) -> str:
        """The `fingerprint` without the part that stands for the derived features."""
        return self.fingerprint.partition("-d")[0]

    def find_files(self, spec: DatasetSpec, snapshot: Snapshot) -> Files | None:
        """Return the files in the run's order if `spec` describes the run's data, and otherwise None."""
        if _encoded_settings(spec) != _encoded_settings(self.dataset):
            return None
        return self.source.find(snapshot)


def fingerprint_of(spec: DatasetSpec, snapshot: Snapshot) -> str:
    """Return the fingerprint of the flat store that these settings make of the snapshot's files."""
    # The rate affects which columns are dropped as leaks, so it belongs here. It is no part of
    # `_encoded_settings`, because a stored run keeps its columns whatever the rate.
    settings = _encoded_settings(spec) | {"negative_rate": spec.negative_rate}
    return _digest([formats.DATA_CACHE.version, settings, plain(Source.of(snapshot))])


def _encoded_settings(spec: DatasetSpec) -> dict[str, Any]:
    """Return the `dataset` settings that shape a flat store, normalised so that equal ones compare equal."""
    settings = {key: value for key, value in plain(spec).items() if key not in _NOT_ENCODED}
    # The event time has been inferred by now, so `auto` has become one of these two.
    settings["split"] = "time" if spec.splits_by_time else "random"
    # A side table goes by its content and its file's name, so it may move to another folder.
    settings["joins"] = [plain(replace(join, path=Path(join.path).name)) for join in spec.joins]
    # When an event becomes known decides its aggregates, so `refresh` is encoded if there are events.
    settings["events"] = [(plain(replace(file, path=Path(file.path).name)), spec.lag) for file in spec.events]
    settings["outcomes"] = [plain(replace(outcome, path="")) for outcome in spec.outcomes]
    # `dataset.item` is not encoded, except where it names the column that the candidates become.
    settings["candidates"] = plain(spec.dialect)["candidates"]
    return settings


def _contents(files: Files, snapshot: Snapshot) -> dict[str, list[str]]:
    """Return the checksum of each file, by the `dataset` key that names it."""
    return {key: [snapshot.digests[path] for path in paths] for key, paths in files.items()}


def _partitions(files: Files) -> str:
    """Return a hash of the values that partition folders, such as `day=3`, give to the files."""
    return _digest([_partition_values(paths) for paths in files.values()])[:_PARTITIONS_CHARACTERS]


def _partition_values(paths: list[Path]) -> list[dict[str, str | None]]:
    """Return the values that `name=value` folders give to each file, or none if all files have the same."""
    values = list(map(partition_values, paths))
    return values if any(file_values != values[0] for file_values in values) else []


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:_DIGEST_CHARACTERS]
