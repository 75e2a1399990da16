"""Carry the rows whose attribution window was still open over to the update that knows their outcomes.

Such a row is counted in the memory at once, but it cannot be learnt from yet. By the next update the memory
holds its future, so its features could not be looked up again. It is therefore kept as it was encoded. Its
labels are not kept, since the ledger has them, however its outcomes arrive.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.data.schema.requests import LONGEST_PAUSE
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.identity.gains import CLICKED, SHOWN
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.storage import from_named_arrays, named_arrays
from autoctr_cli.features.memory.arrays_file import load_arrays, save_arrays

log = logging.getLogger(__name__)


class UnresolvedRows(NamedTuple):
    """Rows that an update has counted but could not learn from. Each array has the rows on its first axis.

    Example::

        earlier = UnresolvedRows.load(old_folder / UNRESOLVED_FILE)
        labels = earlier.labels(ledger)
    """

    features: Encoded
    weights: np.ndarray  # float32
    times: np.ndarray  # float64 seconds, as in `Rows.all_times`
    users: np.ndarray  # uint64, as in `Rows.all_users`
    cells: np.ndarray  # with `anchors`, the row's identity in the ledger
    anchors: np.ndarray
    last_moments: np.ndarray  # int64: the time of its request's last row, from which the last window counts

    @classmethod
    def load(cls, path: Path) -> "UnresolvedRows | None":
        """Read the file that `save` wrote, or return None if there is none."""
        if not path.exists():
            return None
        arrays = load_arrays(path, formats.UNRESOLVED_ROWS, owner=None)
        features = from_named_arrays("features", Encoded, arrays)
        return from_named_arrays("rows", cls, arrays)._replace(features=features)

    @classmethod
    def join(cls, parts: Sequence["UnresolvedRows"]) -> "UnresolvedRows":
        """Concatenate the rows of `parts`."""
        features, *arrays = zip(*parts, strict=True)
        return cls(Encoded.join(features), *map(np.concatenate, arrays))

    def save(self, path: Path) -> None:
        """Write the rows. They hold ids and standardised numbers, but no text of any cell."""
        arrays = named_arrays("rows", self) | named_arrays("features", self.features)
        del arrays["rows.features"]
        save_arrays(path, formats.UNRESOLVED_ROWS, arrays, owner=None)

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.cells)

    def take(self, keep: np.ndarray) -> "UnresolvedRows":
        """Return the rows that the mask `keep` selects."""
        arrays = (array[keep] for array in self[1:])
        return UnresolvedRows(self.features.take(np.flatnonzero(keep)), *arrays)

    def labels(self, ledger: Ledger) -> np.ndarray:
        """Return the labels [rows, labels] that the ledger has for the rows. Dropped ones are NOT_KNOWN."""
        amounts = ledger.amounts_of(self.cells, self.anchors)
        # Equal rows share their entries, so each click goes to the first of them that has none yet.
        order = np.argsort(self.cells, kind="stable")
        places = np.empty(self.size)
        places[order] = np.arange(self.size) - self.cells[order].searchsorted(self.cells[order])
        is_clicked = amounts[..., CLICKED] > ((places + 0.5) * self.weights)[:, None]
        return np.where(amounts[..., SHOWN] > 0, is_clicked, NOT_KNOWN).astype(np.uint8)


class Carried(NamedTuple):
    """What becomes of the old model's unresolved rows in an update.

    Attributes:
        cells: The identities of them all. If one comes again with a click, it is not learnt from on that
            account, since its request's non-clicks would be left out.
        resolved: Those that this update learns from.
        labels: Their labels [rows, labels].
        still_open: Those that go on to the next update.
    """

    cells: np.ndarray
    resolved: UnresolvedRows
    labels: np.ndarray
    still_open: UnresolvedRows

    def after(self, outline: Rows) -> Rows:
        """Return the `FreshRows.outline` of the admitted rows, followed by that of the resolved ones."""
        resolved = self.resolved
        requests = outline.features.requests
        if requests is not None:
            requests = np.concatenate([requests, resolved.features.requests])
        has_weights = outline.all_weights is not None or (resolved.weights != 1).any()
        weights = np.concatenate([outline.given_weights, resolved.weights], dtype=np.float32)
        return replace(
            outline,
            features=outline.features._replace(requests=requests),
            all_labels=np.concatenate([outline.labels, self.labels]),
            all_weights=weights if has_weights else None,
            all_times=_followed_by(outline, outline.times, resolved.times),
            all_users=_followed_by(outline, outline.users, resolved.users),
        )


def resolved_until(ends: Mapping[str, int], files: Sequence[OutcomeFile]) -> int | None:
    """Return the latest moment whose windows have all closed, or None if some label's outcomes are lacking.

    `ends` says for each label up to when its outcomes are known.
    """
    if not all(file.label in ends for file in files):
        return None
    return min((ends[file.label] - round(file.seconds * SECOND) for file in files), default=None)


def carry(earlier: UnresolvedRows, ledger: Ledger, until: int | None) -> Carried:
    """Sort the old model's unresolved rows by what this update knows of their outcomes.

    Args:
        earlier: The rows.
        ledger: The ledger with this update's input.
        until: The result of `resolved_until`, or None if some of the rows' outcomes will never be known.
    """
    labels = earlier.labels(ledger)
    is_kept = (labels != NOT_KNOWN).any(1)
    if until is None:
        log.warning(
            "%s rows were unresolved at the last update, and are not learnt from: this input does not have "
            "the outcomes that came next. Give every period's files in turn, with outcomes=FILE.",
            f"{earlier.size:,}",
        )
        is_kept[:] = False
    is_resolved = is_kept if until is None else is_kept & (earlier.last_moments <= until)
    return Carried(
        earlier.cells, earlier.take(is_resolved), labels[is_resolved], earlier.take(is_kept & ~is_resolved)
    )


def _followed_by(outline: Rows, values: np.ndarray | None, more: np.ndarray) -> np.ndarray | None:
    """Append `more` to optional `values` of the outline's rows. An empty outline says nothing of them."""
    if not len(outline):
        return more
    return None if values is None else np.concatenate([values, more])


def skips_a_period(old_ledger: Ledger, new_moments: np.ndarray) -> bool:
    """Tell whether the pause before the new rows is longer than they last, as after a file that was left out.

    The clicks of that pause are then not known, so the unresolved rows would be taken for negatives.
    """
    if not len(new_moments):
        return False
    pause = new_moments.min() - max(remembered.latest for remembered in old_ledger.remembered)
    return bool(pause > max(np.ptp(new_moments), LONGEST_PAUSE))
