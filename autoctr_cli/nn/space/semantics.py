"""Infer which feature groups, and which interactions of groups, each block's output carries.

A dot processor over the groups "user" and "ad", for instance, puts out an "ad-user interaction". The
feature-aware search uses this to choose a block's inputs, and drawings show it beside each block.
"""

from collections.abc import Mapping, Sequence

from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import Grouping, InputColumns

# The terms that an output carries. Each is a set of feature groups: a single group stands for itself, and
# a larger set for the interaction of its groups.
Meaning = frozenset[frozenset[str]]


def propagate(
    blocks: Sequence[Block], types: Mapping[str, BlockType], columns: InputColumns, groups: Grouping
) -> list[Meaning]:
    """Return the `Meaning` of each block's output.

    A transform, such as an MLP, carries all the terms of its inputs. An interaction block merges them into
    one term.
    """
    meanings: list[Meaning] = []
    for block in blocks:
        raw_groups = columns.groups_of(block.raw + block.raw_b, groups)
        raw_terms = frozenset(frozenset([group]) for group in raw_groups)
        meaning = raw_terms.union(*(meanings[source] for source in block.links))
        if meaning and interacts(block, types):
            meaning = frozenset([groups_in(meaning)])
        meanings.append(meaning)
    return meanings


def interacts(block: Block, types: Mapping[str, BlockType]) -> bool:
    """Tell whether the block multiplies its inputs with each other. A type that is unknown does not."""
    return block.type in types and types[block.type].function == "interaction"


def groups_in(*meanings: Meaning) -> frozenset[str]:
    """Return the feature groups that occur in any term of these meanings."""
    return frozenset(group for meaning in meanings for term in meaning for group in term)


def describe_meaning(meaning: Meaning) -> str:
    """Return a meaning in words, leaving out each term that is part of a larger one.

    Example:
        >>> terms = [{"user", "ad"}, {"user"}, {"context"}]
        >>> describe_meaning(frozenset(map(frozenset, terms)))
        'context + ad-user interaction'
    """
    largest = [sorted(term) for term in meaning if not any(term < other for other in meaning)]
    largest.sort(key=lambda groups: (len(groups), groups))
    return " + ".join(
        f"{'-'.join(groups)} interaction" if len(groups) > 1 else groups[0] for groups in largest
    )
