"""`autoctr transfer`: each search's best architecture on each search's data, as in the paper's Table 3."""

import contextlib
import functools
import logging
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import RunError
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import choose_folder, describe, find_runs, new_run
from autoctr_cli.search.adaptation import ArchitectureAdapter
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.space.plan import Candidate
from autoctr_cli.studies.transfer import TransferRow, train_transferred
from autoctr_cli.studies.variants import data_names
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace, carry_over

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferResult:
    folder: Path
    rows: list[TransferRow]  # a training that failed is missing


def transfer(settings: TransferSettings) -> TransferResult:
    """On one data set all architectures share a recipe and a seed, so that only they differ."""
    folder = choose_folder(settings.out, "transfer")
    runs = [StoredSearch.read(run) for run in find_runs(settings.runs, "search")]
    owners = {run.fingerprint: run for run in reversed(runs)}
    names = data_names({run.fingerprint: plain(owners[run.fingerprint].settings.dataset) for run in runs})
    types = buildable_types({k: v for run in runs for k, v in run.settings.blocks.types.items()})
    cells = [(str(run.folder), names[run.fingerprint], target) for run in runs for target in names.values()]
    workers, jobs, found = Workers(settings), [], dict[tuple[str, str, str], TransferRow]()

    def finish(cell: tuple[str, str, str], row: TransferRow | Failure) -> None:
        if isinstance(row, Failure):
            log.warning("%s failed on %s: %s", cell[0], cell[2], row.reason)
        else:
            found[cell] = row
            write_table(folder / "transfer.csv", (plain(found[each]) for each in cells if each in found))

    for fingerprint, name in names.items():
        owner = owners[fingerprint]
        data, own = TrainingData(owner.store(settings.cache), types), owner.settings
        recipes = RecipeSpace.of(own.trainer, own.dataset.rare_below, data.store.encoder)
        recipe = recipes.enforce(carry_over(owner.best.first.recipe, owner.train_rows, data.train_rows))
        hardware = workers.hardware.at(own.precision if settings.precision == "auto" else settings.precision)
        adapter = ArchitectureAdapter(own.dataset, data.store)
        for run in runs:
            cell, candidate = (
                (str(run.folder), names[run.fingerprint], name),
                Candidate(adapter.adapt(run.best.first.architecture), recipe),
            )
            task = functools.partial(train_transferred, cell, candidate, data, hardware, settings.seed)
            jobs.append(Job.of("Training", task, functools.partial(finish, cell)))
    with new_run(folder), contextlib.closing(workers.executor):
        describe(folder, "transfer", plain(settings), {"data": {name: key for key, name in names.items()}})
        run_jobs(workers.executor, jobs)
    if not found:
        raise RunError("Every training failed.")
    return TransferResult(folder, [found[each] for each in cells if each in found])
