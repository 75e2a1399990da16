"""Cut a split of the data into batches, shuffled for training or in order for validation.

A split that is small enough is converted once, and stays resident on the device. A larger one is streamed
from its memory map. Both give the same batches. Shuffling works on windows, so that a disk can keep up: a
window gathers short runs of neighbouring rows from all over the split, and is shuffled within itself. In
a log of requests, it is the requests that are shuffled, and every batch has whole ones.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.mapped import clearable_cache
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.training.packing import Packed, pack, packed_count
from autoctr_cli.nn.view import FeatureView

_RUN_ROWS = 64  # the neighbouring rows that enter a window together
_WINDOW_ROWS = 1 << 18
_CPU_PART_ROWS = 1 << 12  # a CPU streams a window in parts that stay in its cache, since rows can be wide

# The most that one split may take up to be resident. Each worker has a copy of its own.
_CPU_RESIDENT_BYTES = 160 << 20
_GPU_RESIDENT_BYTES = 1 << 30
_BYTES_PER_VALUE = 4


def batches_per_epoch(rows: Rows, batch_size: int) -> int:
    """Return the number of batches that the rows make, which for requests depends a little on their order.

    A last batch of a single row is left out, since batch normalisation cannot train on it.
    """
    if rows.requests is not None:
        return packed_count(_requests_in_pieces(rows).sizes, batch_size)
    full_batches, remaining_rows = divmod(len(rows), batch_size)
    return full_batches + 1 if remaining_rows > 1 else full_batches


def shuffled_batches(
    rows: Rows, view: FeatureView, batch_size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Return shuffled batches on `device`, epoch after epoch, without end. An epoch's last may be shorter.

    The host sends data to a GPU once a window, and not once a batch.
    """
    resident = _resident(rows, view, device) if _fits(rows, view, device) else None
    if rows.requests is not None:
        return _shuffled_requests(rows, view, resident, batch_size, rng, device)
    return _shuffled_rows(rows, view, resident, batch_size, rng, device)


def _shuffled_rows(
    rows: Rows,
    view: FeatureView,
    resident: Batch | None,
    batch_size: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Iterator[Batch]:
    """Yield batches of single rows without end, from the `resident` rows or else from the memory map."""
    while True:
        for window in _windows(len(rows), _whole_batches(_WINDOW_ROWS, batch_size), rng):
            if resident is not None:
                yield from _cut(resident, torch.from_numpy(window).to(device), batch_size)
            else:
                yield from _streamed(rows, view, window, batch_size, device)


def ordered_pieces(rows: Rows, view: FeatureView, device: torch.device) -> Iterator[Batch]:
    """Return all the rows once, in the order of `Rows.pieces`, as batches that fit on `device`."""
    if _fits(rows, view, device):
        return iter([_resident(rows, view, device)])
    return (_read_batch(rows, positions, view).to(device) for positions in rows.pieces())


def _shuffled_requests(
    rows: Rows,
    view: FeatureView,
    resident: Batch | None,
    batch_size: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Iterator[Batch]:
    """Yield batches of whole requests without end, from the `resident` rows or else from the memory map."""
    assert rows.requests
    requests = _requests_in_pieces(rows)
    window_requests = max(_WINDOW_ROWS * len(requests) // len(rows), 1)
    part_rows = _CPU_PART_ROWS if device.type == "cpu" else _WINDOW_ROWS
    while True:
        for window in _windows(len(requests), window_requests, rng):
            batches = pack(requests, window, batch_size)
            while part := list(itertools.islice(batches, max(part_rows // batch_size, 1))):
                if resident is not None:
                    yield from (_take_packed(resident, packed.positions, packed) for packed in part)
                    continue
                in_pieces = np.unique(np.concatenate([packed.positions for packed in part]))
                source = _read_batch(rows, rows.requests.order[in_pieces], view).to(device)
                yield from (
                    _take_packed(source, in_pieces.searchsorted(packed.positions), packed) for packed in part
                )


def _requests_in_pieces(rows: Rows) -> RequestGroups:
    """Return the requests that a network looks across, for the rows in the order of `Rows.pieces`."""
    assert rows.requests
    return RequestGroups(rows.requests.numbers[rows.requests.order]).without_oversized()


def _take_packed(source: Batch, positions: np.ndarray, packed: Packed) -> Batch:
    """Return a packed batch, whose rows lie at these positions of `source`."""
    device = source.ids.device
    batch = source.take(torch.from_numpy(positions).to(device))
    assert batch.labels is not None
    weights = torch.ones_like(batch.labels) if batch.weights is None else batch.weights
    weights[packed.real_rows :] = 0
    return replace(batch, weights=weights, requests=torch.from_numpy(packed.requests).to(device))


def _fits(rows: Rows, view: FeatureView, device: torch.device) -> bool:
    """Tell whether the split is small enough to be resident."""
    features = view.features
    ages = features.lookups - features.table_field_lookups  # at most one for each item of a sequence
    row_values = features.dense + features.relative + features.lookups + ages + 1  # and a label
    limit = _CPU_RESIDENT_BYTES if device.type == "cpu" else _GPU_RESIDENT_BYTES
    return _BYTES_PER_VALUE * len(rows) * row_values <= limit


@clearable_cache(maxsize=2)  # the training and validation rows, which a search's trials share
def _resident(rows: Rows, view: FeatureView, device: torch.device) -> Batch:
    """Return the whole split as one batch on the device."""
    whole = Batch.join([_read_batch(rows, positions, view).to(device) for positions in rows.pieces()])
    if rows.requests is None:
        return whole
    # Each piece has numbered its requests from 0.
    return replace(whole, requests=torch.from_numpy(_requests_in_pieces(rows).numbers).int().to(device))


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
    offsets = None if rows.offsets is None else torch.from_numpy(rows.offsets[positions])
    return replace(view.batch(rows.take(positions)), labels=labels, weights=weights, offsets=offsets)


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
