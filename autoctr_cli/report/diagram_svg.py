"""Draw an architecture's graph as SVG, in layers from the inputs up. Long links pass between the boxes."""

import html
import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence

from autoctr_cli.report.charts import printable
from autoctr_cli.report.diagram import Node

# A node's box, or a place in a higher layer that its output passes: (node, layer).
Stop = tuple[int, int]

# The sizes are in pixels.
_BOX_HEIGHT = 30
_BOX_PADDING = 20  # left and right of the text, together
_LAYER_HEIGHT = 76
_GAP = 22  # between neighbours in a layer
_MARGIN = 16
_FONT_SIZE = 13
_NOTE_SIZE = 10
_LETTER = 7.9  # the width of a monospace letter of `_FONT_SIZE`
_LANDING_SHARE = 0.8  # of a box's width, over which its incoming arrows are spread
_SWEEPS = 4  # up and down the layers to reduce crossings, after a first one up
_ARROW = (
    '<defs><marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" '
    'orient="auto"><path d="M0 0L8 4L0 8z" fill="#555"/></marker></defs>'
)


def as_svg(nodes: Sequence[Node]) -> str:
    """Return a complete SVG document that shows the nodes as boxes, joined by arrows."""
    layers = _layers(nodes)
    boxes = {(position, layer): nodes[position] for position, layer in enumerate(layers)}
    widths = defaultdict(float, {stop: _width(node) for stop, node in boxes.items()})
    links = _links(boxes, layers)
    xs, width = _place(_ordered(links), widths)
    height = layers[-1] * _LAYER_HEIGHT + _BOX_HEIGHT + 2 * _MARGIN

    def top(stop: Stop) -> int:
        return _MARGIN + (layers[-1] - stop[1]) * _LAYER_HEIGHT

    parts = [f'<rect width="100%" height="100%" fill="white"/>{_ARROW}']
    for low, high in links:
        # Arrows into one box land side by side, in the order of their sources.
        sources = sorted((start for start, end in links if end == high), key=xs.__getitem__)
        x = xs[high] + _LANDING_SHARE * widths[high] * ((sources.index(low) + 0.5) / len(sources) - 0.5)
        start = top(low)
        end = top(high) + _BOX_HEIGHT
        path = f"M{xs[low]:.0f} {start}C{xs[low]:.0f} {start - 20} {x:.0f} {end + 26} {x:.0f} {end + 6}"
        tail = f'V{end}" marker-end="url(#arrow)"' if high in boxes else f'V{top(high)}"'
        parts.append(f'<path d="{path}{tail} fill="none" stroke="#555"/>')
    for stop, node in boxes.items():
        baseline = top(stop) + (13 if node.note else 20)
        parts.append(
            f'<rect x="{xs[stop] - widths[stop] / 2:.0f}" y="{top(stop)}" width="{widths[stop]:.0f}" '
            f'height="{_BOX_HEIGHT}" rx="6" fill="{node.colour}" stroke="#555"/>'
            f'<text x="{xs[stop]:.0f}" y="{baseline}">{_escaped(node.label)}</text>'
        )
        if node.note:
            place = f'x="{xs[stop]:.0f}" y="{top(stop) + 26}" font-size="{_NOTE_SIZE}" fill="#444"'
            parts.append(f"<text {place}>{_escaped(node.note)}</text>")
    size = f'width="{width:.0f}" height="{height}" viewBox="0 0 {width:.0f} {height}"'
    text = f'font-family="monospace" font-size="{_FONT_SIZE}" text-anchor="middle"'
    return "\n".join((f'<svg xmlns="http://www.w3.org/2000/svg" {size} {text}>', *parts, "</svg>\n"))


def _layers(nodes: Sequence[Node]) -> list[int]:
    """Return each node's layer: one above its highest source, or the top layer for a head."""
    layers: list[int] = []
    for node in nodes:
        layers.append(1 + max((layers[source] for source in node.sources), default=-1))
    read = {source for node in nodes for source in node.sources}
    return [layer if position in read else max(layers) for position, layer in enumerate(layers)]


def _width(node: Node) -> float:
    return _LETTER * max(len(node.label), len(node.note) * _NOTE_SIZE / _FONT_SIZE) + _BOX_PADDING


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _links(boxes: dict[Stop, Node], layers: Sequence[int]) -> list[tuple[Stop, Stop]]:
    """Return the links between stops of neighbouring layers. All readers of one output share its way up."""
    links: list[tuple[Stop, Stop]] = []
    for (position, layer), node in boxes.items():
        for source in node.sources:
            way = [(source, level) for level in range(layers[source], layer)]
            links += itertools.pairwise([*way, (position, layer)])
    return list(dict.fromkeys(links))


def _ordered(links: Sequence[tuple[Stop, Stop]]) -> list[list[Stop]]:
    """Order each layer's stops from left to right, by the barycentre heuristic for few crossings."""
    stops = sorted({stop for connection in links for stop in connection})
    rows = [[stop for stop in stops if stop[1] == layer] for layer in range(stops[-1][1] + 1)]
    neighbours = defaultdict(list)
    for low, high in links:
        neighbours[low].append(high)
        neighbours[high].append(low)
    for sweep in range(_SWEEPS + 1):
        for fixed, row in itertools.pairwise(rows[::-1] if sweep % 2 else rows):
            barycentres = {
                stop: statistics.fmean(fixed.index(other) for other in neighbours[stop] if other in fixed)
                for stop in row
            }
            row.sort(key=barycentres.__getitem__)
    return rows


def _place(rows: Sequence[Sequence[Stop]], widths: dict[Stop, float]) -> tuple[dict[Stop, float], float]:
    """Centre each layer, and return the x coordinate of each stop's middle and the drawing's width."""
    spans = [sum(widths[stop] + _GAP for stop in row) for row in rows]
    xs = {}
    for row, span in zip(rows, spans, strict=True):
        left = _MARGIN + (max(spans) - span) / 2
        for stop in row:
            xs[stop] = left + (widths[stop] + _GAP) / 2
            left += widths[stop] + _GAP
    return xs, max(spans) + 2 * _MARGIN
