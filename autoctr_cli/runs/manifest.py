"""The entries that a run's manifest must have, because later commands read them.

The dataclasses here only serve to check a manifest, which is then used as a plain dict. It has more entries
than these.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _SplitSize:
    """The number of rows and of clicks in one split."""

    rows: int
    clicks: float


@dataclass(frozen=True)
class _SplitSizes:
    """The sizes of the training, validation and test splits."""

    train: _SplitSize
    valid: _SplitSize
    test: _SplitSize


@dataclass(frozen=True)
class _Data:
    """The description of the data set that a run read."""

    fingerprint: str
    splits: _SplitSizes
    columns: list[str]


@dataclass(frozen=True)
class _TrainingManifest:
    """The required entries of a run that trains on one data set."""

    data: _Data
    hardware: dict[str, Any]


@dataclass(frozen=True)
class _Fidelity:
    """How much of the data the trials of a search trained on."""

    rows: int | None  # None for all the training rows


@dataclass(frozen=True)
class _SearchManifest(_TrainingManifest):
    """The required entries of a search."""

    fidelity: _Fidelity


# Maps each command that trains on one data set to the dataclass that its manifest is checked against.
REQUIRED_ENTRIES: dict[Any, type[Any]] = {
    "search": _SearchManifest,
    "fit": _TrainingManifest,
    "final-fit": _TrainingManifest,
    "baselines": _TrainingManifest,
    "rank-consistency": _TrainingManifest,
}
