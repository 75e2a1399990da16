"""The settings of `export`, `serve` and `update`, the commands that put a model into production.

As in `config.commands`, the docstring of a command's class is its `--help`.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from autoctr_cli.config.commands import LabelledInputSettings, LabelledScoringSettings
from autoctr_cli.config.run import RunSettings
from autoctr_cli.config.side_tables import EventFile, Join
from autoctr_cli.core.checked import Count, NonNegative, Positive


@dataclass(frozen=True, kw_only=True)
class ExportSettings(RunSettings):
    """Write a model as ONNX or as a bundle for the runtime, and check it in onnxruntime.

    model=runs/model output=model.onnx
    model=runs/model format=bundle output=bundle
    model=runs/model format=onnx-raw output=model.onnx
    """

    model: str | None = None  # the model's folder
    # "onnx" is a graph that takes encoded rows, and "onnx-raw" one that takes raw columns. "bundle" is a
    # folder for `autoctr_cli.runtime`, and the only format that can hold point-in-time counts and histories.
    format: Literal["onnx", "bundle", "onnx-raw"] = "onnx"
    output: str | None = None  # by default model.onnx or bundle in the run directory


@dataclass(frozen=True, kw_only=True)
class ServeSettings(RunSettings):
    """Answer /predict, /rank and /observe over HTTP, and reload the model when it changes.

    model=runs/model port=8000
    model=bundles/current observe=true out=observed
    """

    model: str | None = None  # a model or a bundle, or a link to one
    host: str = "127.0.0.1"  # any but a loopback address needs a token in AUTOCTR_TOKEN, or `insecure`
    port: Annotated[int, Field(ge=0, le=65535)] = 8000  # 0 takes any free port
    insecure: bool = False  # whether anyone who can reach the server may use it without a token
    observe: bool = False  # whether /observe is on. Its log is in `out`, by default beside `model`
    max_rows: Count = 10_000  # the most rows in one request
    max_body_mb: Positive = 8.0  # the largest body of a request
    max_connections: Count = 10_000  # lowered if the process's limit of open files requires it
    timeout_seconds: Positive = 10.0  # how long a client may keep the server waiting for a request
    # How long an idle connection stays open. Keep it above the load balancer's, which is 600 on Google Cloud.
    keep_alive_seconds: Positive = 620.0
    max_log_mb: Positive = 512.0  # the size of the log of observed rows, which are kept for later models
    watch_seconds: NonNegative = 2.0  # between checks for a changed `model`; with 0, only /reload loads it


@dataclass(frozen=True, kw_only=True)
class UpdateInputSettings(LabelledInputSettings):
    """The `dataset` keys of `update`: how to read the new rows, and where their side tables are."""

    joins: tuple[Join, ...] | None = None  # by default the files that the model was fitted with
    events: tuple[EventFile, ...] | None = None  # newer or further events; by default the fit's files


@dataclass(frozen=True, kw_only=True)
class UpdateSettings(LabelledScoringSettings):
    """Update a model with new labelled rows, and compare it with the old one.

    model=runs/model input=yesterday.csv out=runs/today
    model=runs/model input=yesterday.csv out=runs/today refit=true
    model=runs/model input=last-hour.csv out=runs/now train=false
    """

    dataset: UpdateInputSettings = UpdateInputSettings()
    train: bool = True  # false keeps the weights, and only updates the memory and the side tables
    refit: bool = False  # whether the model also learns from the held-out rows, once they are scored
