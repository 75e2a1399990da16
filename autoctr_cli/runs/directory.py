"""A run directory: its place, its lock, its config and its manifest."""

import glob
import logging
import platform
import secrets
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import Timeout

from autoctr_cli import __version__, formats
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import check_writable, write_file
from autoctr_cli.core.locks import locking
from autoctr_cli.formats.settings import CONFIG_FILE, read_run_config
from autoctr_cli.runs.manifest import REQUIRED

log = logging.getLogger(__name__)

_LOCK, _CONFIG, _MANIFEST = ".lock", CONFIG_FILE, "manifest.json"
UNFINISHED = ".unfinished"  # marks a resumable run that is at work or was cut short
MODEL_INDEX = "model.json"  # comes last, so a folder that has one holds a whole model
RESUMABLE = ("search", "rank-consistency", "fit", "transfer")
MODELS = ("fit", "final-fit")  # the commands whose run is a model
UPDATE_FILE = "update.json"  # in a model that `update` wrote, whose other run files are those of its fit
_DOCUMENTS_OF_A_MODEL = {
    _MANIFEST: formats.RUN,
    "metrics.json": formats.METRICS,
    "diagnostics.json": formats.DIAGNOSTICS,
    "baselines.json": formats.BASELINES,
    UPDATE_FILE: formats.UPDATE,
}
_BASELINE_LOGITS = "baseline-logits.safetensors"
_LIBRARIES = ("torch", "lightgbm", "numpy", "pyarrow")


def choose_folder(out: str | None, command: str, search: Path | None = None) -> Path:
    """Where a new run will go. A folder that cannot be written, or has anything to lose in it, is refused.

    The final fit of `search` may go into the unfinished `fit` that this search belongs to.
    """
    if out is None:
        out = str(Path("runs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"))
    folder = Path(out).expanduser()
    check_writable(folder, "out")
    if search and _is_unfinished_fit(folder) and search.resolve() == (folder / "search").resolve():
        return folder
    if folder.exists() and not (folder.is_dir() and _holds_no_results(folder)):
        goes_on = command in RESUMABLE and command not in MODELS and _writer(folder) == command
        cure = f", or continue it with resume={out}" * goes_on
        steps = how_to_finish(folder)
        raise UserError(f"out: {folder} already holds files. Choose another folder{cure}.{steps}")
    return folder


def final_fit_line(search: Path) -> str:
    """The command that makes a model of a search. That of an unfinished `fit` keeps the fit's keys."""
    inside = search.name == "search" and _is_unfinished_fit(search.parent)
    if inside and _writer(search.parent) == "fit":
        return resume_line(search.parent, "fit")
    out = f" out={shlex.quote(str(search.parent))}" if inside else ""
    return f"autoctr final-fit run={shlex.quote(str(search))}{out}"


def resume_line(folder: Path, command: str) -> str:
    return f"autoctr {command} resume={shlex.quote(str(folder))}"


def how_to_finish(folder: Path) -> str:
    """Lines to add to a message if the folder holds a `fit` without a model, and otherwise none."""
    if not _is_unfinished_fit(folder):
        return ""
    return f"\n{folder} holds an unfinished fit. Finish it with\n  {final_fit_line(folder / 'search')}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process ends, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            held = stack.enter_context(locking(folder / _LOCK, blocking=False))
        except Timeout:
            raise UserError(f"Another process is writing {folder}. Wait for it, or stop it.") from None
        if not held:
            log.warning("The file system of %s has no locks, so start no other process on it.", folder)
        yield


@contextmanager
def new_run(folder: Path, search: Path | None = None) -> Iterator[None]:
    """Lock the folder of a new run, which another run may have filled since it was chosen."""
    with locked(folder):
        choose_folder(str(folder), "", search)
        yield


