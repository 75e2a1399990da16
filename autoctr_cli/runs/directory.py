"""Create, lock, find and read run directories.

A *run directory* is the folder that one command writes. Beside that command's results, it holds the settings
that the command ran with (its *config*) and `manifest.json`, which records the command's name, the versions
of the software, and facts about the data. The run of a `fit` holds its search as a run of its own, in the
subfolder `search`.

A command writes a run like this::

    folder = choose_folder(settings.out, "evaluate")  # refuses a bad `out` before any long work
    with new_run(folder):
        write_manifest_and_config(folder, "evaluate", plain(settings), facts={})
        ...  # write the results
"""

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
from autoctr_cli.runs.manifest import REQUIRED_ENTRIES

log = logging.getLogger(__name__)

RESUMABLE_COMMANDS = ("search", "rank-consistency", "fit", "transfer")  # the commands that take `resume=DIR`
MODEL_COMMANDS = ("fit", "final-fit")  # the commands whose run directory is also a model

UNFINISHED_FILE = ".unfinished"  # an empty file in a resumable run that is in progress or was cut short
MODEL_INDEX = "model.json"  # the last file of a model to be written, so it shows that the model is complete
UNRESOLVED_FILE = "unresolved.safetensors"
UPDATE_FILE = "update.json"  # marks a model that `update` wrote; its other run files are those of its fit
_LOCK_FILE = ".lock"
_MANIFEST_FILE = "manifest.json"
_BASELINE_LOGITS_FILE = "baseline-logits.safetensors"
# The JSON documents that may lie beside a model, with the format of each.
_MODEL_DOCUMENTS = {
    _MANIFEST_FILE: formats.RUN,
    "metrics.json": formats.METRICS,
    "diagnostics.json": formats.DIAGNOSTICS,
    "baselines.json": formats.BASELINES,
    UPDATE_FILE: formats.UPDATE,
}
_RECORDED_LIBRARIES = ("torch", "lightgbm", "numpy", "pyarrow")  # the manifest has their versions


def choose_folder(out: str | None, command: str, search: Path | None = None) -> Path:
    """Return the folder for a new run of `command`, without creating it.

    Args:
        out: The user's `out` key. None gives a new name under `runs/`.
        command: The command that will write the run.
        search: The search that a final fit starts from. If that search belongs to an unfinished `fit`, then
            `out` may be the folder of that fit, although it holds files.

    Raises:
        UserError: The folder cannot be written, or holds anything that would be lost.
    """
    if out is None:
        out = str(Path("runs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"))
    folder = Path(out).expanduser()
    check_writable(folder, "out")
    if search and _is_unfinished_fit(folder) and search.resolve() == (folder / "search").resolve():
        return folder
    if folder.exists() and not (folder.is_dir() and _holds_no_results(folder)):
        # The advice on an unfinished fit comes from `how_to_finish` instead.
        can_resume = (
            command in RESUMABLE_COMMANDS
            and command not in MODEL_COMMANDS
            and _command_that_wrote(folder) == command
        )
        or_resume = f", or continue it with resume={out}" if can_resume else ""
        advice = how_to_finish(folder)
        raise UserError(f"out: {folder} already holds files. Choose another folder{or_resume}.{advice}")
    return folder


def final_fit_command(search: Path) -> str:
    """Return the shell command that turns the search in this folder into a model.

    If the search belongs to an unfinished `fit`, the command resumes that fit, which keeps the fit's keys.
    """
    line = f"autoctr final-fit run={shlex.quote(str(search))}"
    parent = search.parent
    if search.name != "search" or not _is_unfinished_fit(parent):
        return line
    if _command_that_wrote(parent) == "fit":
        return resume_command(parent, "fit")
    # An interrupted `final-fit` has replaced the fit's manifest, so the fit can no longer be resumed.
    return f"{line} out={shlex.quote(str(parent))}"


def resume_command(folder: Path, command: str) -> str:
    """Return the shell command that resumes the run of `command` in this folder."""
    return f"autoctr {command} resume={shlex.quote(str(folder))}"


