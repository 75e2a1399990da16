"""The orders in which a graph's blocks can be listed, and the least of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from autoctr_cli.nn.space.block import Block, Blocks


def ready(blocks: Blocks, placed: Mapping[int, int]) -> dict[int, Block]:
    """The blocks that can come next, by position. `placed` maps the earlier ones to their new positions."""
    waiting = ((old, block) for old, block in enumerate(blocks) if old not in placed)
    return {old: block.relinked(placed) for old, block in waiting if all(i in placed for i in block.links)}


def orders(blocks: Blocks, placed: dict[int, int]) -> Iterator[tuple[Block, ...]]:
    """The blocks that are not yet placed, in every order that keeps each one after its inputs."""
    if len(placed) == len(blocks):
        yield ()
    for old, first in ready(blocks, placed).items():
        for rest in orders(blocks, placed | {old: len(placed)}):
            yield (first, *rest)


def least_order(blocks: Blocks, placed: dict[int, int]) -> tuple[Block, ...]:
    """The least of those orders."""
    if len(placed) == len(blocks):
        return ()
    choices = ready(blocks, placed)
    first = min(choices.values(), key=_rank)
    # Equal blocks with the same readers are interchangeable. Other ties have to be followed.
    equal = (old for old in choices if choices[old] == first)
    tied = {tuple((old in b.inputs, old in b.inputs_b) for b in blocks): old for old in equal}
    rests = [least_order(blocks, placed | {old: len(placed)}) for old in tied.values()]
    return (first, *(rests[0] if len(rests) == 1 else min(rests, key=lambda rest: [*map(_rank, rest)])))


def _rank(block: Block) -> tuple[Any, ...]:
    options = [(name, isinstance(value, str), value) for name, value in block.options]
    return block.inputs[::-1], block.type, block.raw, options, block.inputs_b, block.raw_b
