"""What each block's output is about, inferred from the groups of its inputs and from its function."""

from collections.abc import Mapping, Sequence

from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import Columns, Grouping

# The terms that an output holds. A term of several groups is their interaction.
Meaning = frozenset[frozenset[str]]


def propagate(
    blocks: Sequence[Block], types: Mapping[str, BlockType], columns: Columns, groups: Grouping
) -> list[Meaning]:
    """A transform holds what its inputs hold. An interaction crosses all of it."""
    meanings: list[Meaning] = []
    for block in blocks:
        own = frozenset(frozenset([group]) for group in columns.groups_of(block.raw + block.raw_b, groups))
        meaning = own.union(*(meanings[source] for source in block.links))
        if meaning and interacts(block, types):
            meaning = frozenset([groups_in(meaning)])
        meanings.append(meaning)
    return meanings


def interacts(block: Block, types: Mapping[str, BlockType]) -> bool:
    return block.type in types and types[block.type].function == "interaction"


def groups_in(*meanings: Meaning) -> frozenset[str]:
    return frozenset(group for meaning in meanings for term in meaning for group in term)


def describe_meaning(meaning: Meaning) -> str:
    """Such as `context + ad-user interaction`. A term within a larger one goes unsaid."""
    largest = (term for term in meaning if not any(term < other for other in meaning))
    terms = sorted((len(term), sorted(term)) for term in largest)
    return " + ".join("-".join(term) + " interaction" * (size > 1) for size, term in terms)