def describe(folder: Path, command: str, config: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Write the config and the manifest, which adds `facts` to the versions and the machine."""
    versions = {"autoctr": __version__, "python": platform.python_version()}
    manifest = {
        "command": command,
        "created": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions | {name: version(name) for name in _LIBRARIES},
        "platform": platform.platform(),
        "started_in": str(Path.cwd()),  # what the config's relative paths are relative to
    }
    formats.RUN.write(folder / _MANIFEST, manifest | dict(facts))
    write_config(folder, config)  # after the manifest, which shows whose folder this is


def carry_on(folder: Path, config: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Record the config of a resumed run, and the `facts` that replace those of its manifest.

    The manifest goes first, because the migration of an old one reads the old config.
    """
    formats.RUN.write(folder / _MANIFEST, formats.RUN.read(folder / _MANIFEST) | dict(facts))
    write_config(folder, config)


def copy_run_files(model: Path, target: Path) -> None:
    """Copy what refitting and the report need, in the current formats."""
    for name, stored_as in _DOCUMENTS_OF_A_MODEL.items():
        if (model / name).exists():
            stored_as.write(target / name, stored_as.read(model / name))
    if (model / _CONFIG).exists():
        write_config(target, read_run_config(model))
    if (model / _BASELINE_LOGITS).exists():
        shutil.copyfile(model / _BASELINE_LOGITS, target / _BASELINE_LOGITS)


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    write_file(folder / _CONFIG, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))


def find_runs(patterns: Sequence[str], *commands: str) -> list[Path]:
    """The runs of those commands that are at or below each folder or glob."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        places = [path] if path.exists() else map(Path, sorted(glob.glob(str(path))))  # noqa: PTH207
        manifests = [manifest for place in places for manifest in sorted(place.rglob(_MANIFEST))]
        runs = [m.parent for m in manifests if formats.RUN.read(m).get("command") in commands]
        if not runs:
            raise UserError(f"runs: {pattern} holds no run of {_either(commands)}.")
        found |= {run.resolve(): run for run in runs}
    if not found:
        raise UserError(f"Name runs of {_either(commands)}, as in runs=[runs/a,runs/b].")
    return list(found.values())


def read_manifest(folder: Path, *commands: str) -> dict[str, Any]:
    if not is_run(folder):
        cure = f"Make one with {_either(commands)}."
        raise UserError(f"{folder} is not a run directory: it has no {_MANIFEST}. {cure}")
    manifest = formats.RUN.read(folder / _MANIFEST)
    if (writer := manifest.get("command")) not in commands:
        inner = f" Its search is {folder / 'search'}." if writer == "fit" else ""
        raise UserError(f"{folder} was written by `autoctr {writer}`, not {_either(commands)}.{inner}")
    if required := REQUIRED.get(writer):
        parse(required, manifest, f"{folder / _MANIFEST} is damaged")
    return manifest


def read_config(folder: Path, *commands: str) -> dict[str, Any]:
    read_manifest(folder, *commands)
    return read_run_config(folder)


def is_run(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file()


def has_begun(folder: Path) -> bool:
    """Whether there is enough of a run to continue."""
    return is_run(folder) and (folder / _CONFIG).is_file()


def _either(commands: Sequence[str]) -> str:
    return " or ".join(f"`autoctr {command}`" for command in commands)


def _writer(folder: Path) -> str | None:
    """The command whose manifest the folder holds. Other programs use that file name too."""
    try:
        manifest = formats.RUN.read(folder / _MANIFEST)
    except (UserError, OSError):
        return None
    versions = manifest.get("versions")
    return manifest.get("command") if isinstance(versions, dict) and "autoctr" in versions else None


def _is_unfinished_fit(folder: Path) -> bool:
    """A final fit that was to finish it may have put its own manifest there."""
    writer = _writer(folder)
    is_fit = writer == "fit" or (writer == "final-fit" and is_run(folder / "search"))
    return is_fit and not (folder / MODEL_INDEX).exists()


def _holds_no_results(folder: Path) -> bool:
    """Empty, or left by a run that ended before its first result."""
    names = {path.name for path in folder.iterdir() if not path.match(".*.partial")}
    return names <= ({_LOCK, _CONFIG, _MANIFEST, UNFINISHED} if _writer(folder) else {_LOCK})