def how_to_finish(folder: Path) -> str:
    """Return lines to append to a message if the folder holds a `fit` without a model, and otherwise ""."""
    if not _is_unfinished_fit(folder):
        return ""
    return f"\n{folder} holds an unfinished fit. Finish it with\n  {final_fit_command(folder / 'search')}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder if need be and hold its lock. Raise a `UserError` if another process holds it.

    The operating system releases the lock when its process ends, so a crash leaves no stale lock.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            is_held = stack.enter_context(locking(folder / _LOCK_FILE, blocking=False))
        except Timeout:
            raise UserError(f"Another process is writing {folder}. Wait for it, or stop it.") from None
        if not is_held:
            log.warning("The file system of %s has no locks, so start no other process on it.", folder)
        yield


@contextmanager
def new_run(folder: Path, search: Path | None = None) -> Iterator[None]:
    """Hold the lock of a folder that `choose_folder` returned, with the same `search` as was given there.

    The folder is checked again under the lock, because another run may have filled it since it was chosen.
    """
    with locked(folder):
        choose_folder(str(folder), "", search)
        yield


def write_manifest_and_config(
    folder: Path, command: str, config: Mapping[str, Any], facts: Mapping[str, Any]
) -> None:
    """Write the manifest and the config of a new run.

    The manifest records the command, the time, the versions and the platform. `facts` are further entries for
    it, such as the description of the data.
    """
    versions = {"autoctr": __version__, "python": platform.python_version()}
    manifest = {
        "command": command,
        "created": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": versions | {name: version(name) for name in _RECORDED_LIBRARIES},
        "platform": platform.platform(),
        "started_in": str(Path.cwd()),  # relative paths in the config start from here
    }
    # The manifest goes first. After a crash, it shows that the files here are ours and may be replaced.
    formats.RUN.write(folder / _MANIFEST_FILE, manifest | dict(facts))
    write_config(folder, config)


def record_resumed_run(folder: Path, config: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Replace the config of a run that is being resumed, and those entries of its manifest in `facts`."""
    # The manifest goes first, because the migration of an old manifest reads the old config.
    manifest = formats.RUN.read(folder / _MANIFEST_FILE)
    formats.RUN.write(folder / _MANIFEST_FILE, manifest | dict(facts))
    write_config(folder, config)


def add_to_manifest(folder: Path, entry: str, values: Mapping[str, Any]) -> None:
    """Add `values` to a mapping in a run's manifest, for what the run works out only as it goes."""
    manifest = formats.RUN.read(folder / _MANIFEST_FILE)
    manifest[entry] = {**manifest.get(entry, {}), **values}
    formats.RUN.write(folder / _MANIFEST_FILE, manifest)


def copy_run_files(model: Path, target: Path) -> None:
    """Copy the files that a refit and the report need from the folder `model` into the folder `target`.

    These are the manifest, the config, the stored scores and the rows that wait for the next update, but not
    the model itself. Documents in an older format are brought up to date, and absent ones are skipped.
    """
    for name, stored_as in _MODEL_DOCUMENTS.items():
        if (model / name).exists():
            stored_as.write(target / name, stored_as.read(model / name))
    if (model / CONFIG_FILE).exists():
        write_config(target, read_run_config(model))
    for name in (_BASELINE_LOGITS_FILE, UNRESOLVED_FILE):
        if (model / name).exists():
            shutil.copyfile(model / name, target / name)


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    """Write a run's config as YAML, atomically and with its keys in the given order."""
    write_file(folder / CONFIG_FILE, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))


