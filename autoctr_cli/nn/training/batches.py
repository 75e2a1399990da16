"""Cut a split of the data into batches, shuffled for training or in order for validation.

A split that is small enough is converted once, and stays resident on the device. A larger one is streamed
from its memory map. Both give the same batches. Shuffling works on windows, so that a disk can keep up: a
window gathers short runs of neighbouring rows from all over the split, and is shuffled within itself.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.mapped import clearable_cache
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.view import FeatureView

_RUN_ROWS = 64  # the neighbouring rows that enter a window together
_WINDOW_ROWS = 1 << 18
_CPU_PART_ROWS = 1 << 12  # a CPU streams a window in parts that stay in its cache, since rows can be wide

# The most that one split may take up to be resident. Each worker has a copy of its own.
_CPU_RESIDENT_BYTES = 160 << 20
_GPU_RESIDENT_BYTES = 1 << 30
_BYTES_PER_VALUE = 4


def batches_per_epoch(rows: int, batch_size: int) -> int:
    """Return the number of batches that so many rows make.

    A last batch of a single row is left out, since batch normalisation cannot train on it.
    """
    full_batches, remaining_rows = divmod(rows, batch_size)
    return full_batches + 1 if remaining_rows > 1 else full_batches


def shuffled_batches(
    rows: Rows, view: FeatureView, batch_size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Yield shuffled batches on `device`, epoch after epoch, without end. An epoch's last may be shorter.

    The host sends data to a GPU once a window, and not once a batch.
    """
    resident = _resident(rows, view, device) if _fits(rows, view, device) else None
    while True:
        for window in _windows(len(rows), _whole_batches(_WINDOW_ROWS, batch_size), rng):
            if resident is not None:
                yield from _cut(resident, torch.from_numpy(window).to(device), batch_size)
            else:
                yield from _streamed(rows, view, window, batch_size, device)


def ordered_pieces(rows: Rows, view: FeatureView, device: torch.device) -> Iterator[Batch]:
    """Return all the rows once and in their order, as batches of any size that fits on `device`."""
    if _fits(rows, view, device):
        return iter([_resident(rows, view, device)])
    return (_read_batch(rows, positions, view).to(device) for positions in rows.pieces())


def _fits(rows: Rows, view: FeatureView, device: torch.device) -> bool:
    """Tell whether the split is small enough to be resident."""
    features = view.features
    ages = features.lookups - features.table_field_lookups  # at most one for each item of a sequence
    row_values = features.dense + features.lookups + ages + 1  # and a label
    limit = _CPU_RESIDENT_BYTES if device.type == "cpu" else _GPU_RESIDENT_BYTES
    return _BYTES_PER_VALUE * len(rows) * row_values <= limit


@clearable_cache(maxsize=2)  # the training and validation rows, which a search's trials share
def _resident(rows: Rows, view: FeatureView, device: torch.device) -> Batch:
    """Return the whole split as one batch on the device."""
    return Batch.join([_read_batch(rows, positions, view).to(device) for positions in rows.pieces()])


def _streamed(
    rows: Rows, view: FeatureView, window: np.ndarray, batch_size: int, device: torch.device
) -> Iterator[Batch]:
    """Yield the batches of one window, which holds positions in their shuffled order, from the memory map."""
    part_rows = _whole_batches(_CPU_PART_ROWS, batch_size) if device.type == "cpu" else len(window)
    for start in range(0, len(window), part_rows):
        # The map is read in the file's order, and the copy is then shuffled batch by batch.
        ascending, order = np.unique(window[start : start + part_rows], return_inverse=True)
        part = _read_batch(rows, ascending, view).to(device)
        yield from _cut(part, torch.from_numpy(order).to(device), batch_size)


def _cut(source: Batch, order: Tensor, batch_size: int) -> Iterator[Batch]:
    """Yield the rows of `source` at the positions in `order`, in batches, except a last single row."""
    for start in range(0, len(order) - 1, batch_size):
        yield source.take(order[start : start + batch_size])


def _read_batch(rows: Rows, positions: np.ndarray, view: FeatureView) -> Batch:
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
    """Yield each position below `rows` once, in shuffled windows of `size`. The last may be smaller."""
    run_starts = rng.permutation(np.arange(0, rows, _RUN_ROWS))
    runs_at_once = size // _RUN_ROWS + 1
    waiting = np.empty(0, np.int64)
    for first in range(0, len(run_starts), runs_at_once):
        positions = (run_starts[first : first + runs_at_once, None] + np.arange(_RUN_ROWS)).ravel()
        waiting = np.concatenate([waiting, positions[positions < rows]])
        while len(waiting) >= size:
            yield rng.permutation(waiting[:size])
            waiting = waiting[size:]
    if len(waiting):
        yield rng.permutation(waiting)


def _whole_batches(rows: int, batch_size: int) -> int:
    """Round a number of rows down to whole batches, but to at least one."""
    return max(1, rows // batch_size) * batch_size
