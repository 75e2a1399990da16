"""Shuffled batches sliced from windows of a memory-mapped split."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.data.store import Rows
from autoctr_cli.training.view import View

_RUN_ROWS = 64
_WINDOW_ROWS = 1 << 18

Batch = tuple[Tensor, Tensor, Tensor]  # dense values, table rows, targets


def batches_per_epoch(rows: int, batch_size: int) -> int:
    """A last batch of one row is left out, since batch normalisation cannot train on it."""
    return rows // batch_size + (rows % batch_size > 1)


def shuffled_batches(
    rows: Rows, view: View, batch_size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Epoch after epoch, without end. Each window reaches the device in one transfer."""
    while True:
        for window in _windows(len(rows), max(1, _WINDOW_ROWS // batch_size) * batch_size, rng):
            dense, ids = view.tensors(rows.take(window), device)
            labels = torch.from_numpy(rows.labels[window]).to(device, torch.float32)
            for start in range(0, len(window) - 1, batch_size):
                batch = slice(start, start + batch_size)
                yield dense[batch], ids[batch], labels[batch]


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
