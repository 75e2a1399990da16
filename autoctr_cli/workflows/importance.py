"""`autoctr importance`: which network blocks mattered in a search, or which columns matter to a model.

This module answers the first question, and `column_importance` the second.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.config.commands import ImportanceSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.report.study_files import write_importance
from autoctr_cli.runs.directory import choose_folder, new_run, write_manifest_and_config
from autoctr_cli.search.halving import Halving
from autoctr_cli.search.journal import architecture_trials
from autoctr_cli.search.searchers.guider import MIN_HISTORY
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.search.trial import Record
from autoctr_cli.studies.importance import Importance, type_importances
from autoctr_cli.workflows.column_importance import ColumnImportanceResult, column_importance
from autoctr_cli.workflows.new_rows import refuse_unread_keys


@dataclass(frozen=True)
class ImportanceResult:
    """Which block types, at which position in a network, mattered most in a search."""

    folder: Path
    top: list[Importance]  # the most important first
    trials: int  # the number of architectures that this was learnt from


def importance(settings: ImportanceSettings) -> ImportanceResult | ColumnImportanceResult:
    """Rank the block types of the search `settings.run`, or the columns of `settings.model`."""
    _check_keys(settings)
    if settings.run:
        return _block_importance(settings, Path(settings.run).expanduser())
    return column_importance(settings)


def _check_keys(settings: ImportanceSettings) -> None:
    """Refuse keys that ask for both kinds of importance or for neither, and keys that would be ignored."""
    if bool(settings.run) == bool(settings.model) or (settings.run and settings.input):
        raise UserError(
            "Give either a search, for its block types: autoctr importance run=DIR\n"
            "or a model, for its columns: autoctr importance model=DIR, with input=FILE to measure them anew."
        )
    if settings.group:
        raise UserError("group only affects GAUC, and importance is measured in logloss. Leave group out.")
    if not settings.input:
        refuse_unread_keys(settings)


def _block_importance(settings: ImportanceSettings, search_folder: Path) -> ImportanceResult:
    """Rank a search's block types by how well they predict the ranking of its trials, and write the run."""
    folder = choose_folder(settings.out, "importance")
    search = StoredSearch.read(search_folder)
    records = _scored_architectures(search)
    recipe = (records or search.records)[0].trial.recipe
    space = search.space.spec(search.settings.blocks).space(search.columns(recipe))
    importances = type_importances(space, records) if len(records) >= MIN_HISTORY else []
    if not importances:
        raise UserError(
            f"run: the search's {len(records)} architectures are not enough to tell which blocks matter. "
            f"Try more: autoctr search resume={search.folder} with a larger budget."
        )

    with new_run(folder):
        write_manifest_and_config(folder, "importance", plain(settings), facts={"trials": len(records)})
        write_importance(folder, importances, settings.top, len(records))
    return ImportanceResult(folder, importances[: settings.top], len(records))


def _scored_architectures(search: StoredSearch) -> list[Record]:
    """Return the architecture trials that have a loss. A pruned trial has the one that it was heading for."""
    halving = Halving()
    projected = architecture_trials(
        replace(record, outcome=halving.tell(record.outcome)) for record in search.records
    )
    return [record for record in projected if record.outcome.status == "ok"]
