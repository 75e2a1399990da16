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
from autoctr_cli.runs.directory import MODELS, read_config, read_manifest
from autoctr_cli.search.joint_journal import read_joint_records

log = logging.getLogger(__name__)

_EXPERIMENT = "autoctr"
_UNSAFE = re.compile(r"[^\w. -]")  # in a key
_LONGEST_VALUE = 6000  # of a parameter, in MLflow


@contextlib.contextmanager
def tracked(place: str | None, folder: Path) -> Iterator[None]:
    """The store is tried before the work, and the run in `folder` is logged after it."""
    if not place:
        yield
        return
    client, experiment = _connect(place)
    yield
    try:
        run = _log(client, experiment, folder)
        log.info("Logged to MLflow as run %s.%s", run, _how_to_open(place))
    except Exception as error:  # MLflow and its stores have no common class of errors
        log.warning("The run is saved, but could not be logged to MLflow: %s", error)


def _store_uri(place: str) -> str:
    is_uri = re.match(r"[\w+]{2,}:|databricks$", place)
    return place if is_uri else Path(place).expanduser().absolute().as_uri()


def _how_to_open(place: str) -> str:
    """Return a sentence for a folder store, which MLflow opens only when a variable allows it."""
    uri = _store_uri(place)
    if not uri.startswith("file:"):
        return ""
    command = f"MLFLOW_ALLOW_FILE_STORE=true mlflow ui --backend-store-uri {shlex.quote(uri)}"
    return f" Open it with the full mlflow package:\n  {command}"


def _connect(place: str) -> tuple[Any, str]:
    require("mlflow", purpose="tracking", extra="mlflow")
    if re.match(r"[\w+]+://[^/]*:[^/]*@", place):
        raise UserError(
            "tracking is kept in the run's config, so it must hold no password. Use MLflow's variables."
        )
    # MLflow would report its use to its makers, and takes a plain folder only when told to.
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    from mlflow import MlflowClient

    try:
        client = MlflowClient(_store_uri(place))
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _EXPERIMENT)
        found = client.get_experiment_by_name(name)
        return client, found.experiment_id if found else client.create_experiment(name)
    except Exception as error:
        raise UserError(f"tracking: {place} cannot be used: {str(error).splitlines()[0]}") from None


def _log(client: Any, experiment: str, folder: Path) -> str:
    from mlflow.entities import Metric, Param

    manifest, config = read_manifest(folder, "search", *MODELS), read_config(folder, "search", *MODELS)
    run = client.create_run(
        experiment, tags={"command": manifest["command"]}, run_name=folder.resolve().name
    ).info.run_id
    texts = (
        (key, value if isinstance(value, str) else json.dumps(value)) for key, value in flat_items(config)
    )
    params = {_UNSAFE.sub("_", key): text[:_LONGEST_VALUE] for key, text in texts}
    search = folder / "search" if manifest["command"] == "fit" else folder
    scores = [
        (f"trial.{name}", value, step)
        for step, record in enumerate(read_joint_records(search))
        for name, value in (plain(record.outcome) | {"blend_logloss": record.blend_logloss}).items()
    ]
    if metrics := read_metrics(folder):
        scores += [(_UNSAFE.sub("_", key), value, 0) for key, value in flat_items(plain(metrics))]
        client.set_tag(run, "verdict", metrics.verdict and metrics.verdict.result)
    now = int(1000 * time.time())
    numbers = [Metric(key, value, now, step) for key, value, step in scores if type(value) in (int, float)]
    client.log_batch(run, numbers, [Param(*each) for each in params.items()])
    for place, name in {search: "search", folder: "model" if is_model(folder) else "search"}.items():
        for path in sorted(place.glob("[!.]*")):
            if path.is_file():
                client.log_artifact(run, str(path), name)
    client.set_terminated(run)
    return str(run)
