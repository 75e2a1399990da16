"""Run an ONNX graph in onnxruntime, on the calling thread alone."""

import os
from typing import Any

from autoctr_cli.core.extras import require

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
