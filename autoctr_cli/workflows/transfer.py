"""`autoctr transfer`: each search's best architecture on each search's data, as in the paper's Table 3."""

import contextlib
import functools
import logging
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import RunError
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import choose_folder, describe, find_runs, new_run
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.studies.transfer import Cell, TransferRow, transfer_tasks
from autoctr_cli.studies.variants import data_names

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferResult:
    """Each architecture's scores on each data set."""

    folder: Path
    rows: list[TransferRow]  # a training that failed is missing


def transfer(settings: TransferSettings) -> TransferResult:
    folder = choose_folder(settings.out, "transfer")
    runs = [StoredSearch.read(run) for run in find_runs(settings.runs, "search")]
    owners = {run.fingerprint: run for run in reversed(runs)}
    names = data_names({run.fingerprint: plain(owners[run.fingerprint].settings.dataset) for run in runs})
    cells = [(str(run.folder), names[run.fingerprint], target) for run in runs for target in names.values()]
    workers, found = Workers(settings), dict[Cell, TransferRow]()

    def finish(cell: Cell, row: TransferRow | Failure) -> None:
        if isinstance(row, Failure):
            log.warning("%s failed on %s: %s", cell[0], cell[2], row.reason)
        else:
            found[cell] = row
            write_table(folder / "transfer.csv", (found[each] for each in cells if each in found))

    tasks = transfer_tasks(runs, names, settings, workers.hardware)
    jobs = [Job.of("Training", task, functools.partial(finish, cell)) for cell, task in tasks]
    with new_run(folder), contextlib.closing(workers.executor):
        describe(folder, "transfer", plain(settings), {"data": {name: key for key, name in names.items()}})
        run_jobs(workers.executor, jobs)
    if not found:
        raise RunError("Every training failed.")
    return TransferResult(folder, [found[each] for each in cells if each in found])
