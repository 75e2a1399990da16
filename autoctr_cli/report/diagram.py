"""An architecture as a graph of labelled nodes, and that graph as text and as DOT."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import Columns
from autoctr_cli.nn.space.semantics import describe_meaning, propagate
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.search.stored import StoredSearch

_RAW_COLOUR, _HEAD_COLOUR, _SHARING_COLOUR = "#eeeeee", "#ffffff", "#dfe4ee"
_COLOURS = ("#cfe3f7", "#fde2c3", "#d5eed1", "#e6d9f2", "#f9d6d5", "#fbf3c4", "#cdeeea", "#e8dfd0")
_REST = "remaining columns"
_USUAL_TYPES = ("mlp", "fm", "dp")  # they keep their colours from drawing to drawing


@dataclass(frozen=True)
class Node:
    """A box in a drawing: a raw input, a block or the head."""

    label: str
    sources: tuple[int, ...]  # positions of earlier nodes
    colour: str
    note: str = ""  # what its output is about


def graph(
    architecture: Architecture, columns: Columns, types: Mapping[str, BlockType], labels: Sequence[str] = ()
) -> list[Node]:
    """The raw inputs, the blocks that they reach, and the head, or that of each of several `labels`."""
    columns, groups = columns.without(architecture.drop), architecture.groups
    architecture = architecture.pruned(columns.raw_inputs(groups))
    blocks, for_head = architecture.blocks, _for_head(architecture, columns)
    read = {*for_head, *(name for block in blocks for name in (*block.raw, *block.raw_b))}
    raw = [name for name in (*columns.raw_inputs(groups), _REST) if name in read]
    kinds = list(dict.fromkeys((*_USUAL_TYPES, *(block.type for block in blocks))))
    nodes = [Node(name, (), _RAW_COLOUR) for name in raw]
    for position, meaning in enumerate(propagate(blocks, types, columns, groups)):
        block = blocks[position]
        words = [f"{position}:", block.type, *(f"{name}={value}" for name, value in block.options)]
        if second := block.raw_b + block.inputs_b:
            words.append(f"b={','.join(map(str, second))}")
        words += ["(base)"] * (position < architecture.fixed)
        sources = {*map(raw.index, block.raw + block.raw_b), *(len(raw) + source for source in block.links)}
        colour = _COLOURS[kinds.index(block.type) % len(_COLOURS)]
        nodes.append(Node(" ".join(words), tuple(sorted(sources)), colour, describe_meaning(meaning)))
    owners = [f" of {label}" for label in labels] if len(labels) > 1 else [""]
    own_blocks = architecture.sharing.blocks_read(architecture.to_head(), len(owners))
    reads = [(*map(raw.index, for_head), *(len(raw) + position for position in each)) for each in own_blocks]
    heads = zip(owners, _add_sharing(nodes, architecture.sharing, owners, reads), strict=True)
    return [
        *nodes,
        *(Node(f"head{owner}", read, _HEAD_COLOUR, left_out(architecture)) for owner, read in heads),
    ]


def _add_sharing(
    nodes: list[Node], sharing: Sharing, owners: Sequence[str], reads: list[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    """Append the experts, the gates and the towers. Returns what each head reads after that."""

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
    """Of its best network. Only notes on groups need the block types, whose classes may be a user's own."""
    architecture, recipe = search.best.candidate
    types = buildable_types(search.settings.blocks.types if architecture.groups else {})
    return graph(architecture, search.columns(recipe), types, search.settings.dataset.label_names)


def model_graphs(model: Model) -> list[list[Node]]:
    labels = model.encoder.label_names
    return [
        graph(n.candidate.architecture, n.view.features.columns, model.types, labels) for n in model.networks
    ]


def left_out(architecture: Architecture) -> str:
    """Such as `without group context and column id`."""
    drop = set(architecture.drop)
    groups = {group: names for group, names in architecture.groups if names and drop >= set(names)}
    named = {name for names in groups.values() for name in names}
    parts = [f"group {group} ({', '.join(names)})" for group, names in groups.items()]
    parts += [f"column {name}" for name in architecture.drop if name not in named]
    return f"without {' and '.join(parts)}" if parts else ""


def _for_head(architecture: Architecture, columns: Columns) -> list[str]:
    """The raw inputs that make up the columns that go straight to the head."""
    groups, taken = architecture.groups, architecture.kept_from_head()
    found = columns.cover(taken, groups)
    return [*found, *[_REST] * any(columns.unread(taken + found, groups))]


def as_text(nodes: Sequence[Node]) -> str:
    """A row for each node. Its output runs down a rail, and a reader's row joins the rails that it reads."""
    last_reader = {source: position for position, node in enumerate(nodes) for source in node.sources}
    rows = []
    for position, node in enumerate(nodes):
        first, row = min(node.sources, default=position), ""
        for rail in range(position):
            goes_on, fill = last_reader.get(rail, 0) > position, "─" if rail >= first else " "
            if rail in node.sources:
                row += ("└├" if rail == first else "┴┼")[goes_on] + fill
            else:
                row += ("│" if goes_on else fill) + fill
        rows.append(f"{row}● {node.label}{f'  [{node.note}]' if node.note else ''}")
    return "\n".join(rows)


def as_dot(nodes: Sequence[Node]) -> str:
    lines = ["rankdir=BT", 'node [shape=box, style="rounded,filled", fontname="sans-serif"]']
    for position, node in enumerate(nodes):
        label = json.dumps(f"{node.label}\n{node.note}".strip(), ensure_ascii=False)
        lines.append(f'n{position} [label={label}, fillcolor="{node.colour}"]')
        lines += [f"n{source} -> n{position}" for source in node.sources]
    return "digraph architecture {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
