"""Log a finished run to MLflow, if its `tracking` key names a store."""

import contextlib
import json
import logging
import os
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autoctr_cli.core.checked import flat_items, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.extras import require
from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.model.model import is_model
from autoctr_cli.runs.directory import MODEL_COMMANDS, read_config, read_manifest
from autoctr_cli.search.journal import read_records

log = logging.getLogger(__name__)

_DEFAULT_EXPERIMENT = "autoctr"
_UNSAFE_IN_KEY = re.compile(r"[^\w. -]")  # characters that are replaced in the names of params and metrics
_MAX_PARAM_LENGTH = 6000  # MLflow's limit, in characters
# A scheme has at least two letters, which tells it from a Windows drive. MLflow also takes "databricks".
_URI = re.compile(r"[\w+]{2,}:|databricks$")
_URI_WITH_PASSWORD = re.compile(r"[\w+]+://[^/]*:[^/]*@")

_Score = tuple[str, Any, int]  # the name, value and step of what is logged as a metric if it is a number


@contextlib.contextmanager
def tracked(place: str | None, folder: Path) -> Iterator[None]:
    """Log the run that the `with` block writes into `folder` to the MLflow store at `place`.

    `place` is a folder or a URI, and None logs nothing. A store that cannot be used raises a `UserError`
    before the block starts. A failure after the block only warns, since the run is safe on disk by then.
    """
    if not place:
        yield
        return
    client, experiment_id = _connect(place)
    yield
    try:
        run_id = _log_run(client, experiment_id, folder)
        log.info("Logged to MLflow as run %s.%s", run_id, _how_to_open(place))
    except Exception as error:  # MLflow and its stores have no common class of errors
        log.warning("The run is saved, but could not be logged to MLflow: %s", error)


def _store_uri(place: str) -> str:
    """Return a URI as it is, and a folder as a file URI."""
    return place if _URI.match(place) else Path(place).expanduser().absolute().as_uri()


def _how_to_open(place: str) -> str:
    """Return a sentence on how to view a folder store, which takes a variable. Other stores get ""."""
    uri = _store_uri(place)
    if not uri.startswith("file:"):
        return ""
    command = f"MLFLOW_ALLOW_FILE_STORE=true mlflow ui --backend-store-uri {shlex.quote(uri)}"
    return f" Open it with the full mlflow package:\n  {command}"


def _connect(place: str) -> tuple[Any, str]:
    """Return a client of the store and the id of the experiment to log to, which is created if need be."""
    require("mlflow", purpose="tracking", extra="mlflow")
    if _URI_WITH_PASSWORD.match(place):
        raise UserError(
            "tracking is saved in the run's config, so it must hold no password. Give the password in "
            "MLflow's environment variables."
        )
    # MLflow would report its use to its makers, and takes a plain folder only when told to.
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    from mlflow import MlflowClient

    try:
        client = MlflowClient(_store_uri(place))
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _DEFAULT_EXPERIMENT)
        experiment = client.get_experiment_by_name(name)
        return client, experiment.experiment_id if experiment else client.create_experiment(name)
    except Exception as error:
        raise UserError(f"tracking: {place} cannot be used: {str(error).splitlines()[0]}") from None


def _log_run(client: Any, experiment_id: str, folder: Path) -> str:
    """Log the config, scores and files of the search or model in `folder`, and return MLflow's id for it."""
    from mlflow.entities import Metric, Param

    command = read_manifest(folder, "search", *MODEL_COMMANDS)["command"]
    config = read_config(folder, "search", *MODEL_COMMANDS)
    run = client.create_run(experiment_id, tags={"command": command}, run_name=folder.resolve().name)
    run_id = run.info.run_id

    search_folder = folder / "search" if command == "fit" else folder
    scores = _trial_scores(search_folder)
    model_metrics = read_metrics(folder)
    if model_metrics:
        scores += [(_safe_key(key), value, 0) for key, value in flat_items(plain(model_metrics))]
        client.set_tag(run_id, "verdict", model_metrics.verdict and model_metrics.verdict.result)
        if model_metrics.verdict and model_metrics.verdict.ranking:
            client.set_tag(run_id, "ranking_verdict", model_metrics.verdict.ranking.result)
    now_ms = int(1000 * time.time())
    # Comparing the type exactly leaves out booleans, as well as text and None.
    metrics = [Metric(key, value, now_ms, step) for key, value, step in scores if type(value) in (int, float)]
    params = [Param(key, text) for key, text in _param_texts(config).items()]
    client.log_batch(run_id, metrics, params)

    if search_folder != folder:
        _log_files(client, run_id, search_folder, "search")
    _log_files(client, run_id, folder, "model" if is_model(folder) else "search")
    client.set_terminated(run_id)
    return str(run_id)


def _trial_scores(search_folder: Path) -> list[_Score]:
    """Return the outcome of each trial and the ensemble's logloss after it, with its number as the step."""
    return [
        (f"trial.{name}", value, step)
        for step, record in enumerate(read_records(search_folder))
        for name, value in (plain(record.outcome) | {"blend_logloss": record.blend_logloss}).items()
    ]


def _param_texts(config: dict[str, Any]) -> dict[str, str]:
    """Return a run's config as MLflow's params: each dotted key with its value as text."""
    params = {}
    for key, value in flat_items(config):
        text = value if isinstance(value, str) else json.dumps(value)
        params[_safe_key(key)] = text[:_MAX_PARAM_LENGTH]
    return params


def _safe_key(key: str) -> str:
    return _UNSAFE_IN_KEY.sub("_", key)


def _log_files(client: Any, run_id: str, folder: Path, artifact_folder: str) -> None:
    """Upload a folder's files as artifacts, without its hidden files and its subfolders."""
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            client.log_artifact(run_id, str(path), artifact_folder)
