"""Run an ONNX graph in onnxruntime, on the calling thread alone."""

import os
from typing import Any

import numpy as np

from autoctr_cli.core.extras import require
from autoctr_cli.features.encoding.encoder import Encoded

_LOG_FATAL_ONLY = 4  # onnxruntime's log level. Its errors reach the caller as exceptions anyway.


def open_session(graph: bytes) -> Any:
    """Load a serialised ONNX model, and return its `onnxruntime.InferenceSession` on the CPU.

    The session has no thread pool, so it also works in the child of a fork.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported.
    require("onnxruntime", purpose="A bundle", extra="onnx")
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def graph_inputs(encoded: Encoded) -> dict[str, np.ndarray]:
    """Return the encoded arrays under the names, and in the types, of the inputs of a bundle's graph.

    A graph has no input for an array without columns, so pass it only the ones that it lists.
    """
    return {
        "dense": encoded.dense,
        "bins": encoded.bins.astype(np.int64),
        "ids": encoded.ids.astype(np.int64),
    }
