"""`autoctr serve`: answer HTTP requests with a bundle, or with a model that is first exported as one."""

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
from autoctr_cli.serving.server.observations import ObservedLog

log = logging.getLogger(__name__)

_BYTES_PER_MB = 1e6
_USER_ERROR_STATUS = 2  # the exit status of `autoctr` after a `UserError`


@dataclass(frozen=True)
class ServeResult:
    """The state of a server at the time when it was stopped."""

    model: str  # the id of the model that it was serving
    observations: Path | None  # the folder of the log of observed rows, or None if /observe was off


def serve(settings: ServeSettings) -> ServeResult:
    """Serve `settings.model` until the process is told to stop."""
    if not settings.model:
        raise UserError("Give a model or a bundle to serve: autoctr serve model=DIR port=8000")
    require(*SERVER_MODULES, "onnxruntime", purpose="Serving", extra="serve")
    # These import the optional packages that were just checked for.
    from autoctr_cli.serving.server.server import run
    from autoctr_cli.serving.server.service import Service

    access = Access.of(settings)
    model = Path(settings.model).expanduser()
    _check_servable(model)
    with contextlib.ExitStack() as stack:
        # The port is bound first, so that one which is taken is reported before the slow loading of a model.
        server_socket = stack.enter_context(bound_socket(settings.host, settings.port))
        observations = None
        if settings.observe:
            max_bytes = int(settings.max_log_mb * _BYTES_PER_MB)
            observations = ObservedLog(_observed_log_folder(settings.out, model), max_bytes)
            stack.callback(observations.close)
        service = Service(model, _load_bundle, observations)
        run(service, settings, access, server_socket)
    return ServeResult(service.bundle.id, observations.folder if observations else None)


def _check_servable(model: Path) -> None:
    """Refuse a folder that holds neither a finished model nor a bundle."""
    if not any((model / name).is_file() for name in (BUNDLE_INDEX, MODEL_INDEX)):
        raise UserError(
            f"model: {model} has neither {MODEL_INDEX} nor {BUNDLE_INDEX}. "
            f"Name the folder that `fit`, `final-fit` or `export format=bundle` wrote.{how_to_finish(model)}"
        )


def _observed_log_folder(out: str | None, model: Path) -> Path:
    """Return the folder for the log of observed rows: `out`, or else MODEL.observed beside the model.

    The log has to outlast restarts and new models. So the default is the same at every start, and a folder
    inside the model is refused.
    """
    # A path is only resolved if it has no name, as "." has none. A link keeps its name when it is repointed.
    named_path = model.resolve() if model.name in ("", "..") else model
    folder = Path(out).expanduser() if out else named_path.with_name(f"{named_path.name}.observed")
    if folder.resolve().is_relative_to(model.resolve()):
        raise UserError(
            f"out: {folder} is inside the model, and would be lost when the model is replaced. "
            "Name another folder."
        )
    return folder


def _load_bundle(model: Path) -> Bundle:
    """Load the bundle in a folder, or export the model there to a temporary bundle and load that."""
    _check_servable(model)
    if (model / BUNDLE_INDEX).is_file():
        return Bundle(model)
    log.info("Exporting %s. A bundle from `autoctr export format=bundle` starts sooner.", model)
    with tempfile.TemporaryDirectory(prefix="autoctr-") as folder:
        _export_in_subprocess(model, folder)
        return Bundle(Path(folder, "bundle"))


def _export_in_subprocess(model: Path, out: str) -> None:
    """Run `autoctr export format=bundle`, and raise its error here if it fails.

    It gets a process of its own so that torch neither stays in the server's memory nor holds up its requests.
    """
    keys = [f"model={model.resolve()}", "format=bundle", f"out={out}"]
    command = [sys.executable, "-P", "-m", "autoctr_cli", "export", *keys]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        message = process.stderr.partition("Error: ")[2].strip()
        error_class = UserError if process.returncode == _USER_ERROR_STATUS else RunError
        raise error_class(message or f"The export of the model ended with status {process.returncode}.")
