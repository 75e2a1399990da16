"""Assemble the `onnx-raw` file: the nodes that read raw columns, followed by the model's own graph."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from autoctr_cli.core.errors import UserError
from autoctr_cli.features.encoding.intake import output_names
from autoctr_cli.model.model import Model
from autoctr_cli.serving.export.graph import NUMBERS
from autoctr_cli.serving.export.onnx_check import Probe, make_probe
from autoctr_cli.serving.export.onnx_file import as_onnx
from autoctr_cli.serving.export.raw.nodes import ML_DOMAIN, PREFIX, Nodes, Value
from autoctr_cli.serving.export.raw.probe import raw_probe
from autoctr_cli.serving.export.raw.reading import InputReader

_OPSET = 20  # the first that can split and match strings
_ML_OPSET = 3  # of `ML_DOMAIN`, which has the look-up tables
_MODEL_PREFIX = f"{PREFIX}model/"  # goes before every name in the model's own graph


def as_raw_onnx(model: Model) -> tuple[Probe, bytes]:
    """Return rows to check the export on, and the serialised ONNX file. The model must have no memory.

    The file has one input for each of the encoder's columns, and float64 outputs of the shape [rows].
    """
    names = output_names(model.encoder)
    _check_names(model.encoder.columns, names)
    graph = Nodes()
    reader = InputReader(graph, model.encoder)
    onnx_model = onnx.load_from_string(as_onnx(model, make_probe(model).inputs, _OPSET))
    model_graph = onnx.compose.add_prefix_graph(onnx_model.graph, _MODEL_PREFIX, inplace=True)
    for model_input in model_graph.input:
        encoded = reader.numbers() if model_input.name == _MODEL_PREFIX + NUMBERS else reader.ids()
        graph.alias(encoded, model_input.name)
    graph.nodes += model_graph.node
    _add_outputs(graph, names)

    probe = raw_probe(model)
    inputs = [_input_like(name, example) for name, example in probe.inputs.items()]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows"]) for name in names]
    constants = [*graph.constants, *model_graph.initializer]
    whole_graph = helper.make_graph(
        graph.nodes, "autoctr", inputs, outputs, constants, value_info=model_graph.value_info
    )
    onnx_model.graph.CopyFrom(whole_graph)
    if all(opset.domain != ML_DOMAIN for opset in onnx_model.opset_import):
        onnx_model.opset_import.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET))
    return probe, onnx_model.SerializeToString()


def _check_names(columns: Sequence[str], outputs: Sequence[str]) -> None:
    """Refuse a column whose name the graph needs, since its inputs and all its values share one namespace."""
    for name in columns:
        if name in outputs or name.startswith(PREFIX):
            cure = "Rename that and refit, or use format=bundle."
            raise UserError(f"model: ONNX needs the name of its column {name!r}. {cure}")


def _add_outputs(graph: Nodes, names: Sequence[str]) -> None:
    """Give the model's outputs their public names, with NaN in the rows that could not be read."""
    is_unreadable = functools.reduce(operator.or_, graph.unreadable) if graph.unreadable else None
    for name in names:
        probabilities = Value(graph, _MODEL_PREFIX + name)
        if is_unreadable is not None:
            probabilities = is_unreadable.choose(math.nan, probabilities)
        graph.alias(probabilities, name)


def _input_like(name: str, example: np.ndarray) -> onnx.ValueInfoProto:
    """Declare an input with the type and the shape of `example`, but any number of rows."""
    element_type = helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, element_type, ["rows", *example.shape[1:]])
