"""Which runs were scored on the same held-out rows, whatever they trained on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.store.cache import same_rows

_MIN_CHANGES = 10  # of the label from one row to the next


def outcome_digest(rows: Rows) -> str | None:
    """Of the labels and weights in their order, which no role, dropped column or training file changes.

    None for rows that are sorted by their label, as other rows may then have the same.
    """
    if np.count_nonzero(rows.labels[1:] != rows.labels[:-1]) < _MIN_CHANGES:
        return None
    digest = hashlib.sha256(rows.labels.tobytes())
    if rows.weights is not None:
        digest.update(rows.weights.tobytes())
    return digest.hexdigest()[:24]


@dataclass(frozen=True)
class HeldOut:
    """What a run's manifest and config say of its validation or test rows."""

    fingerprint: str
    digest: str | None  # None where the labels cannot tell the rows apart
    origin: tuple[Any, ...]  # the files and keys that choose the rows, and how many rows and clicks they gave

    @classmethod
    def of(cls, data: Mapping[str, Any], spec: Mapping[str, Any], split: str) -> "HeldOut":
        source = spec[f"{split}_path"]
        if not source:
            own_files = bool(spec["valid_path"]), bool(spec["test_path"])
            drawn_by = spec["time"] if spec["split"] == "time" else spec["split_seed"]
            source = spec["path"], spec["generate"], own_files, drawn_by
        origin = source, spec["label"], spec["weight"], data["splits"][split]
        return cls(data["fingerprint"], data["digests"][split], origin)

    def matches(self, other: "HeldOut") -> bool:
        if self.digest and other.digest:
            return self.digest == other.digest
        return same_rows(self.fingerprint, other.fingerprint) or self.origin == other.origin


def first_matches(splits: Sequence[HeldOut]) -> list[int]:
    """For each, the position of one that stands for all those with the same rows."""
    found: dict[int, int] = {}
    # Those with digests go first, so that one without cannot join two that differ.
    for at in sorted(range(len(splits)), key=lambda at: not splits[at].digest):
        found[at] = next((first for other, first in found.items() if splits[at].matches(splits[other])), at)
    return [found[at] for at in range(len(splits))]
