"""`autoctr final-fit`: train a search's result on all the data, write the model and judge it."""

import logging
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.commands import BaselinesSettings, FinalFitSettings, ModelSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import counting_down
from autoctr_cli.evaluation.baselines import Baselines, load_baselines, load_scores
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.report.pages.run import CommandFormatter
from autoctr_cli.runs.directory import MODEL_COMMANDS, choose_folder, is_run, new_run, read_manifest
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.baselines import LIGHTGBM, BaselineSuite, default_baselines
from autoctr_cli.search.final_fit import FinalTime
from autoctr_cli.search.finalists import FinalistFinder, Finalists
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.memory_value import memory_scores
from autoctr_cli.search.proposers.baselines import LightGbmBaseline
from autoctr_cli.search.schedule import affords_other_memory, lightgbm_schedule
from autoctr_cli.search.state import RunState
from autoctr_cli.store.cache import same_rows
from autoctr_cli.workflows.baselines import new_suite
from autoctr_cli.workflows.delivery import FitResult, Groundwork, check_delivery, training_ledger, write_model
from autoctr_cli.workflows.refit import adapted_to_newer_log
from autoctr_cli.workflows.setup import Setup, record_run, record_schedule, training_setup, with_split
from autoctr_cli.workflows.tracking import tracked

log = logging.getLogger(__name__)


def final_fit(settings: FinalFitSettings, format_command: CommandFormatter | None = None) -> FitResult:
    """Run the `final-fit` command. `format_command` spells the command line that the report shows."""
    _check_source(settings)
    source = Path(settings.run).expanduser() if settings.run else None
    folder = choose_folder(settings.out, "final-fit", source)
    if source:
        settings = replace(settings, dataset=adapted_to_newer_log(settings.dataset, source))
    settings = with_split(settings)
    check_delivery(settings)
    with tracked(settings.tracking, folder), training_setup(settings, settings.blocks.types) as setup:
        deadline = time.monotonic() + settings.budget.seconds
        finalists = _find_finalists(settings, setup)
        given = given_baselines(settings.baselines, setup)
        is_timed = settings.budget.minutes is not None
        seconds = settings.budget.seconds if is_timed else finalists.seconds
        with new_run(folder, source), counting_down(deadline):
            facts = {"search": finalists.search, "cost_model": setup.workers.cost_model}
            record_run(
                folder, "final-fit", settings, setup.variants, setup.data.store, setup.workers, **facts
            )
            memory = worth_of_memory(setup, settings.budget.seconds)
            kinds = {record.trial.kind for record in finalists.searched.records} if finalists.searched else ()
            baselines = given or start_baselines(folder, settings, setup, seconds, is_timed, kinds)
            groundwork = Groundwork(training_ledger(setup, setup.data.store), memory, baselines)
            final_time = FinalTime(deadline, seconds) if is_timed else FinalTime.from_now(seconds)
            return write_model(folder, settings, setup, finalists, groundwork, final_time, format_command)


def start_baselines(
    folder: Path,
    settings: ModelSettings,
    setup: Setup,
    seconds: float,
    is_timed: bool,
    searched: Collection[str],
) -> BaselineSuite | None:
    """Return the default baselines with LightGBM trained, or None unless `baselines=auto`.

    Args:
        folder: The run, whose manifest gets LightGBM's schedule.
        settings: The command's keys.
        setup: The data and the workers.
        seconds: The time of the whole command.
        is_timed: Whether the user has set that time.
        searched: The kinds of member that a search trains. Their baselines are left to it.
    """
    if settings.baselines != "auto":
        return None
    names = default_baselines(BaselinesSettings.models, setup.data)
    suite = new_suite(names, settings, setup, seconds)
    suite.leave_to_search(searched)
    if LIGHTGBM in suite.pending:
        schedule = lightgbm_schedule(seconds, is_timed)
        record_schedule(folder, schedule)
        run_list(setup.workers.executor, RunState(schedule, settings.seed), LightGbmBaseline(suite))
    return suite


def worth_of_memory(setup: Setup, seconds: float) -> tuple[MemoryScore, ...]:
    """Return what the memory adds to a small network, for the report of a command of so many `seconds`."""
    return memory_scores(setup.variants, setup.workers, affords_other_memory(setup.data.train_rows, seconds))


def given_baselines(setting: str | None, setup: Setup) -> Baselines | None:
    """Return the baselines of an earlier run, if the `baselines` key names one."""
    if setting is None or setting in ("auto", "none"):
        return None
    folder = Path(setting).expanduser()
    fingerprint = load_scores(folder).fingerprint
    if not (same_rows(fingerprint, setup.data.store.summary.fingerprint) or _had_this_data(folder, setup)):
        raise UserError(
            f"baselines: {folder} was trained on other data. Use baselines=auto to train them here."
        )
    return load_baselines(folder, setup.data.store)


def _check_source(settings: FinalFitSettings) -> None:
    if (settings.run is None) == (settings.architecture is None):
        raise UserError(
            "Give either run=DIR, a search or a model, or architecture=FILE or a baseline's name."
        )
    if settings.trial is not None and settings.run is None:
        raise UserError("trial names a trial of a search. Add run=DIR.")


def _find_finalists(settings: FinalFitSettings, setup: Setup) -> Finalists:
    finder = FinalistFinder(settings.run or settings.architecture or "", settings, setup.data, setup.recipes)
    if not settings.run:
        return finder.from_architecture()
    finalists = finder.from_run(setup.workers.cost_model)
    if finalists.search and not same_rows(finalists.search.fingerprint, setup.data.store.summary.fingerprint):
        log.warning("This is not the data that %s searched. Its result is transferred.", settings.run)
    return finalists


def _had_this_data(folder: Path, setup: Setup) -> bool:
    """Tell whether a run had the same rows and columns, under a fingerprint of another release or config."""
    if not is_run(folder):
        return False
    columns = read_manifest(folder, "baselines", *MODEL_COMMANDS)["data"]["columns"]
    same_columns = set(columns) == set(setup.data.store.encoder.columns)
    return same_columns and setup.variants.has_rows_of(read_run_data(folder))
