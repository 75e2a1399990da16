"""`autoctr importance`: which block types matter at which position, or which columns to a model."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import ImportanceSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.report.study_files import write_importance
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.search.halving import Halving
from autoctr_cli.search.journal import architecture_trials
from autoctr_cli.search.searchers.guider import MIN_HISTORY
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.studies.importance import Importance, type_importances
from autoctr_cli.workflows.column_importance import ColumnImportanceResult, column_importance
from autoctr_cli.workflows.new_rows import refuse_unread_keys


@dataclass(frozen=True)
class ImportanceResult:
    """The most important block types, and how many architectures they were learnt from."""

    folder: Path
    top: list[Importance]
    trials: int


def importance(settings: ImportanceSettings) -> ImportanceResult | ColumnImportanceResult:
    if bool(settings.run) == bool(settings.model) or (settings.run and settings.input):
        raise UserError(
            "Give either a search, for its block types: autoctr importance run=DIR\n"
            "or a model, for its columns: autoctr importance model=DIR, with input=FILE to measure them anew."
        )
    if settings.group:
        raise UserError("group is the column of GAUC, and importance is in logloss. Leave it out.")
    if not settings.input:
        refuse_unread_keys(settings)
    if not settings.run:
        return column_importance(settings)
    folder = choose_folder(settings.out, "importance")
    run = StoredSearch.read(Path(settings.run).expanduser())
    projected = architecture_trials(list(map(Halving().tell, run.records)))
    records = [record for record in projected if record.outcome.status == "ok"]
    space = run.space.spec(run.settings.blocks).space(run.columns((records or run.records)[0].trial.recipe))
    if len(records) < MIN_HISTORY or not (found := type_importances(space, records)):
        raise UserError(
            f"run: the guider learns nothing about block types from {len(records)} architectures. "
            f"Try more: autoctr search resume={run.folder} with a larger budget."
        )
    with new_run(folder):
        describe(folder, "importance", plain(settings), {"trials": len(records)})
        write_importance(folder, found, settings.top, len(records))
    return ImportanceResult(folder, found[: settings.top], len(records))
