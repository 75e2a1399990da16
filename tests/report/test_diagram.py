"""The drawing of a network that looks across the request."""

from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.architecture import Architecture, Block
from autoctr_cli.nn.space.columns import InputColumns
from autoctr_cli.report.diagram import graph
from autoctr_cli.report.diagram_svg import as_svg


def test_a_block_across_the_request_feeds_only_the_request_head():
    blocks = (Block("mlp", raw=("dense", "sparse")), Block("context", inputs=(0,)))
    nodes = graph(Architecture(blocks), InputColumns(("price",), ("item",)), buildable_types({}))
    assert {node.label: {nodes[source].label for source in node.sources} for node in nodes[3:]} == {
        "0: mlp": {"dense", "sparse"},
        "1: context": {"0: mlp", "the request"},
        "head": {"0: mlp"},
        "request head": {"the request", "1: context", "head"},
    }
    assert "request head" in as_svg(nodes)
