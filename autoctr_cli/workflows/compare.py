"""`autoctr compare`: put the stored scores of searches, models and baselines side by side.

With `models=` and `input=`, the command scores new rows instead, which `compare_models` does.
"""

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
from autoctr_cli.runs.directory import (
    UNFINISHED_FILE,
    choose_folder,
    find_runs,
    new_run,
    write_manifest_and_config,
)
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
    """The tables of a comparison, and its run directory.

    Each row of a table sums up the runs that differ only in their seed.
    """

    folder: Path
    searches: list[SearchRow]
    models: list[ModelRow]
    baselines: list[BaselineRow]


def compare(settings: CompareSettings) -> CompareResult | HeadToHeadResult:
    """Compare `settings.models` on new rows, or else the stored scores of `settings.runs`."""
    if settings.models or settings.model or settings.input:
        return compare_models(settings)
    return _compare_stored_runs(settings)


def _compare_stored_runs(settings: CompareSettings) -> CompareResult:
    """Read the runs, group those that differ only in their seed, and write a table for each kind of run."""
    refuse_unread_keys(settings)
    folder = choose_folder(settings.out, "compare")
    runs = [ComparedRun.read(run) for run in find_runs(settings.runs, *COMPARABLE)]
    data_names = table_names(runs)  # runs share a name if they were scored on the same rows
    run_names = folder_names([run.folder for run in runs])

    search_runs = [run for run in runs if run.losses]
    model_runs = [run for run in runs if run.measures and not run.losses]
    search_groups = group_repeats(search_runs, data_names, run_names)
    model_groups = group_repeats(model_runs, data_names, run_names)
    baseline_groups = group_repeats(stored_baselines(runs, data_names), data_names, run_names)
    searches = summarise(SearchRow, search_groups, run_names, ranked_by="best_valid_logloss")
    models = summarise(ModelRow, model_groups, run_names, ranked_by="test_logloss")
    baselines = summarise(BaselineRow, baseline_groups, run_names, ranked_by="test_logloss")

    warnings = list(_warnings(runs, searches))
    for warning in warnings:
        log.warning(warning)
    if not (searches or models or baselines):
        raise UserError("runs: none of them has a result of its own yet.")

    caveats = [*_data_caveats(runs, data_names), *warnings]
    facts = {"runs": [str(run.folder) for run in runs], "caveats": caveats}
    with new_run(folder):
        write_manifest_and_config(folder, "compare", plain(settings), facts)
        write_comparison(folder, searches, models, baselines, progress(search_groups))
    return CompareResult(folder, searches, models, baselines)


def _data_caveats(runs: list[ComparedRun], data_names: dict[Path, str]) -> list[str]:
    """Return what a reader must know about each data set to interpret its scores, without repeats."""
    caveats = []
    for run in runs:
        spec = parse(DatasetSpec, run.config["dataset"], "dataset")
        caveats += [f"{data_names[run.folder]}: {caveat}" for caveat in data_caveats(spec)]
    return list(dict.fromkeys(caveats))


def _warnings(runs: list[ComparedRun], searches: list[SearchRow]) -> Iterator[str]:
    """Yield a warning for each run that is left out, and for each row of the searches that may mislead."""
    for run in runs:
        if run.is_updated:
            yield (
                f"Left out: {run.folder} is an updated model, and its stored scores are from before the "
                "update. Score it on new rows: autoctr compare models=[OLD,NEW] input=FILE"
            )
        elif not (run.measures or BaselineScores.read(run.folder).baselines):
            yield f"Left out: {run.folder} has no result yet."
        elif run.losses and (run.folder / UNFINISHED_FILE).exists():
            yield (
                f"{run.folder} is unfinished, so its scores may look worse than they would be. "
                "Finish it with `autoctr search resume=DIR`."
            )
    for row in searches:
        if len(set(row.seeds)) < len(row.seeds):
            yield f"{row.name} on {row.data} repeats a seed, so its standard deviation may be too small."
