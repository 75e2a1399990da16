"""Write ONNX nodes as Python expressions. torch's exporter has no strings."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
PREFIX = "autoctr/"  # keeps the names of values apart from those of columns


class Nodes:
    """A graph in the making. `unreadable` collects the conditions under which a row gets NaN."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[onnx.TensorProto]()
        self.unreadable, self._names = list[Value](), (f"{PREFIX}{n}" for n in itertools.count())

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> "Value":
        """Its first output. An input that is no `Value` becomes a constant."""
        names = [next(self._names) for _ in range(outputs)]
        given = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return Value(self, names[0])

    def constant(self, content: Any) -> "Value":
        array = np.asarray(content, object if isinstance(content, str) else None)
        self.constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return Value(self, name)

    def branch(self, build: Callable[[], "Value"]) -> onnx.GraphProto:
        """Return the nodes that `build` adds as a graph of their own, whose output is a tensor of strings."""
        start = len(self.nodes)
        output = helper.make_tensor_value_info(build().name, onnx.TensorProto.STRING, None)
        nodes = self.nodes[start:]
        del self.nodes[start:]
        return helper.make_graph(nodes, next(self._names), [], [output])


def _operator(name: str) -> Any:
    return lambda *inputs: inputs[0].graph.add(name, *inputs)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Python's floats are float64 here, and its integers int64."""

    graph: Nodes
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__, __invert__, equals = map(_operator, ("And", "Or", "Not", "Equal"))
    choose, floor, round, is_nan = map(_operator, ("Where", "Floor", "Round", "IsNaN"))
    followed_by = _operator("StringConcat")

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.add(operator, self, *others, **attributes)

    def cast(self, dtype: type) -> "Value":
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def part(self, position: int) -> "Value":
        """Along the last axis."""
        return self.then("Gather", position, axis=-1)

    def as_column(self) -> "Value":
        return self.then("Unsqueeze", [1])

    def among(self, table: np.ndarray) -> "Value":
        """The rows of `table` at these positions."""
        return self.graph.add("Gather", table, self)

    def matches(self, pattern: str) -> "Value":
        return self.then("RegexFullMatch", pattern=pattern)

    def rewritten(self, chosen: "Value", rewrite: Callable[[], "Value"]) -> "Value":
        """Put the strings that `rewrite` gives in place of the `chosen` ones.

        Its nodes run only for a batch in which some are chosen, so rare spellings cost the others little.
        """
        is_needed = chosen.cast(np.int32).then("ReduceMax", keepdims=0) > np.int32(0)
        return is_needed.then(
            "If",
            then_branch=self.graph.branch(lambda: chosen.choose(rewrite(), self)),
            else_branch=self.graph.branch(lambda: self.then("Identity")),
        )

    def split(self, separator: str, **attributes: Any) -> "Value":
        """Along a new last axis, padded with empty strings."""
        return self.then("StringSplit", outputs=2, delimiter=separator, **attributes)

    def looked_up(self, numbers: Mapping[Any, int], default: int) -> "Value":
        """The keys are all strings, or all integers."""
        keys = {"keys_strings" if isinstance(next(iter(numbers)), str) else "keys_int64s": list(numbers)}
        return self.then(
            "LabelEncoder", domain=ML, values_int64s=list(numbers.values()), default_int64=default, **keys
        )
