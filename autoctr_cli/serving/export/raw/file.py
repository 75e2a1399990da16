"""A model's graph with the nodes that read raw columns in front of it."""

import functools
import math
import operator

import onnx
from onnx import helper

from autoctr_cli.core.errors import UserError
from autoctr_cli.features.encoding.intake import output_names
from autoctr_cli.model.model import Model
from autoctr_cli.serving.export.graph import NUMBERS
from autoctr_cli.serving.export.onnx_check import Probe, make_probe
from autoctr_cli.serving.export.onnx_file import as_onnx
from autoctr_cli.serving.export.raw.nodes import ML, PREFIX, Nodes, Value
from autoctr_cli.serving.export.raw.probe import raw_probe
from autoctr_cli.serving.export.raw.reading import Reading

_OPSET, _ML_OPSET = 20, 3  # the first that splits and matches strings
_INNER = f"{PREFIX}model/"


def as_raw_onnx(model: Model) -> tuple[Probe, bytes]:
    """With the rows to check it on. The model has no memory."""
    encoder, names = model.encoder, output_names(model.encoder)
    if taken := [name for name in encoder.columns if name in names or name.startswith(PREFIX)]:
        cure = "Rename that and refit, or use format=bundle."
        raise UserError(f"model: ONNX needs the name of its column {taken[0]!r}. {cure}")
    graph = Nodes()
    reading = Reading(graph, encoder)
    made = onnx.load_from_string(as_onnx(model, make_probe(model).inputs, _OPSET))
    inner = onnx.compose.add_prefix_graph(made.graph, _INNER, inplace=True)
    for each in inner.input:
        read = reading.numbers() if each.name == _INNER + NUMBERS else reading.ids()
        graph.nodes.append(helper.make_node("Identity", [read.name], [each.name]))
    graph.nodes += inner.node
    unreadable = functools.reduce(operator.or_, graph.unreadable) if graph.unreadable else None
    for name in names:
        found = Value(graph, _INNER + name)
        found = found if unreadable is None else unreadable.choose(math.nan, found)
        graph.nodes.append(helper.make_node("Identity", [found.name], [name]))
    probe = raw_probe(model)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["rows", *x.shape[1:]])
        for name, x in probe.inputs.items()
    ]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows"]) for name in names]
    constants = [*graph.constants, *inner.initializer]
    made.graph.CopyFrom(
        helper.make_graph(graph.nodes, "autoctr", inputs, outputs, constants, value_info=inner.value_info)
    )
    if all(each.domain != ML for each in made.opset_import):
        made.opset_import.append(helper.make_opsetid(ML, _ML_OPSET))
    return probe, made.SerializeToString()
