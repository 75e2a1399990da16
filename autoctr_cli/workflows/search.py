"""`autoctr search`: look for the best recipe and architecture, or continue doing so."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.blocks.catalogue import block_types, buildable_types
from autoctr_cli.data.spec import PATH_KEYS
from autoctr_cli.data.store import Store
from autoctr_cli.errors import RunError, UserError
from autoctr_cli.progress import Watcher, unwatched
from autoctr_cli.runs.directory import (
    choose_folder,
    claimed,
    locked,
    read_config,
    read_manifest,
    write_config,
)
from autoctr_cli.runs.journal import Record
from autoctr_cli.schema import flat_items, parse, plain
from autoctr_cli.search.leaders import Contender, finalists
from autoctr_cli.search.loop import run_search
from autoctr_cli.search.planner import Brief, Planner
from autoctr_cli.search.starts import affordable_rows
from autoctr_cli.searchers.base import read_searcher
from autoctr_cli.space.named import product_network
from autoctr_cli.training.workbench import Fidelity, Workbench
from autoctr_cli.workflows.record import record_run, stored_config
from autoctr_cli.workflows.settings import SearchSettings

log = logging.getLogger(__name__)

_FREE_ON_RESUME = {
    "out",
    "resume",
    "cache",
    "budget",
    "workers",
    "threads",
    "device",
    "precision",
    "executor",
}


class NothingFinished(RunError):
    """The time ran out during the first trials."""


@dataclass(frozen=True)
class Searched:
    folder: Path
    records: list[Record]
    finalists: list[Contender]
    best_possible: float | None  # validation logloss, known for generated data


def search(settings: SearchSettings, watch: Watcher = unwatched, store: Store | None = None) -> Searched:
    """`store` is the data of `settings`, if the caller has prepared it already."""
    folder = _resumable_folder(settings) if settings.resume else choose_folder(settings.out, "search")
    searcher, options = read_searcher(settings.searcher)
    types, hardware = block_types(settings.blocks.types), settings.hardware()
    bench = Workbench(store or settings.store(), types, hardware)
    bench = replace(
        bench, fidelity=_stored_fidelity(folder, bench) if settings.resume else _fidelity(settings, bench)
    )
    executor = settings.new_executor()
    recipes = settings.recipes().fitted_to(bench.store.encoder)
    brief = Brief(
        bench,
        settings.blocks.slots,
        recipes,
        settings.limits,
        settings.budget,
        executor.workers,
        settings.seed,
    )
    planner = Planner(brief, lambda space: searcher(space, options))
    hold = locked if settings.resume else claimed
    with hold(folder), contextlib.closing(executor), _resume_hint(folder):
        if settings.resume:
            write_config(folder, stored_config(replace(settings, resume=None)))
        else:
            record_run(folder, "search", settings, bench.store, {"fidelity": plain(bench.fidelity)})
        log.info("Searching on %s training rows, in %s", f"{bench.train_rows:,}", folder)
        records = run_search(folder, planner, bench.evaluate, executor, watch)
        if not (leaders := finalists(records)):
            if records:
                raise RunError(f"Every trial failed. The last: {records[-1].outcome.error}")
            raise NothingFinished("No trial finished in time. Raise budget.minutes, or lower fidelity.rows.")
    return Searched(folder, records, leaders, (bench.store.summary.best_logloss or {}).get("valid"))


def _fidelity(settings: SearchSettings, bench: Workbench) -> Fidelity:
    rows = settings.fidelity.rows
    if rows == "auto":
        seconds = settings.budget.trial_seconds(settings.worker_count()) / 2
        recipe = settings.recipes().portfolio(bench.train_rows)[0]
        rows = affordable_rows(
            replace(bench, types=buildable_types({})), product_network(128), recipe, seconds
        )
    return Fidelity(rows, settings.fidelity.hash_size, settings.seed)


def _stored_fidelity(folder: Path, bench: Workbench) -> Fidelity:
    manifest = read_manifest(folder, "search")
    if manifest["data"]["fingerprint"] != bench.store.summary.fingerprint:
        raise UserError(
            f"The data has changed since {folder} began, so new trials could not be compared with its own. "
            "Restore the files, or start a new search."
        )
    return parse(Fidelity, manifest["fidelity"], str(folder))


def _resumable_folder(settings: SearchSettings) -> Path:
    folder = Path(settings.resume or "").expanduser()
    before = parse(SearchSettings, read_config(folder, "search"), str(folder / "config.yaml"))
    old, new = (dict(flat_items(stored_config(each))) for each in (before, settings))
    movable = {f"dataset.{key}" for key in PATH_KEYS}  # the fingerprint decides whether the data is the same
    for key in sorted(old.keys() | new.keys()):
        if key.split(".")[0] not in _FREE_ON_RESUME and key not in movable and old.get(key) != new.get(key):
            raise UserError(
                f"{key} is {old.get(key)!r} in {folder} and cannot change on resume. Start a new search."
            )
    if settings.out and Path(settings.out).expanduser().resolve() != folder.resolve():
        raise UserError(f"A resumed search stays in {folder}. Leave out `out`.")
    return folder


@contextlib.contextmanager
def _resume_hint(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError):
        log.warning(
            "Finished trials are kept. Go on with\n  autoctr search resume=%s\nor use them with\n"
            "  autoctr final-fit run=%s",
            folder,
            folder,
        )
        raise
