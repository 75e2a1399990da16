"""`autoctr transfer`: each search's best architecture on each search's data, as in the paper's Table 3."""

import contextlib
import functools
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.report.tables import read_table, write_table
from autoctr_cli.runs.directory import (
    carry_on,
    choose_folder,
    describe,
    find_runs,
    locked,
    new_run,
    read_config,
    read_manifest,
)
from autoctr_cli.search.journal import trial_name
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.studies.transfer import Cell, TransferRow, transfer_tasks
from autoctr_cli.studies.variants import data_names
from autoctr_cli.workflows.resume import check_unchanged, unfinished

log = logging.getLogger(__name__)

_TABLE = "transfer.csv"


@dataclass(frozen=True)
class TransferResult:
    """Each architecture's scores on each data set."""

    folder: Path
    rows: list[TransferRow]  # a training that failed is missing


def transfer(settings: TransferSettings) -> TransferResult:
    folder, earlier = _folder(settings)
    origin = Path(earlier.get("started_in", "."))  # of the relative paths in `runs`
    patterns = (
        settings.runs
        if origin.resolve() == Path.cwd()
        else [str(origin / Path(each).expanduser()) for each in settings.runs]
    )
    runs = [StoredSearch.read(run) for run in find_runs(patterns, "search")]
    owners = {run.fingerprint: run for run in reversed(runs)}
    names = data_names({run.fingerprint: plain(owners[run.fingerprint].settings.dataset) for run in runs})
    cells = [(str(run.folder), names[run.fingerprint], target) for run in runs for target in names.values()]
    facts = {
        "data": {name: key for key, name in names.items()},
        "best": [trial_name(run.best.first) for run in runs],
    }
    if any(earlier.get(key, now) != now for key, now in facts.items()):
        raise UserError(f"The searches have changed since {folder} began. Start a new run.")
    workers, found = Workers(settings), dict[Cell, TransferRow]()

    def finish(cell: Cell, row: TransferRow | Failure) -> None:
        if isinstance(row, Failure):
            log.warning("%s failed on %s: %s", cell[0], cell[2], row.reason)
        else:
            found[cell] = row
            write_table(folder / _TABLE, (found[each] for each in cells if each in found))

    tasks = transfer_tasks(runs, names, settings, workers.hardware)
    jobs = {cell: Job.of("Training", task, functools.partial(finish, cell)) for cell, task in tasks}
    with (locked if earlier else new_run)(folder), contextlib.closing(workers.executor):
        if earlier:
            carry_on(folder, plain(replace(settings, resume=None)), {})
            found |= _finished(folder, origin, runs)
        else:
            describe(folder, "transfer", plain(settings), facts)
        with unfinished(folder, "transfer"):
            run_jobs(workers.executor, [job for cell, job in jobs.items() if cell not in found])
    if not found:
        raise RunError("Every training failed.")
    return TransferResult(folder, [found[each] for each in cells if each in found])


def _folder(settings: TransferSettings) -> tuple[Path, dict[str, Any]]:
    """With its manifest, if the run is continued."""
    if not settings.resume:
        return choose_folder(settings.out, "transfer"), {}
    folder = Path(settings.resume).expanduser()
    before = parse(TransferSettings, read_config(folder, "transfer"), str(folder / "config.yaml"))
    check_unchanged(folder, plain(before), plain(settings))
    return folder, read_manifest(folder, "transfer")


def _finished(folder: Path, origin: Path, runs: list[StoredSearch]) -> dict[Cell, TransferRow]:
    """The table's rows, under the paths by which their searches are known now."""
    names, found = {run.folder.resolve(): str(run.folder) for run in runs}, {}
    for line in read_table(folder / _TABLE):
        row = parse(TransferRow, line, str(folder / _TABLE))
        if name := names.get((origin / row.run).resolve()):
            found[name, row.searched_on, row.trained_on] = replace(row, run=name)
    return found
