"""`autoctr serve`: answer requests with a bundle, or with a model that is exported on the way."""

import contextlib
import logging
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.core.extras import SERVER_MODULES, require
from autoctr_cli.runs.directory import MODEL_INDEX, how_to_finish
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.runtime.storage import BUNDLE_INDEX
from autoctr_cli.serving.server.access import Access, bound_socket
from autoctr_cli.serving.server.observations import Observations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServeResult:
    """How a server stood when it was stopped."""

    model: str
    observations: Path | None


def serve(settings: ServeSettings) -> ServeResult:
    if not settings.model:
        raise UserError("Give a model or a bundle to serve: autoctr serve model=DIR port=8000")
    require(*SERVER_MODULES, "onnxruntime", purpose="Serving", extra="serve")
    from autoctr_cli.serving.server.server import run
    from autoctr_cli.serving.server.service import Service

    access, model, observations = Access.of(settings), Path(settings.model).expanduser(), None
    _check(model)
    with contextlib.ExitStack() as stack:
        bound = stack.enter_context(bound_socket(settings.host, settings.port))
        if settings.observe:
            observations = Observations(_log_folder(settings.out, model), int(settings.max_log_mb * 1e6))
            stack.callback(observations.close)
        run(service := Service(model, _load, observations), settings, access, bound)
    return ServeResult(service.bundle.id, observations.folder if observations else None)


def _check(model: Path) -> None:
    if not any((model / name).is_file() for name in (BUNDLE_INDEX, MODEL_INDEX)):
        cure = (
            f"Name the folder that `fit`, `final-fit` or `export format=bundle` wrote.{how_to_finish(model)}"
        )
        raise UserError(f"model: {model} has neither {MODEL_INDEX} nor {BUNDLE_INDEX}. {cure}")


def _log_folder(out: str | None, model: Path) -> Path:
    """The same at each start, and outside the model, which is going to be replaced."""
    named = model.resolve() if model.name in ("", "..") else model
    folder = Path(out).expanduser() if out else named.with_name(f"{named.name}.observed")
    if folder.resolve().is_relative_to(model.resolve()):
        raise UserError(f"out: {folder} is inside the model, and would go with it. Name another folder.")
    return folder


def _load(model: Path) -> Bundle:
    """Another process exports a model, so that torch takes neither this one's memory nor its interpreter."""
    _check(model)
    if (model / BUNDLE_INDEX).is_file():
        return Bundle(model)
    log.info("Exporting %s. A bundle from `autoctr export format=bundle` starts sooner.", model)
    with tempfile.TemporaryDirectory(prefix="autoctr-") as folder:
        keys = f"model={model.resolve()}", "format=bundle", f"out={folder}"
        command = [sys.executable, "-P", "-m", "autoctr_cli", "export", *keys]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            problem = (
                done.stderr.partition("Error: ")[2].strip()
                or f"Its export ended with status {done.returncode}."
            )
            raise (UserError if done.returncode == 2 else RunError)(problem)
        return Bundle(Path(folder, "bundle"))
