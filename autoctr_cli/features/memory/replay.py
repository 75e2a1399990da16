"""Give each row of a log what it would have seen, in bounded memory and whatever the log's order."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.core.spill import Spill, Spilled
from autoctr_cli.data.schema.keys import NO_KEY, combined
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory, Recalled
from autoctr_cli.features.memory.staleness import simulated_outages

Piece = Spilled[Events]
Answers = Callable[[int], Recalled]  # of a piece's rows, by the piece's number

_BLOCK_ROWS = 400_000
FOLDS = 10


class _Buckets:
    """Rows of some arrays, sorted into numbered heaps that wait in a file."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._heaps: dict[int, list[Spilled[list[np.ndarray]]]] = defaultdict(list)

    def add(self, heaps: np.ndarray, arrays: Sequence[np.ndarray]) -> None:
        order = np.argsort(heaps, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(heaps[order])) + 1):
            self._heaps[int(heaps[rows[0]])].append(
                self._spill.put([array.take(rows, 0) for array in arrays])
            )

    def __contains__(self, heap: int) -> bool:
        return heap in self._heaps

    def get(self, heap: int) -> list[np.ndarray]:
        return list(map(np.concatenate, zip(*(part.get() for part in self._heaps[heap]), strict=True)))


def replay(
    memory: Memory,
    pieces: Sequence[Piece],
    horizons: Callable[[np.ndarray], np.ndarray] | None = None,
    training_pieces: int = 0,
) -> tuple[Memory, Answers]:
    """Ask and then tell `memory` of the rows in order of time, and return it with all of them.

    `horizons` of the rows' times must rise with them, and by default follow the memory's lag. The first
    `training_pieces` will be trained on, so some of their rows see the memory after a simulated outage.
    """
    times = [piece.get().times for piece in pieces]
    starts = np.cumsum([0, *map(len, times)])
    blocks, block_starts = _blocks(np.concatenate(times))
    del times
    events, questions, by_piece = (_Buckets(pieces[0].spill) for _ in range(3))
    for number, piece in enumerate(pieces):
        rows = piece.get()
        outages = np.zeros_like(rows.times)
        if number < training_pieces:
            outages = simulated_outages(memory.design, rows)
        fed_until = rows.times - outages  # a question takes its turn when its outage began
        positions = np.arange(starts[number], starts[number + 1])
        own_blocks = blocks[positions]
        turns = np.where(outages > 0, block_starts[1:].searchsorted(fed_until, "right"), own_blocks)
        events.add(own_blocks, rows)
        questions.add(turns, [fed_until, outages, positions, rows.values])

    tables = list(memory.tables)
    memory = replace(memory, tables=())
    for block in range(len(block_starts)):
        memory = memory.with_pending(Events(*events.get(block)))
        if block in questions:
            arrays = questions.get(block)
            order = np.argsort(arrays[0], kind="stable")
            fed_until, outages, positions, values = (array[order] for array in arrays)
            seen_until = (horizons or memory.horizons)(fed_until)
            memory, recalled = memory.advance(tables, values, seen_until, outages)
            by_piece.add(np.searchsorted(starts, positions, "right") - 1, [positions, *recalled])

    def answers(number: int) -> Recalled:
        positions, *arrays = by_piece.get(number)
        return Recalled(*arrays).take(np.argsort(positions))

    return memory.after_pass(tables), answers


def _blocks(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut rows into blocks in order of time, and return each row's block and each block's first time."""
    order = np.argsort(times, kind="stable")
    blocks = np.empty(len(times), np.int32)
    blocks[order] = np.arange(len(times)) // _BLOCK_ROWS
    return blocks, times[order[::_BLOCK_ROWS]]


def frozen_horizons(times: np.ndarray, periods: int) -> Callable[[np.ndarray], np.ndarray]:
    """Cut rows of these `times` into equally many each. A row sees the periods before its own.

    So a training row's memory is as stale as that of a validation row, which sees the training rows alone.
    """
    ordered = np.sort(times)
    ends = np.r_[ordered[0] - 1, ordered[np.arange(1, periods) * len(ordered) // periods]]
    return lambda asked: ends[np.searchsorted(ends, asked) - 1]


def out_of_fold(memory: Memory, pieces: Sequence[Piece], folds: np.ndarray) -> tuple[Memory, Answers]:
    """For a log without time: each row sees the rows of the other `folds`."""
    design, spill, tallies = memory.design, pieces[0].spill, []
    for key, label in design.counted:
        labels, weights = map(np.concatenate, zip(*(p.get().outcomes(label) for p in pieces), strict=True))
        columns = [design.hashed.index(name) for name in key]
        parts = [combined(len(values), values.T[columns]) for values in (p.get().values for p in pieces)]
        hashes = np.concatenate(parts)
        codes, cells = (
            np.unique(x, return_inverse=True)[1] for x in (hashes, hashes * np.uint64(FOLDS) + folds)
        )
        sums = (weights * (hashes != NO_KEY) * each for each in (1, labels))
        found = np.column_stack([np.bincount(codes, x)[codes] - np.bincount(cells, x)[cells] for x in sums])
        cuts = np.cumsum([len(part) for part in parts])[:-1]
        tallies.append([spill.put(part) for part in np.split(found.clip(min=0).astype(np.float32), cuts)])
    for piece in pieces:
        memory = memory.with_pending(piece.get())
        memory = memory.settle() if len(memory.pending.times) >= _BLOCK_ROWS else memory

    def answers(number: int) -> Recalled:
        numbers = design.features(np.stack([parts[number].get() for parts in tallies], 1))
        return Recalled(numbers, np.empty((len(numbers), 0), np.int32))

    return memory.settle(), answers


def with_held_out(memory: Memory, pieces: Sequence[Piece]) -> Memory:
    """Return a frozen memory of the training rows with the held-out rows too, for the rows to come."""
    held_out = Events.join([piece.get() for piece in pieces])
    whole = memory.with_pending(held_out).after_pass(list(memory.tables))
    return replace(whole, training_only=memory)
