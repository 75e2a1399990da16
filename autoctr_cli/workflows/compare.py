"""`autoctr compare`: searches and models side by side."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import CompareSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.report.caveats import data_caveats
from autoctr_cli.report.study_files import write_comparison
from autoctr_cli.runs.directory import UNFINISHED, choose_folder, describe, find_runs, new_run
from autoctr_cli.studies.comparison import ModelRow, Row, SearchRow, group_repeats, progress, summarise
from autoctr_cli.studies.stored_runs import COMPARABLE, ComparedRun
from autoctr_cli.studies.variants import data_names

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompareResult:
    """The rows of a comparison, and where its files are."""

    folder: Path
    searches: list[SearchRow]
    models: list[ModelRow]


def compare(settings: CompareSettings) -> CompareResult:
    folder = choose_folder(settings.out, "compare")
    runs = [ComparedRun.read(run) for run in find_runs(settings.runs, *COMPARABLE)]
    names = data_names({run.fingerprint: run.config["dataset"] for run in runs})
    searched = group_repeats([run for run in runs if run.losses], names)
    trained = group_repeats([run for run in runs if run.measures and not run.losses], names)
    searches = summarise(SearchRow, searched, ranked_by="best_valid_logloss")
    models = summarise(ModelRow, trained, ranked_by="test_logloss")
    for warning in (warnings := list(_warnings(runs, [*searches, *models]))):
        log.warning(warning)
    if not searches and not models:
        raise UserError("runs: none of them has a result yet.")
    specs = {names[run.fingerprint]: parse(DatasetSpec, run.config["dataset"], "dataset") for run in runs}
    caveats = [f"{name}: {caveat}" for name, spec in specs.items() for caveat in data_caveats(spec)]
    facts = {"runs": [str(run.folder) for run in runs], "caveats": caveats + warnings}
    with new_run(folder):
        describe(folder, "compare", plain(settings), facts)
        write_comparison(folder, searches, models, progress(searched))
    return CompareResult(folder, searches, models)


def _warnings(runs: list[ComparedRun], rows: list[Row]) -> Iterator[str]:
    for run in runs:
        if not run.measures:
            yield f"Left out: {run.folder} has no result yet."
        elif run.losses and (run.folder / UNFINISHED).exists():
            yield f"{run.folder} is unfinished, which skews its row. See `search resume=`."
    for row in rows:
        if len(set(row.seeds)) < len(row.seeds):
            yield f"{row.name} on {row.data} repeats a seed, so its spread may be too small."
