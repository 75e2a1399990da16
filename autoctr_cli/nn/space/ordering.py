"""The topological orders of a graph's blocks, and the canonical one among them.

These functions build an order block by block. Their argument `placed` maps the old position of each block
that has been placed so far to its new position. The blocks that they return have their links renumbered.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from autoctr_cli.nn.space.block import Block, Blocks


def ready_blocks(blocks: Blocks, placed: Mapping[int, int]) -> dict[int, Block]:
    """Return the blocks that can come next, because all that they read is placed, by their old positions."""
    return {
        position: block.relinked(placed)
        for position, block in enumerate(blocks)
        if position not in placed and all(source in placed for source in block.links)
    }


def topological_orders(blocks: Blocks, placed: dict[int, int]) -> Iterator[tuple[Block, ...]]:
    """Yield the blocks that are not yet placed, in every order that keeps each after those that it reads."""
    if len(placed) == len(blocks):
        yield ()
    for position, first in ready_blocks(blocks, placed).items():
        for rest in topological_orders(blocks, placed | {position: len(placed)}):
            yield (first, *rest)


def canonical_order(blocks: Blocks, placed: dict[int, int]) -> tuple[Block, ...]:
    """Return the blocks that are not yet placed, in the lexicographically least topological order.

    That order depends on the graph alone, and not on the order in which its blocks were listed.
    """
    if len(placed) == len(blocks):
        return ()
    ready = ready_blocks(blocks, placed)
    first = min(ready.values(), key=_sort_key)
    # Equal blocks that have the same readers are interchangeable, so one of them stands for the others.
    # Any other tie can be decided only by comparing the orders that follow from it.
    tied = {_readers(position, blocks): position for position, block in ready.items() if block == first}
    rests = [canonical_order(blocks, placed | {position: len(placed)}) for position in tied.values()]
    if len(rests) == 1:
        return (first, *rests[0])
    return (first, *min(rests, key=lambda rest: [_sort_key(block) for block in rest]))


def _readers(position: int, blocks: Blocks) -> tuple[tuple[bool, bool], ...]:
    """Return, for each block, whether its first and its second input set read the block at `position`."""
    return tuple((position in block.inputs, position in block.inputs_b) for block in blocks)


def _sort_key(block: Block) -> tuple[Any, ...]:
    """Return the key by which blocks are compared. Stored runs list their blocks in its order."""
    # An option can hold numbers and text, which do not compare, so numbers are put first.
    options = [(name, isinstance(value, str), value) for name, value in block.options]
    return block.inputs[::-1], block.type, block.raw, options, block.inputs_b, block.raw_b
