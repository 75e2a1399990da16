"""Write ONNX nodes as Python expressions. torch's exporter cannot do this job, since torch has no strings."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
PREFIX = "autoctr/"  # keeps the names of values apart from those of columns


class Nodes:
    """An ONNX graph under construction. Each operation on one of its `Value`s appends a node.

    >>> graph = Nodes()
    >>> price = Value(graph, "price")  # an input of the graph
    >>> filled = price.is_nan().choose(0.0, price * 2.0)
    >>> [node.op_type for node in graph.nodes]
    ['IsNaN', 'Mul', 'Where']

    Attributes:
        nodes: The nodes so far, in an order in which they can run.
        constants: The graph's initialisers.
        unreadable: Masks of the shape [rows]. A row in which any of them is true gets the probability NaN.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.unreadable: list[Value] = []
        self._names = (f"{PREFIX}{number}" for number in itertools.count())

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> "Value":
        """Append a node that has so many `outputs`, and return the first of them.

        An input that is not a `Value` becomes a constant.
        """
        output_names = [next(self._names) for _ in range(outputs)]
        values = [given if isinstance(given, Value) else self.constant(given) for given in inputs]
        input_names = [value.name for value in values]
        self.nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        return Value(self, output_names[0])

    def constant(self, content: Any) -> "Value":
        """Store a number, a string, a list of numbers or an array in the graph, and return it as a value."""
        array = np.asarray(content, object if isinstance(content, str) else None)
        name = next(self._names)
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def alias(self, value: "Value", name: str) -> None:
        """Make `value` available under a given name too, such as that of an output."""
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))

    def branch(self, build: Callable[[], "Value"]) -> onnx.GraphProto:
        """Return the nodes that `build` adds as a subgraph for an `If`. `build` must return strings."""
        start = len(self.nodes)
        output = helper.make_tensor_value_info(build().name, onnx.TensorProto.STRING, None)
        nodes = self.nodes[start:]
        del self.nodes[start:]
        return helper.make_graph(nodes, next(self._names), [], [output])


def _operator(name: str) -> Any:
    """Return a method that applies the named ONNX operator to its value and its arguments."""
    return lambda *inputs: inputs[0].graph.add(name, *inputs)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph, known by its name. Its operators work on each element, and broadcast as NumPy's.

    ONNX converts no types by itself. A Python float becomes a float64 and an integer an int64, so a tensor of
    floats must be compared with `0.0`, not `0`.

    `choose` computes both of its alternatives for all the rows. So before an operation that can fail, such as
    a cast from strings, the rows that it is not meant for are replaced with a harmless stand-in.
    """

    graph: Nodes
    name: str

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __invert__ = _operator("Not")
    equals = _operator("Equal")
    choose = _operator("Where")  # `mask.choose(a, b)` is `np.where(mask, a, b)`.
    floor = _operator("Floor")
    round = _operator("Round")
    is_nan = _operator("IsNaN")
    followed_by = _operator("StringConcat")

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply any ONNX operator, with this value as its first input."""
        return self.graph.add(operator, self, *others, **attributes)

    def cast(self, dtype: type) -> "Value":
        """Convert to a NumPy type. `object` stands for strings."""
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def part(self, position: int) -> "Value":
        """Return `self[..., position]`."""
        return self.apply("Gather", position, axis=-1)

    def as_column(self) -> "Value":
        """Turn the shape [rows] into [rows, 1]."""
        return self.apply("Unsqueeze", [1])

    def take_from(self, table: np.ndarray) -> "Value":
        """Return `table[self]`, where this value holds positions. The table is stored in the graph."""
        return self.graph.add("Gather", table, self)

    def matches(self, pattern: str) -> "Value":
        """Mask the strings that match a regular expression as a whole. Its syntax is that of RE2."""
        return self.apply("RegexFullMatch", pattern=pattern)

    def rewritten(self, chosen: "Value", rewrite: Callable[[], "Value"]) -> "Value":
        """Replace the strings in the mask `chosen` with those that `rewrite` returns.

        The nodes of `rewrite` run only for a batch in which some are chosen, so rare spellings cost little.
        """
        is_needed = chosen.cast(np.int32).apply("ReduceMax", keepdims=0) > np.int32(0)
        return is_needed.apply(
            "If",
            then_branch=self.graph.branch(lambda: chosen.choose(rewrite(), self)),
            else_branch=self.graph.branch(lambda: self.apply("Identity")),
        )

    def split(self, separator: str, **attributes: Any) -> "Value":
        """Split the strings along a new last axis, padded with "". The separator "" stands for spaces."""
        return self.apply("StringSplit", outputs=2, delimiter=separator, **attributes)

    def looked_up(self, numbers: Mapping[Any, int], default: int) -> "Value":
        """Return `numbers.get(element, default)` as int64. The keys must be all strings or all integers."""
        has_string_keys = isinstance(next(iter(numbers)), str)
        keys = {"keys_strings" if has_string_keys else "keys_int64s": list(numbers)}
        values = list(numbers.values())
        return self.apply(
            "LabelEncoder", domain=ML_DOMAIN, values_int64s=values, default_int64=default, **keys
        )
