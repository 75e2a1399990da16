"""Tell which runs were scored on the same held-out rows, whatever they trained on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.store.cache import same_rows

_MIN_CHANGES = 10  # of the label from one row to the next; with fewer, the rows count as sorted
_DIGEST_DIGITS = 24


def outcome_digest(rows: Rows) -> str | None:
    """Return a hash of the labels and weights in their order, which identifies a held-out split.

    No role, dropped column or training file changes it. It is None for rows that are sorted by their label,
    as other rows may then have the same.
    """
    if np.count_nonzero(rows.labels[1:] != rows.labels[:-1]) < _MIN_CHANGES:
        return None
    digest = hashlib.sha256(rows.labels.tobytes())
    if rows.weights is not None:
        digest.update(rows.weights.tobytes())
    return digest.hexdigest()[:_DIGEST_DIGITS]


@dataclass(frozen=True)
class HeldOut:
    """What a run's manifest and config say of its validation or test rows."""

    fingerprint: str
    digest: str | None  # None where the labels cannot tell the rows apart
    origin: tuple[Any, ...]  # the files and keys that choose the rows, and how many rows and clicks they gave

    @classmethod
    def of(cls, data: Mapping[str, Any], spec: Mapping[str, Any], split: str) -> "HeldOut":
        """Describe the "valid" or "test" split by a manifest's `data` and a config's `dataset`."""
        source = spec[f"{split}_path"]
        if not source:
            own_files = bool(spec["valid_path"]), bool(spec["test_path"])
            drawn_by = spec["time"] if spec["split"] == "time" else spec["split_seed"]
            source = spec["path"], spec["generate"], own_files, drawn_by
        origin = source, spec["label"], spec["weight"], data["splits"][split]
        return cls(data["fingerprint"], data["digests"][split], origin)

    def matches(self, other: "HeldOut") -> bool:
        """Tell whether two splits have the same rows: by their digests, or else by where they came from."""
        if self.digest and other.digest:
            return self.digest == other.digest
        return same_rows(self.fingerprint, other.fingerprint) or self.origin == other.origin


def first_matches(splits: Sequence[HeldOut]) -> list[int]:
    """Return for each split the position of one that stands for all those with the same rows."""
    firsts: dict[int, int] = {}
    # Splits with digests go first, so that one without cannot join two that differ.
    for position in sorted(range(len(splits)), key=lambda position: not splits[position].digest):
        matching = (first for other, first in firsts.items() if splits[position].matches(splits[other]))
        firsts[position] = next(matching, position)
    return [firsts[position] for position in range(len(splits))]
