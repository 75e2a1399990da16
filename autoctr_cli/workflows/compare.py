"""`autoctr compare`: searches and models side by side."""

import logging
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import CompareSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.report.caveats import data_caveats
from autoctr_cli.report.figures import plot_progress
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import (
    UNFINISHED,
    choose_folder,
    describe,
    find_runs,
    new_run,
)
from autoctr_cli.studies.comparison import (
    ModelRow,
    ModelRun,
    SearchRow,
    SearchRun,
    model_rows,
    progress,
    search_rows,
)
from autoctr_cli.studies.stored_runs import COMPARABLE, ComparedRun, as_model, as_search
from autoctr_cli.studies.variants import data_names

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompareResult:
    folder: Path
    searches: list[SearchRow]
    models: list[ModelRow]


def compare(settings: CompareSettings) -> CompareResult:
    folder = choose_folder(settings.out, "compare")
    stored = [ComparedRun.read(run) for run in find_runs(settings.runs, *COMPARABLE)]
    names = data_names({run.fingerprint: run.config["dataset"] for run in stored})
    searches, models, warnings = [], [], []
    for run in stored:
        read = as_search if run.manifest["command"] == "search" else as_model
        match read(run, names[run.fingerprint]):
            case SearchRun() as search:
                searches.append(search)
                if (run.folder / UNFINISHED).exists():
                    warnings.append(f"{run.folder} is unfinished, which skews its row. See `search resume=`.")
            case ModelRun() as model:
                models.append(model)
            case None:
                warnings.append(f"Left out: {run.folder} has no result yet.")
    result = CompareResult(folder, search_rows(searches), model_rows(models))
    for row in (*result.searches, *result.models):
        if len(set(row.seeds)) < len(row.seeds):
            warnings.append(f"{row.name} on {row.data} repeats a seed, so its spread may be too small.")
    for warning in warnings:
        log.warning(warning)
    if not searches and not models:
        raise UserError("runs: none of them has a result yet.")
    specs = {names[run.fingerprint]: parse(DatasetSpec, run.config["dataset"], "dataset") for run in stored}
    caveats = [f"{name}: {caveat}" for name, spec in specs.items() for caveat in data_caveats(spec)]
    facts = {"runs": [str(run.folder) for run in stored], "caveats": caveats + warnings}
    points = progress(searches)
    with new_run(folder):
        describe(folder, "compare", plain(settings), facts)
        for name, rows in (("searches", result.searches), ("models", result.models), ("progress", points)):
            if rows:
                write_table(folder / f"{name}.csv", map(plain, rows))
        if points:
            plot_progress(folder / "progress.svg", points)
    return result
