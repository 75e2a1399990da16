"""Start a run that can be continued, or continue one whose settings and data are still the same."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli.config.commands import ModelSettings, ResumableSettings, SearchSettings
from autoctr_cli.config.dataset import PATH_KEYS, TABLE_KEYS
from autoctr_cli.config.run import RunSettings
from autoctr_cli.config.searchers import with_defaults
from autoctr_cli.core.checked import flat_items, parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import check_writable
from autoctr_cli.model.model import is_model
from autoctr_cli.runs.directory import (
    MODEL_COMMANDS,
    UNFINISHED_FILE,
    choose_folder,
    final_fit_command,
    locked,
    new_run,
    read_config,
    read_manifest,
    record_resumed_run,
    resume_command,
)
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.problem import read_searchers
from autoctr_cli.search.searchers.base import read_searcher
from autoctr_cli.workflows.setup import Setup, data_facts, record_run, stored_config

log = logging.getLogger(__name__)

Settings = TypeVar("Settings", bound=ResumableSettings)
# The groups and keys that may change on resume. No trial of a fit's search depends on its final fit's keys.
_FINAL_FIT_KEYS = {field.name for field in fields(ModelSettings)} - {
    field.name for field in fields(SearchSettings)
}
_FREE = {*vars(RunSettings()), *_FINAL_FIT_KEYS, "resume", "budget", "experiment", "executor", "tracking"} - {
    "seed"
}
# Paths may change too, since the content of the files decides whether the data is the same.
_FREE_NESTED = {f"dataset.{key}" for key in (*PATH_KEYS, *TABLE_KEYS)} | {"limits.latency_ms"}
# The folder of the outermost unfinished run. A fit says how to go on, and the search inside it keeps quiet.
_outermost: ContextVar[Path | None] = ContextVar("run", default=None)


def run_folder(settings: ResumableSettings, command: str) -> Path:
    """Return the folder for a new run, or that of the run to resume if its settings are still the same."""
    if not settings.resume:
        return choose_folder(settings.out, command)
    folder = Path(settings.resume).expanduser()
    before = parse(type(settings), read_config(folder, command), str(folder / "config.yaml"))
    check_writable(folder, "resume")
    # Only a feature-aware space reads the groups, so they may change under any other.
    if not (before.blocks.feature_groups or settings.blocks.feature_groups):
        before = replace(before, dataset=replace(before.dataset, groups=settings.dataset.groups))
    check_unchanged(
        folder, stored_config(with_searcher_defaults(before)), stored_config(with_searcher_defaults(settings))
    )
    return folder


def check_unchanged(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse a config under which the run's new results could not be compared with its old ones."""
    old = dict(flat_items(before))
    new = dict(flat_items(now))
    for key in sorted(old.keys() | new.keys()):
        if key.split(".")[0] not in _FREE and key not in _FREE_NESTED and old.get(key) != new.get(key):
            raise UserError(
                f"{key} is {old.get(key)!r} in {folder} and cannot change on resume. Start a new run."
            )
    if now["out"] and Path(now["out"]).expanduser().resolve() != folder.resolve():
        raise UserError(f"A resumed run stays in {folder}. Leave out `out`.")


def with_searcher_defaults(settings: Settings) -> Settings:
    """Import and check the searchers, and fill in the defaults of one that is the user's own.

    The settings themselves cannot do this, because they import no class of a user's.
    """
    if not isinstance(settings, SearchSettings):
        return settings
    read_searchers(settings.searcher)
    if settings.is_joint:
        return settings
    searcher, _ = read_searcher(settings.searcher)
    return replace(settings, searcher=with_defaults(settings.searcher, searcher.Options))


def resumed_manifest(folder: Path, command: str, setup: Setup) -> dict[str, Any]:
    """Return the manifest of a run to resume, or raise a `UserError` if its data has changed."""
    manifest = read_manifest(folder, command)
    if setup.variants.run is None:
        read_run_data(folder)  # a damaged manifest or config has a message of its own
        raise UserError(
            f"The data has changed since {folder} began, so new trials could not be compared with its own. "
            "Restore the files, or start a new run."
        )
    return manifest


@contextlib.contextmanager
def resumable_run(
    folder: Path, command: str, settings: ResumableSettings, setup: Setup, **facts: Any
) -> Iterator[None]:
    """Hold the run's lock, write its config and manifest, and say how to go on if the work is cut short.

    The manifest of a new run also keeps the dataclasses in `facts`.
    """
    with locked(folder) if settings.resume else new_run(folder):
        if settings.resume:
            data = data_facts(setup.variants, setup.data.store)
            record_resumed_run(folder, stored_config(replace(settings, resume=None)), {"data": data})
        else:
            record_run(folder, command, settings, setup.variants, setup.data.store, setup.workers, **facts)
        with unfinished(folder, command):
            yield


@contextlib.contextmanager
def unfinished(folder: Path, command: str) -> Iterator[None]:
    """Mark a run while it works, and say how to go on if it is cut short."""
    if command not in MODEL_COMMANDS:  # which are unfinished while they have no model
        (folder / UNFINISHED_FILE).touch()
    outermost = _outermost.set(_outermost.get() or folder)
    try:
        yield
        (folder / UNFINISHED_FILE).unlink(missing_ok=True)
    except (KeyboardInterrupt, OSError):
        if is_model(folder):
            log.warning("The model is saved in %s. `autoctr report` writes its page.", folder)
        elif _outermost.get() == folder:
            use = f"\nor use them with\n  {final_fit_command(folder)}" if command == "search" else ""
            log.warning("Finished trials are kept. Go on with\n  %s%s", resume_command(folder, command), use)
        raise
    finally:
        _outermost.reset(outermost)
