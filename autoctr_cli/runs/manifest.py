"""What later commands rely on in the manifest of a run on one data set."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Split:
    """The size of a split."""

    rows: int
    clicks: float


@dataclass(frozen=True)
class _Splits:
    """The sizes of the three splits."""

    train: _Split
    valid: _Split
    test: _Split


@dataclass(frozen=True)
class _Data:
    """The data that a run read."""

    fingerprint: str
    splits: _Splits
    columns: list[str]


@dataclass(frozen=True)
class _Training:
    """The manifest of a run that trains."""

    data: _Data
    hardware: dict[str, Any]


@dataclass(frozen=True)
class _Fidelity:
    """What a search's trials trained on."""

    rows: int | None


@dataclass(frozen=True)
class _Search(_Training):
    """The manifest of a search."""

    fidelity: _Fidelity


REQUIRED: dict[Any, type[Any]] = {"search": _Search} | dict.fromkeys(
    ("fit", "final-fit", "baselines", "rank-consistency"), _Training
)
