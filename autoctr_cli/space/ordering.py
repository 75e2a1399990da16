"""The orders in which a graph's blocks can be listed, and the least of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from autoctr_cli.space.block import Block


def orders(blocks: Sequence[Block], fixed: int) -> Iterator[tuple[Block, ...]]:
    """The blocks after the first `fixed`, in every order that keeps each one after its inputs."""
    return _orders(*_start(blocks, fixed))


def least_order(blocks: Sequence[Block], fixed: int) -> tuple[Block, ...]:
    """The least of those orders."""
    return _least_order(*_start(blocks, fixed))


def _start(blocks: Sequence[Block], fixed: int) -> tuple[dict[int, Block], dict[int, int]]:
    return dict(enumerate(blocks[fixed:], fixed)), {position: position for position in range(fixed)}


def _ready(waiting: dict[int, Block], placed: dict[int, int]) -> dict[int, Block]:
    """The waiting blocks whose inputs are all placed, with those inputs at their new positions."""
    return {
        old: block.relinked(placed) for old, block in waiting.items() if all(i in placed for i in block.links)
    }


def _orders(waiting: dict[int, Block], placed: dict[int, int]) -> Iterator[tuple[Block, ...]]:
    if not waiting:
        yield ()
    for old, first in _ready(waiting, placed).items():
        for rest in _orders({i: b for i, b in waiting.items() if i != old}, placed | {old: len(placed)}):
            yield (first, *rest)


def _least_order(waiting: dict[int, Block], placed: dict[int, int]) -> tuple[Block, ...]:
    if not waiting:
        return ()
    ready = _ready(waiting, placed)
    first = min(ready.values(), key=_rank)
    # Equal blocks with the same readers are interchangeable. Other ties have to be followed.
    tied = {
        tuple((old in block.inputs, old in block.inputs_b) for block in waiting.values()): old
        for old in ready
        if ready[old] == first
    }
    rests = [
        _least_order({i: block for i, block in waiting.items() if i != old}, placed | {old: len(placed)})
        for old in tied.values()
    ]
    return (first, *(rests[0] if len(rests) == 1 else min(rests, key=_ranks)))


def _rank(block: Block) -> tuple[Any, ...]:
    options = [(name, isinstance(value, str), value) for name, value in block.options]
    return block.inputs[::-1], block.type, block.raw, options, block.inputs_b, block.raw_b


def _ranks(blocks: Sequence[Block]) -> list[tuple[Any, ...]]:
    return [_rank(block) for block in blocks]
