"""Convert a model to the bytes of one ONNX file, with torch's exporter."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import torch

from autoctr_cli import __version__
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.encoding.intake import output_names
from autoctr_cli.model.model import Model
from autoctr_cli.serving.export.graph import EncodedGraph, Graph, LogitGraph
from autoctr_cli.serving.runtime.graph import LOGITS, TOGETHER

_OPSET = 18
_MAX_BYTES = 2**31 - 2**25  # protobuf's limit, less room for the nodes
_EXAMPLE_ROWS = 3  # are traced. The tracer would take a size of 0 or 1 to be fixed.


def check_size(model: Model) -> None:
    """Raise `UserError` if the model's weights do not fit into one ONNX file."""
    size = sum(tensor.nbytes for member in model.members for tensor in member.state_dict().values())
    if size > _MAX_BYTES:
        raise UserError(
            f"model: its weights take {size / 1e9:.2f} GB, and one ONNX file holds {_MAX_BYTES / 1e9:.2f}. "
            "Make a smaller one with `autoctr final-fit` and ensemble=1 or limits.params."
        )


def as_onnx(model: Model, inputs: Mapping[str, np.ndarray], opset: int = _OPSET) -> bytes:
    """Return the model as a serialised ONNX file that takes raw numbers and ids, as `Graph` describes.

    `inputs` are example arrays of at least three rows to trace with, such as those of `make_probe`.
    """
    onnx_model = _exported(Graph(model), inputs, output_names(model.encoder), opset)
    if note := row_wise_note(model):
        onnx_model.doc_string = note
    return onnx_model.SerializeToString()


def row_wise_note(model: Model) -> str | None:
    """Return how the probabilities of `as_onnx` differ from those of `predict`, or None if they do not."""
    encoder = model.encoder
    ways = []
    columns = []
    if model.looks_across and encoder.request:
        ways.append("by itself")
        columns.append(repr(encoder.request.name))
    if encoder.position:
        ways.append("without the effect of its position")
        columns.append(repr(encoder.position.column))
    if not ways:
        return None
    return (
        f"This ONNX file scores each row {' and '.join(ways)}, as predict does for rows without "
        f"{' and '.join(columns)}. For the whole model, export with format=bundle."
    )


def as_encoded_onnx(model: Model, inputs: Mapping[str, np.ndarray]) -> bytes:
    """Return the model as the serialised ONNX file of a bundle, which takes encoded rows.

    `inputs` are example arrays to trace with, such as those of `make_probe(model, encoded_inputs=True)`.
    """
    if not gives_logits(model):
        return _exported(EncodedGraph(model), inputs, output_names(model.encoder), _OPSET).SerializeToString()
    if not model.looks_across:
        return _exported(LogitGraph(model), inputs, [LOGITS], _OPSET).SerializeToString()
    from autoctr_cli.serving.export.branches import branch_on  # it imports an optional package

    onnx_model = _exported(LogitGraph(model), {**inputs, TOGETHER: np.array(True)}, [LOGITS], _OPSET)
    branch_on(onnx_model.graph, TOGETHER)
    return onnx_model.SerializeToString()


def gives_logits(model: Model) -> bool:
    """Say whether the graph of the model's bundle ends at the logits, for the runtime to change."""
    return model.looks_across or model.encoder.position is not None


def _exported(
    graph: torch.nn.Module, inputs: Mapping[str, np.ndarray], outputs: list[str], opset: int
) -> Any:
    """Trace `graph` on the example `inputs`, and return an `onnx.ModelProto` for any number of rows."""
    graph.eval()
    example = {
        name: torch.tensor(values[:_EXAMPLE_ROWS] if values.ndim else values)
        for name, values in inputs.items()
    }
    rows = torch.export.Dim("rows")
    shapes = {name: {0: rows} if tensor.ndim else None for name, tensor in example.items()}
    with _silence(), torch.no_grad():
        graph(**example)  # Blocks cache their index tensors, and must not cache the tracer's fake ones.
        # Left to trace by itself, the ONNX exporter would fall back on a fixed batch size.
        traced = torch.export.export(graph, (), example, dynamic_shapes=shapes, strict=False)
        program = torch.onnx.export(
            traced,
            dynamic_shapes=shapes,  # Here this only names the axis.
            output_names=outputs,
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    onnx_model = program.model
    onnx_model.producer_name = "autoctr"
    onnx_model.producer_version = __version__
    for node in onnx_model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with the paths of the exporting machine.
    onnx_model.graph.metadata_props.clear()
    return program.model_proto


@contextmanager
def _silence() -> Iterator[None]:
    """Suppress all warnings, logs and printing, since the exporter reports much about its own insides."""
    earlier_level = logging.root.manager.disable
    sink = io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(earlier_level)
