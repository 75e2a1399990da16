"""An ONNX graph in onnxruntime, on the calling thread alone."""

import os
from typing import Any

import numpy as np

from autoctr_cli.core.extras import require
from autoctr_cli.features.encoding.encoder import Encoded


def open_session(graph: bytes) -> Any:
    """It has no pool of threads, so it works in the child of a fork."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    require("onnxruntime", purpose="A bundle", extra="onnx")
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads, options.inter_op_num_threads = 4, 1, 1
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def graph_inputs(encoded: Encoded) -> dict[str, np.ndarray]:
    """As a bundle's graph takes them, though it lacks those without columns."""
    return {
        "dense": encoded.dense,
        "bins": encoded.bins.astype(np.int64),
        "ids": encoded.ids.astype(np.int64),
    }
