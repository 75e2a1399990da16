"""`autoctr compare`: searches, models and baselines side by side."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import CompareSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.evaluation.baselines import BaselineScores
from autoctr_cli.report.caveats import data_caveats
from autoctr_cli.report.study_files import write_comparison
from autoctr_cli.runs.directory import UNFINISHED, choose_folder, describe, find_runs, new_run
from autoctr_cli.studies.comparison import (
    BaselineRow,
    ModelRow,
    SearchRow,
    folder_names,
    group_repeats,
    progress,
    summarise,
    table_names,
)
from autoctr_cli.studies.stored_runs import COMPARABLE, ComparedRun, stored_baselines
from autoctr_cli.workflows.compare_models import HeadToHeadResult, compare_models
from autoctr_cli.workflows.new_rows import refuse_unread_keys

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompareResult:
    """The rows of a comparison, and where its files are."""

    folder: Path
    searches: list[SearchRow]
    models: list[ModelRow]
    baselines: list[BaselineRow]


def compare(settings: CompareSettings) -> CompareResult | HeadToHeadResult:
    if settings.models or settings.model or settings.input:
        return compare_models(settings)
    refuse_unread_keys(settings)
    folder = choose_folder(settings.out, "compare")
    runs = [ComparedRun.read(run) for run in find_runs(settings.runs, *COMPARABLE)]
    tables, folders = table_names(runs), folder_names([run.folder for run in runs])
    searched = group_repeats([run for run in runs if run.losses], tables, folders)
    trained = group_repeats([run for run in runs if run.measures and not run.losses], tables, folders)
    rivals = stored_baselines(runs, tables)
    searches = summarise(SearchRow, searched, folders, "best_valid_logloss")
    models = summarise(ModelRow, trained, folders, "test_logloss")
    baselines = summarise(BaselineRow, group_repeats(rivals, tables, folders), folders, "test_logloss")
    for warning in (warnings := list(_warnings(runs, searches))):
        log.warning(warning)
    if not (searches or models or baselines):
        raise UserError("runs: none of them has a result of its own yet.")
    specs = [(tables[run.folder], parse(DatasetSpec, run.config["dataset"], "dataset")) for run in runs]
    caveats = dict.fromkeys(f"{name}: {caveat}" for name, spec in specs for caveat in data_caveats(spec))
    facts = {"runs": [str(run.folder) for run in runs], "caveats": [*caveats, *warnings]}
    with new_run(folder):
        describe(folder, "compare", plain(settings), facts)
        write_comparison(folder, searches, models, baselines, progress(searched))
    return CompareResult(folder, searches, models, baselines)


def _warnings(runs: list[ComparedRun], rows: list[SearchRow]) -> Iterator[str]:
    for run in runs:
        if run.is_updated:
            yield (
                f"Left out: {run.folder} is an updated model, and its stored scores are those of its fit. "
                "Score it on new rows: autoctr compare models=[OLD,NEW] input=FILE"
            )
        elif not (run.measures or BaselineScores.read(run.folder).baselines):
            yield f"Left out: {run.folder} has no result yet."
        elif run.losses and (run.folder / UNFINISHED).exists():
            yield f"{run.folder} is unfinished, which skews its row. See `search resume=`."
    for row in rows:
        if len(set(row.seeds)) < len(row.seeds):
            yield f"{row.name} on {row.data} repeats a seed, so its spread may be too small."
