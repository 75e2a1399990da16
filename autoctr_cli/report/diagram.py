"""An architecture as a graph of labelled nodes, and that graph as text and as DOT."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from autoctr_cli.space.architecture import Architecture

_RAW_COLOUR, _HEAD_COLOUR = "#eeeeee", "#ffffff"
_COLOURS = ("#cfe3f7", "#fde2c3", "#d5eed1", "#e6d9f2", "#f9d6d5", "#fbf3c4")
_USUAL_TYPES = ("mlp", "fm", "dp")  # they keep their colours from drawing to drawing


@dataclass(frozen=True)
class Node:
    label: str
    sources: tuple[int, ...]  # positions of earlier nodes
    colour: str


def graph(architecture: Architecture, groups: Sequence[str]) -> list[Node]:
    """The raw `groups`, the blocks that they reach, and the head."""
    blocks = architecture.pruned(groups).blocks
    types = list(dict.fromkeys((*_USUAL_TYPES, *(block.type for block in blocks))))
    nodes = [Node(group, (), _RAW_COLOUR) for group in groups]
    for position, block in enumerate(blocks):
        label = " ".join((f"{position}:", block.type, *(f"{name}={value}" for name, value in block.options)))
        sources = (*map(groups.index, block.raw), *(len(groups) + source for source in block.inputs))
        nodes.append(Node(label, sources, _COLOURS[types.index(block.type) % len(_COLOURS)]))
    read = {source for node in nodes for source in node.sources}
    return [*nodes, Node("head", tuple(i for i in range(len(nodes)) if i not in read), _HEAD_COLOUR)]


def as_text(nodes: Sequence[Node]) -> str:
    """A row for each node. Its output runs down a rail, and a reader's row joins the rails that it reads."""
    last_reader = {source: position for position, node in enumerate(nodes) for source in node.sources}
    rows = []
    for position, node in enumerate(nodes):
        first, row = min(node.sources, default=position), ""
        for rail in range(position):
            goes_on, fill = last_reader[rail] > position, "─" if rail >= first else " "
            if rail in node.sources:
                row += ("└├" if rail == first else "┴┼")[goes_on] + fill
            else:
                row += ("│" if goes_on else fill) + fill
        rows.append(f"{row}● {node.label}")
    return "\n".join(rows)


def as_dot(nodes: Sequence[Node]) -> str:
    lines = ["rankdir=BT", 'node [shape=box, style="rounded,filled", fontname="sans-serif"]']
    for position, node in enumerate(nodes):
        lines.append(
            f'n{position} [label={json.dumps(node.label, ensure_ascii=False)}, fillcolor="{node.colour}"]'
        )
        lines += [f"n{source} -> n{position}" for source in node.sources]
    return "digraph architecture {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
