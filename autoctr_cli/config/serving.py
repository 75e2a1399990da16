"""The keys of the commands that put a model to use. A command's docstring is its help."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.checked import Count, NonNegative, Positive


@dataclass(frozen=True, kw_only=True)
class ExportSettings(RunSettings):
    """Write a model as ONNX or as a bundle for the runtime, and check it in onnxruntime.

    model=runs/model output=model.onnx
    model=runs/model format=bundle output=bundle
    model=runs/model format=onnx-raw output=model.onnx
    """

    model: str | None = None
    format: Literal["onnx", "bundle", "onnx-raw"] = "onnx"
    output: str | None = None  # by default model.onnx or bundle in the run directory


@dataclass(frozen=True, kw_only=True)
class ServeSettings(RunSettings):
    """Answer /predict, /rank and /observe over HTTP, and follow the model when it is replaced.

    model=runs/model port=8000
    model=bundles/current observe=true out=observed
    """

    model: str | None = None  # a model or a bundle, or a link to one
    host: str = "127.0.0.1"  # another needs a token in AUTOCTR_TOKEN, or `insecure`
    port: Annotated[int, Field(ge=0, le=65535)] = 8000  # 0 takes a free one
    insecure: bool = False  # whether anyone who can reach it may use it without a token
    observe: bool = False  # whether /observe is on. Its log is in `out`, by default beside `model`
    max_rows: Count = 10_000  # of one request
    max_body_mb: Positive = 8.0
    max_log_mb: Positive = 512.0  # of observed rows to keep for later models
    watch_seconds: NonNegative = 2.0  # between looks at `model`; 0 leaves it to /reload
