"""Turn an architecture into a graph of labelled nodes, and write that graph as text or as DOT."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.blocks.mlp import Mlp
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import InputColumns
from autoctr_cli.nn.space.plan import blocks_across
from autoctr_cli.nn.space.semantics import describe_meaning, propagate
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.search.stored import StoredSearch

_RAW_COLOUR = "#eeeeee"
_HEAD_COLOUR = "#ffffff"
_SHARING_COLOUR = "#dfe4ee"
_COLOURS = ("#cfe3f7", "#fde2c3", "#d5eed1", "#e6d9f2", "#f9d6d5", "#fbf3c4", "#cdeeea", "#e8dfd0")
_REST = "remaining columns"
_REQUEST = "the request"  # the input that stands for what a row is told of the other candidates
_USUAL_TYPES = ("mlp", "fm", "dp")  # they keep their colours from drawing to drawing


@dataclass(frozen=True)
class Node:
    """A box in a drawing: a raw input, a block or the head."""

    label: str
    sources: tuple[int, ...]  # positions of earlier nodes
    colour: str
    note: str = ""  # a second line, such as the feature groups that a block combines


def graph(
    architecture: Architecture,
    columns: InputColumns,
    types: Mapping[str, BlockType],
    labels: Sequence[str] = (),
) -> list[Node]:
    """Return the nodes of an architecture, each after those that it reads.

    The raw inputs come first, then the blocks that they reach, and then a head for each of the `labels`.
    A network that looks across the request also has a request head, which corrects the row-wise one.
    """
    columns = columns.without(architecture.drop)
    groups = architecture.groups
    architecture = architecture.pruned(columns.raw_inputs(groups))
    blocks = architecture.blocks
    # A user's block type may not be at hand. It is then drawn as one that scores row by row.
    block_types = {block.type: types.get(block.type, Mlp()) for block in blocks}
    across = blocks_across(architecture, block_types)
    row_wise = architecture.without_blocks(across)
    for_head = _for_head(row_wise, columns)
    read = {*for_head, *(name for block in blocks for name in (*block.raw, *block.raw_b))}
    raw = [name for name in (*columns.raw_inputs(groups), _REST) if name in read]
    looks_across = bool(across or architecture.features.relative)
    if looks_across:
        raw.append(_REQUEST)
    kinds = list(dict.fromkeys((*_USUAL_TYPES, *(block.type for block in blocks))))
    nodes = [Node(name, (), _RAW_COLOUR) for name in raw]
    for position, meaning in enumerate(propagate(blocks, types, columns, groups)):
        block = blocks[position]
        words = [f"{position}:", block.type, *(f"{name}={value}" for name, value in block.options)]
        second_inputs = block.raw_b + block.inputs_b
        if second_inputs:
            words.append(f"b={','.join(map(str, second_inputs))}")
        if position < architecture.base_size:
            words.append("(base)")
        sources = {*map(raw.index, block.raw + block.raw_b), *(len(raw) + source for source in block.links)}
        if block_types[block.type].looks_across:
            sources.add(len(raw) - 1)  # the request is the last of the inputs
        colour = _COLOURS[kinds.index(block.type) % len(_COLOURS)]
        nodes.append(Node(" ".join(words), tuple(sorted(sources)), colour, describe_meaning(meaning)))
    owners = [f" of {label}" for label in labels] if len(labels) > 1 else [""]
    row_wise_nodes = [len(raw) + position for position in range(len(blocks)) if position not in across]
    blocks_by_head = row_wise.sharing.blocks_read(row_wise.head_blocks(), len(owners))
    reads = [
        (*map(raw.index, for_head), *(row_wise_nodes[position] for position in positions))
        for positions in blocks_by_head
    ]
    reads = _add_sharing(nodes, architecture.sharing, owners, reads)
    for owner, head_sources in zip(owners, reads, strict=True):
        nodes.append(Node(f"head{owner}", head_sources, _HEAD_COLOUR, left_out(architecture)))
    if looks_across:
        last_blocks = [len(raw) + position for position in architecture.head_blocks() if position in across]
        for head, owner in enumerate(owners, len(nodes) - len(owners)):
            nodes.append(Node(f"request head{owner}", (len(raw) - 1, *last_blocks, head), _HEAD_COLOUR))
    return nodes


def _add_sharing(
    nodes: list[Node], sharing: Sharing, owners: Sequence[str], reads: list[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    """Append the experts, gates and towers of a multi-task network, and return each head's new sources.

    For each head, `owners` has the suffix that names its label, and `reads` has its sources so far.
    """

    def add(label: str, sources: tuple[int, ...]) -> tuple[int, ...]:
        nodes.append(Node(label, sources, _SHARING_COLOUR))
        return (len(nodes) - 1,)

    if sharing.experts:
        experts = add(f"{sharing.experts} experts units={sharing.units}", reads[0])
        reads = [add(f"gate{owner}", (*read, *experts)) for owner, read in zip(owners, reads, strict=True)]
    if sharing.tower:
        reads = [
            add(f"tower{owner} units={sharing.tower}", read)
            for owner, read in zip(owners, reads, strict=True)
        ]
    return reads


def search_graph(search: StoredSearch) -> list[Node]:
    """Return the graph of a search's best network."""
    architecture, recipe = search.best.candidate
    # Only the notes on feature groups need the block types, whose classes may be a user's own.
    types = buildable_types(search.settings.blocks.types if architecture.groups else {})
    return graph(architecture, search.columns(recipe), types, search.settings.dataset.label_names)


