"""Give each row of a log what it would have seen, in bounded memory and whatever the log's order."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autoctr_cli.core.spill import Spill, Spilled
from autoctr_cli.features.memory.events import Events, MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.staleness import simulated_outages
from autoctr_cli.features.memory.walking import answers_out_of_fold

Piece = Spilled[Events]
Answers = Callable[[int], MemoryValues]  # of a piece's rows, by the piece's number

_BLOCK_ROWS = 400_000  # that are in memory at a time


class _Buckets:
    """Rows of some arrays, sorted into numbered heaps that are kept in a temporary file.

    An array may be None, as the optional fields of `Events` are.
    """

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._heaps: dict[int, list[Spilled[list[Any]]]] = defaultdict(list)

    def add(self, heaps: np.ndarray, arrays: Sequence[np.ndarray | None]) -> None:
        order = np.argsort(heaps, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(heaps[order])) + 1):
            part = [None if array is None else array.take(rows, 0) for array in arrays]
            self._heaps[int(heaps[rows[0]])].append(self._spill.put(part))

    def __contains__(self, heap: int) -> bool:
        return heap in self._heaps

    def parts(self, heap: int) -> list[list[Any]]:
        """Return the heap's rows of each call of `add`."""
        return [part.get() for part in self._heaps[heap]]

    def get(self, heap: int) -> list[np.ndarray]:
        """Return all the heap's rows, of arrays that are never None."""
        return list(map(np.concatenate, zip(*self.parts(heap), strict=True)))


def replay(
    memory: Memory,
    pieces: Sequence[Piece],
    horizons: Callable[[np.ndarray], np.ndarray] | None = None,
    training_pieces: int = 0,
) -> tuple[Memory, Answers]:
    """Go through the rows in order of time: look up each row's features, and then let `memory` count the row.

    Return the memory with all the rows, and a function that gives the features of each piece's rows.

    `horizons` of the rows' times must rise with them, and by default follow the memory's lag. The first
    `training_pieces` will be trained on, so some of their rows see the memory after a simulated outage.
    """
    # The pieces may be in any order, so their rows are first sorted into blocks of time, on disk.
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

    # Each block is then walked in turn, and its answers are sorted back into the pieces.
    tables = list(memory.tables)
    memory = replace(memory, tables=())
    for block in range(len(block_starts)):
        memory = memory.with_pending(Events.join([Events(*part) for part in events.parts(block)]))
        if block in questions:
            arrays = questions.get(block)
            order = np.argsort(arrays[0], kind="stable")
            fed_until, outages, positions, values = (array[order] for array in arrays)
            seen_until = (horizons or memory.horizons)(fed_until)
            memory, seen = memory.advance(tables, values, fed_until + outages, seen_until, outages)
            by_piece.add(np.searchsorted(starts, positions, "right") - 1, [positions, *seen])

    def answers(number: int) -> MemoryValues:
        positions, *arrays = by_piece.get(number)
        return MemoryValues(*arrays).take(np.argsort(positions))

    return memory.after_pass(tables), answers


def _blocks(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut rows into blocks in order of time, and return each row's block and each block's first time."""
    order = np.argsort(times, kind="stable")
    blocks = np.empty(len(times), np.int32)
    blocks[order] = np.arange(len(times)) // _BLOCK_ROWS
    return blocks, times[order[::_BLOCK_ROWS]]


def out_of_fold(memory: Memory, pieces: Sequence[Piece], folds: np.ndarray) -> tuple[Memory, Answers]:
    """Do for a log without a time what `replay` does, where each row sees the rows of the other `folds`."""
    design = memory.design
    spill = pieces[0].spill
    ends = np.cumsum([len(piece.get().times) for piece in pieces])
    by_feature = []
    for feature in design.all_features:
        alone = design.holding([feature]).inputs
        rows = Events.join([design.inputs.narrowed(piece.get(), alone) for piece in pieces])
        columns = answers_out_of_fold(feature, alone, rows, folds)
        by_feature.append([spill.put(part) for part in np.split(columns, ends[:-1])])
    for piece in pieces:
        memory = memory.with_pending(piece.get())
        if len(memory.pending.times) >= _BLOCK_ROWS:
            memory = memory.settle()

    def answers(number: int) -> MemoryValues:
        return design.gathered([parts[number].get() for parts in by_feature])

    return memory.settle(), answers


def with_held_out(memory: Memory, pieces: Sequence[Piece]) -> Memory:
    """Return a frozen memory of the training rows with the held-out rows too, for the rows to come."""
    held_out = Events.join([piece.get() for piece in pieces])
    whole = memory.with_pending(held_out).after_pass(list(memory.tables))
    return replace(whole, training_only=memory)
