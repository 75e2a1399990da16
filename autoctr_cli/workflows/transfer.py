"""`autoctr transfer`: each search's best architecture on each search's data, as in the paper's Table 3."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.executors.workers import Workers
from autoctr_cli.report.tables import read_table, write_table
from autoctr_cli.runs.directory import (
    choose_folder,
    find_runs,
    locked,
    new_run,
    read_config,
    read_manifest,
    record_resumed_run,
    write_manifest_and_config,
)
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.schedule import list_schedule
from autoctr_cli.search.state import RunState
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.studies.transfer import Cell, TransferRow, Transfers, plan_trainings
from autoctr_cli.studies.variants import data_names
from autoctr_cli.workflows.resume import check_unchanged, unfinished

_TABLE = "transfer.csv"


@dataclass(frozen=True)
class TransferResult:
    """Each architecture's scores on each data set."""

    folder: Path
    rows: list[TransferRow]  # a training that failed is missing


def transfer(settings: TransferSettings) -> TransferResult:
    """Run the `transfer` command. Its table is written anew after each training, so it can be resumed."""
    folder, manifest = _folder_and_manifest(settings)
    origin = Path(manifest.get("started_in", "."))
    runs = _read_searches(settings.runs, origin)
    first_runs = {run.fingerprint: run for run in reversed(runs)}
    names = data_names({run.fingerprint: plain(first_runs[run.fingerprint].settings.dataset) for run in runs})
    facts = {
        "data": {name: fingerprint for fingerprint, name in names.items()},
        "best": [run.best.first.short_name for run in runs],
    }
    if any(manifest.get(key, value) != value for key, value in facts.items()):
        raise UserError(f"The searches have changed since {folder} began. Start a new run.")
    cells = [
        Cell(str(run.folder), names[run.fingerprint], target) for run in runs for target in names.values()
    ]
    workers = Workers(settings)
    trainings = list(plan_trainings(runs, names, settings, workers.hardware))
    rows: dict[Cell, TransferRow] = {}

    def table() -> list[TransferRow]:
        return [rows[cell] for cell in cells if cell in rows]

    def add_row(cell: Cell, row: TransferRow) -> None:
        rows[cell] = row
        write_table(folder / _TABLE, table())

    with locked(folder) if manifest else new_run(folder), contextlib.closing(workers.executor):
        if manifest:
            record_resumed_run(folder, plain(replace(settings, resume=None)), {})
            rows |= _finished_rows(folder, origin, runs)
        else:
            write_manifest_and_config(folder, "transfer", plain(settings), facts)
        with unfinished(folder, "transfer"):
            proposer = Transfers([training for training in trainings if training.cell not in rows], add_row)
            run_list(workers.executor, RunState(list_schedule("transfer"), settings.seed), proposer)
    if not rows:
        raise RunError("Every training failed.")
    return TransferResult(folder, table())


def _folder_and_manifest(settings: TransferSettings) -> tuple[Path, dict[str, Any]]:
    """Return the run's folder, and its manifest if it is resumed. A new run has an empty one."""
    if not settings.resume:
        return choose_folder(settings.out, "transfer"), {}
    folder = Path(settings.resume).expanduser()
    before = parse(TransferSettings, read_config(folder, "transfer"), str(folder / "config.yaml"))
    check_unchanged(folder, plain(before), plain(settings))
    return folder, read_manifest(folder, "transfer")


def _read_searches(patterns: Sequence[str], origin: Path) -> list[StoredSearch]:
    """Read the searches that `runs` names. Relative paths start from `origin`, where the run began."""
    if origin.resolve() != Path.cwd():
        patterns = [str(origin / Path(pattern).expanduser()) for pattern in patterns]
    return [StoredSearch.read(run) for run in find_runs(patterns, "search")]


def _finished_rows(folder: Path, origin: Path, runs: list[StoredSearch]) -> dict[Cell, TransferRow]:
    """Return the rows of the stored table, under the paths by which their searches are known now."""
    names = {run.folder.resolve(): str(run.folder) for run in runs}
    rows = {}
    for line in read_table(folder / _TABLE):
        row = parse(TransferRow, line, str(folder / _TABLE))
        if name := names.get((origin / row.run).resolve()):
            rows[Cell(name, row.searched_on, row.trained_on)] = replace(row, run=name)
    return rows