def find_runs(patterns: Sequence[str], *commands: str) -> list[Path]:
    """Return the runs of any of `commands` that lie in or below the folders or globs in `patterns`.

    A run that several patterns match is listed once. A pattern that matches none raises a `UserError`.
    """
    runs_by_real_path: dict[Path, Path] = {}
    for pattern in patterns:
        runs = _runs_matching(pattern, commands)
        if not runs:
            raise UserError(f"runs: {pattern} holds no run of {_name_commands(commands)}.")
        runs_by_real_path |= {run.resolve(): run for run in runs}
    if not runs_by_real_path:
        raise UserError(f"Name runs of {_name_commands(commands)}, as in runs=[runs/a,runs/b].")
    return list(runs_by_real_path.values())


def read_manifest(folder: Path, *commands: str) -> dict[str, Any]:
    """Return the manifest of a run, in the current format.

    Raises:
        UserError: The folder is not a run of one of `commands`, or its manifest lacks a required entry.
    """
    if not is_run(folder):
        advice = f"Make one with {_name_commands(commands)}."
        raise UserError(f"{folder} is not a run directory: it has no {_MANIFEST_FILE}. {advice}")
    manifest = formats.RUN.read(folder / _MANIFEST_FILE)
    command = manifest.get("command")
    if command not in commands:
        hint = f" Its search is {folder / 'search'}." if command == "fit" else ""
        raise UserError(f"{folder} was written by `autoctr {command}`, not {_name_commands(commands)}.{hint}")
    if required_entries := REQUIRED_ENTRIES.get(command):
        parse(required_entries, manifest, f"{folder / _MANIFEST_FILE} is damaged")
    return manifest


def read_config(folder: Path, *commands: str) -> dict[str, Any]:
    """Return the config of a run, in the current format, after checking that one of `commands` wrote it."""
    read_manifest(folder, *commands)
    return read_run_config(folder)


def is_run(folder: Path) -> bool:
    """Return whether the folder has a manifest."""
    return (folder / _MANIFEST_FILE).is_file()


def can_be_resumed(folder: Path) -> bool:
    """Return whether the folder has both a manifest and a config, which is what resuming a run needs."""
    return is_run(folder) and (folder / CONFIG_FILE).is_file()


def _runs_matching(pattern: str, commands: Sequence[str]) -> list[Path]:
    """Return the runs of `commands` in or below one folder or glob. An existing path is never a glob."""
    path = Path(pattern).expanduser()
    roots = [path] if path.exists() else map(Path, sorted(glob.glob(str(path))))  # noqa: PTH207
    manifests = [manifest for root in roots for manifest in sorted(root.rglob(_MANIFEST_FILE))]
    return [
        manifest.parent for manifest in manifests if formats.RUN.read(manifest).get("command") in commands
    ]


def _name_commands(commands: Sequence[str]) -> str:
    """Return a phrase for a message, such as "`autoctr fit` or `autoctr final-fit`"."""
    return " or ".join(f"`autoctr {command}`" for command in commands)


def _command_that_wrote(folder: Path) -> str | None:
    """Return the command that the folder's manifest names, or None if it has no readable manifest of ours.

    Other programs also write files called `manifest.json`.
    """
    try:
        manifest = formats.RUN.read(folder / _MANIFEST_FILE)
    except (UserError, OSError):
        return None
    versions = manifest.get("versions")
    is_ours = isinstance(versions, dict) and "autoctr" in versions
    return manifest.get("command") if is_ours else None


def _is_unfinished_fit(folder: Path) -> bool:
    """Return whether a `fit` began in this folder and no model has been saved there yet."""
    command = _command_that_wrote(folder)
    # A `final-fit` that was meant to finish the fit may have put its own manifest there.
    is_fit = command == "fit" or (command == "final-fit" and is_run(folder / "search"))
    return is_fit and not (folder / MODEL_INDEX).exists()


def _holds_no_results(folder: Path) -> bool:
    """Return whether the folder is empty, or was left by a run that ended before its first result."""
    names = {path.name for path in folder.iterdir() if not path.match(".*.partial")}
    disposable = {_LOCK_FILE}
    if _command_that_wrote(folder):
        disposable |= {CONFIG_FILE, _MANIFEST_FILE, UNFINISHED_FILE}
    return names <= disposable
