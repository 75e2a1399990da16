"""Convert a model to the bytes of one ONNX file, with torch's exporter."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import torch

from autoctr_cli import __version__
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.encoding.intake import output_names
from autoctr_cli.model.model import Model
from autoctr_cli.serving.export.graph import EncodedGraph, Graph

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
    return _exported(Graph(model), inputs, output_names(model.encoder), opset)


def as_encoded_onnx(model: Model, inputs: Mapping[str, np.ndarray]) -> bytes:
    """Return the model as the serialised ONNX file of a bundle, which takes encoded rows.

    `inputs` are example arrays to trace with, such as those of `make_probe(model, encoded_inputs=True)`.
    """
    return _exported(EncodedGraph(model), inputs, output_names(model.encoder), _OPSET)


def _exported(
    graph: torch.nn.Module, inputs: Mapping[str, np.ndarray], outputs: list[str], opset: int
) -> bytes:
    """Trace `graph` on the example `inputs`, and serialise it with a variable number of rows."""
    graph.eval()
    example = {name: torch.tensor(values[:_EXAMPLE_ROWS]) for name, values in inputs.items()}
    rows = torch.export.Dim("rows")
    shapes = {name: {0: rows} for name in example}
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
    return program.model_proto.SerializeToString()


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