def model_graphs(model: Model) -> list[list[Node]]:
    """Return the graph of each network of a model."""
    labels = model.encoder.label_names
    return [
        graph(model.architecture_of(network), network.view.features.columns, model.types, labels)
        for network in model.networks
    ]


def left_out(architecture: Architecture) -> str:
    """Say which groups and columns an architecture drops, such as `without column id`, or return ""."""
    drop = set(architecture.drop)
    groups = {group: names for group, names in architecture.groups if names and drop >= set(names)}
    named = {name for names in groups.values() for name in names}
    parts = [f"group {group} ({', '.join(names)})" for group, names in groups.items()]
    parts += [f"column {name}" for name in architecture.drop if name not in named]
    return f"without {' and '.join(parts)}" if parts else ""


def _for_head(architecture: Architecture, columns: InputColumns) -> list[str]:
    """Return the raw inputs that make up the columns that go straight to the head."""
    groups = architecture.groups
    taken = architecture.consumed_raw_inputs()
    inputs = columns.cover(taken, groups)
    has_rest = any(columns.unread(taken + inputs, groups))
    return [*inputs, _REST] if has_rest else list(inputs)


def as_text(nodes: Sequence[Node]) -> str:
    """Draw the graph as text, with a row for each node.

    A node's output runs down a vertical rail, and the row of each node that reads it joins that rail.

    >>> print(as_text([Node("dense", (), ""), Node("mlp", (0,), ""), Node("head", (0, 1), "")]))
    ● dense
    ├─● mlp
    └─┴─● head
    """
    last_reader = {source: position for position, node in enumerate(nodes) for source in node.sources}
    rows = []
    for position, node in enumerate(nodes):
        first_source = min(node.sources, default=position)
        rails = ""
        for rail in range(position):
            continues = last_reader.get(rail, 0) > position
            fill = "─" if rail >= first_source else " "
            if rail == first_source:
                rails += "├" if continues else "└"
            elif rail in node.sources:
                rails += "┼" if continues else "┴"
            else:
                rails += "│" if continues else fill
            rails += fill
        note = f"  [{node.note}]" if node.note else ""
        rows.append(f"{rails}● {node.label}{note}")
    return "\n".join(rows)


def as_dot(nodes: Sequence[Node]) -> str:
    """Write the graph in Graphviz's DOT language, with the inputs at the bottom."""
    lines = ["rankdir=BT", 'node [shape=box, style="rounded,filled", fontname="sans-serif"]']
    for position, node in enumerate(nodes):
        label = json.dumps(f"{node.label}\n{node.note}".strip(), ensure_ascii=False)
        lines.append(f'n{position} [label={label}, fillcolor="{node.colour}"]')
        lines += [f"n{source} -> n{position}" for source in node.sources]
    return "digraph architecture {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
