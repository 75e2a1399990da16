"""A model as the bytes of one ONNX file."""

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


def check_size(model: Model) -> None:
    size = sum(tensor.nbytes for member in model.members for tensor in member.state_dict().values())
    if size > _MAX_BYTES:
        raise UserError(
            f"model: its weights take {size / 1e9:.2f} GB, and one ONNX file holds {_MAX_BYTES / 1e9:.2f}. "
            "Make a smaller one with `autoctr final-fit` and ensemble=1 or limits.params."
        )


def as_onnx(model: Model, inputs: Mapping[str, np.ndarray], opset: int = _OPSET) -> bytes:
    """From raw numbers and ids. `inputs` are examples of three rows or more."""
    return _exported(Graph(model), inputs, output_names(model.encoder), opset)


def as_encoded_onnx(model: Model, inputs: Mapping[str, np.ndarray]) -> bytes:
    """From encoded rows, as a bundle has it."""
    return _exported(EncodedGraph(model), inputs, output_names(model.encoder), _OPSET)


def _exported(
    graph: torch.nn.Module, inputs: Mapping[str, np.ndarray], outputs: list[str], opset: int
) -> bytes:
    graph, example = graph.eval(), {name: torch.tensor(each[:3]) for name, each in inputs.items()}
    rows = torch.export.Dim("rows")
    shapes = {name: {0: rows} for name in example}
    with _silence(), torch.no_grad():
        graph(**example)  # blocks cache their index tensors, and must not cache the tracer's fake ones
        # Left to trace by itself, the ONNX exporter would fall back on a fixed batch size.
        traced = torch.export.export(graph, (), example, dynamic_shapes=shapes, strict=False)
        program = torch.onnx.export(
            traced,
            dynamic_shapes=shapes,  # for the axis's name
            output_names=outputs,
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    made = program.model
    made.producer_name, made.producer_version = "autoctr", __version__
    for node in made.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    made.graph.metadata_props.clear()
    return program.model_proto.SerializeToString()


@contextmanager
def _silence() -> Iterator[None]:
    """The exporter warns, logs and prints about its own insides."""
    before, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(before)
