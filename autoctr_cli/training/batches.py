"""Batches of a split: from a copy that stays on the device if it fits, or else from the memory map."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.data.store.arrays import Rows
from autoctr_cli.model.view import FeatureView

_RUN_ROWS = 64
_WINDOW_ROWS = 1 << 18
_PIECE_ROWS = 1 << 16
_CPU_RESIDENT_BYTES, _GPU_RESIDENT_BYTES = 48 << 20, 1 << 30  # of one split, for each worker

Batch = tuple[Tensor, Tensor, Tensor]  # dense values, table rows, and labels or [label, weight] pairs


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
            if resident:
                (dense, ids, labels), order = resident, torch.from_numpy(window).to(device)
            else:  # the map is read in the file's order, and the copy is shuffled batch by batch
                ascending, places = np.unique(window, return_inverse=True)
                dense, ids, labels = _tensors(rows, ascending, view, device)
                order = torch.from_numpy(places).to(device)
            for start in range(0, len(window) - 1, batch_size):
                batch = order[start : start + batch_size]
                yield dense.index_select(0, batch), ids.index_select(0, batch), labels.index_select(0, batch)


def ordered_pieces(rows: Rows, view: FeatureView, device: torch.device) -> Iterator[Batch]:
    """All the rows once, in their order."""
    if _fits(rows, view, device):
        return iter([_resident(rows, view, device)])
    return _pieces(rows, view, device)


def _fits(rows: Rows, view: FeatureView, device: torch.device) -> bool:
    size = 4 * len(rows) * (view.features.dense + view.features.lookups + 1)
    return size <= (_CPU_RESIDENT_BYTES if device.type == "cpu" else _GPU_RESIDENT_BYTES)


@functools.lru_cache(maxsize=2)  # the training and validation rows, which a search's trials share
def _resident(rows: Rows, view: FeatureView, device: torch.device) -> Batch:
    dense, ids, labels = (torch.cat(parts) for parts in zip(*_pieces(rows, view, device), strict=True))
    return dense, ids, labels


def _pieces(rows: Rows, view: FeatureView, device: torch.device) -> Iterator[Batch]:
    for start in range(0, len(rows), _PIECE_ROWS):
        yield _tensors(rows, np.arange(start, min(start + _PIECE_ROWS, len(rows))), view, device)


def _tensors(rows: Rows, positions: np.ndarray, view: FeatureView, device: torch.device) -> Batch:
    targets = rows.labels[positions]
    if rows.weights is not None:
        targets = np.column_stack([targets, rows.weights[positions]])
    return *view.tensors(rows.take(positions), device), torch.from_numpy(targets).to(device, torch.float32)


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
