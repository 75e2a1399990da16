"""Batches of a split: from a copy that stays on the device if it fits, or else from the memory map."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from autoctr_cli.core.mapped import cache_of_rows
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.view import FeatureView

_RUN_ROWS = 64
_WINDOW_ROWS, _PART_ROWS = 1 << 18, 1 << 12
_CPU_RESIDENT_BYTES, _GPU_RESIDENT_BYTES = 160 << 20, 1 << 30  # of one split, for each worker


def batches_per_epoch(rows: int, batch_size: int) -> int:
    """A last batch of one row is left out, since batch normalisation cannot train on it."""
    return rows // batch_size + (rows % batch_size > 1)


def shuffled_batches(
    rows: Rows, view: FeatureView, batch_size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Epoch after epoch, without end. The host hands the device something once a window, not once a step."""
    resident = _resident(rows, view, device) if _fits(rows, view, device) else None
    while True:
        for window in _windows(len(rows), max(1, _WINDOW_ROWS // batch_size) * batch_size, rng):
            # A CPU takes the window in parts that stay in its cache, since derived rows can be wide.
            step = (
                len(window)
                if resident or device.type != "cpu"
                else max(1, _PART_ROWS // batch_size) * batch_size
            )
            for part in np.split(window, range(step, len(window), step)):
                if resident:
                    whole, order = resident, torch.from_numpy(part).to(device)
                else:  # the map is read in the file's order, and the copy is shuffled batch by batch
                    ascending, places = np.unique(part, return_inverse=True)
                    whole, order = (
                        _batch(rows, ascending, view).to(device),
                        torch.from_numpy(places).to(device),
                    )
                for start in range(0, len(part) - 1, batch_size):
                    yield whole.take(order[start : start + batch_size])


def ordered_pieces(rows: Rows, view: FeatureView, device: torch.device) -> Iterator[Batch]:
    """All the rows once, in their order."""
    if _fits(rows, view, device):
        return iter([_resident(rows, view, device)])
    return (_batch(rows, piece, view).to(device) for piece in rows.pieces())


def _fits(rows: Rows, view: FeatureView, device: torch.device) -> bool:
    size = 4 * len(rows) * (view.features.dense + 2 * view.features.lookups - view.features.own_lookups + 1)
    return size <= (_CPU_RESIDENT_BYTES if device.type == "cpu" else _GPU_RESIDENT_BYTES)


@cache_of_rows(maxsize=2)  # the training and validation rows, which a search's trials share
def _resident(rows: Rows, view: FeatureView, device: torch.device) -> Batch:
    return Batch.join([_batch(rows, piece, view).to(device) for piece in rows.pieces()])


def _batch(rows: Rows, positions: np.ndarray, view: FeatureView) -> Batch:
    """Return the rows at these positions, with their labels and weights as [rows, labels]."""
    labels = torch.from_numpy(rows.labels.take(positions, axis=0)).float()
    relative = rows.relative_weights
    weights = None if relative is None else torch.from_numpy(relative[positions]).float().unsqueeze(1)
    if rows.is_multi_label:  # each label has a weight of its own, and may be unknown
        known = labels != NOT_KNOWN
        label_weights = [spec.weight for spec in rows.label_specs]
        shares = known * torch.tensor(label_weights) / max(label_weights)
        labels = labels * known
        weights = shares if weights is None else shares * weights
    return replace(view.batch(rows.take(positions)), labels=labels, weights=weights)


def _windows(rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Every position once. A window mixes short runs from all over the file, which a disk reads well."""
    starts = rng.permutation(np.arange(0, rows, _RUN_ROWS))
    runs = size // _RUN_ROWS + 1
    waiting = np.empty(0, np.int64)
    for first in range(0, len(starts), runs):
        positions = (starts[first : first + runs, None] + np.arange(_RUN_ROWS)).ravel()
        waiting = np.concatenate([waiting, positions[positions < rows]])
        while len(waiting) >= size:
            yield rng.permutation(waiting[:size])
            waiting = waiting[size:]
    if len(waiting):
        yield rng.permutation(waiting)
