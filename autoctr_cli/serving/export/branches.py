"""Let a graph skip what it computes only for rows that are together, whenever they are not.

Members choose between two results with `torch.where`, so one trace covers both modes, and holds each table
and each tree once. But ONNX's `Where` computes both of its sides. An `If` computes only one.
"""

from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import NodeProto, helper


def branch_on(graph: onnx.GraphProto, flag: str) -> None:
    """Turn each `Where` on the scalar input `flag` into an `If`, which holds what only its true side needs.

    The two sides of such a `Where` must have the same shape, since an `If` does not broadcast. A node that
    several true sides need is copied into each. The weights stay in the main graph, where all can read them.
    """
    nodes = list(graph.node)
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}

    def is_switch(node: NodeProto) -> bool:
        return node.op_type == "Where" and node.input[0] == flag

    inputs_if_false = [node.input[2:] if is_switch(node) else node.input for node in nodes]
    always = _needed([output.name for output in graph.output], producers, inputs_if_false)
    other_producers = {name: number for name, number in producers.items() if number not in always}
    all_inputs = [node.input for node in nodes]
    kept = []
    for number in sorted(always):
        node = nodes[number]
        skipped = _needed([node.input[1]], other_producers, all_inputs) if is_switch(node) else set()
        kept.append(_as_if(node, [nodes[position] for position in sorted(skipped)]) if skipped else node)
    described = [value for value in graph.value_info if value.name not in other_producers]
    rebuilt = helper.make_graph(kept, graph.name, graph.input, graph.output, value_info=described)
    for field in ("node", "value_info"):
        graph.ClearField(field)
        getattr(graph, field).extend(getattr(rebuilt, field))


def _needed(values: Iterable[str], producers: Mapping[str, int], inputs: Sequence[Iterable[str]]) -> set[int]:
    """Return the numbers of the `producers` that the `values` depend on, given the `inputs` of each node."""
    needed = set()
    waiting = list(values)
    while waiting:
        number = producers.get(waiting.pop())
        if number is not None and number not in needed:
            needed.add(number)
            waiting.extend(inputs[number])
    return needed


def _as_if(where: NodeProto, true_nodes: list[NodeProto]) -> NodeProto:
    """Return the `If` that does what a `Where` does, with the nodes of its true side in a branch."""
    flag, if_true, if_false = where.input
    (result,) = where.output
    return helper.make_node(
        "If",
        [flag],
        [result],
        where.name,
        then_branch=_branch(true_nodes, if_true, f"{result}/together"),
        else_branch=_branch([], if_false, f"{result}/alone"),
    )


def _branch(nodes: list[NodeProto], value: str, name: str) -> onnx.GraphProto:
    """Return a graph that runs the `nodes`, and then gives `value` under `name`."""
    result = helper.make_node("Identity", [value], [name])
    return helper.make_graph([*nodes, result], name, [], [helper.make_empty_tensor_value_info(name)])
