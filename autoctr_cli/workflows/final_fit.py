"""`autoctr final-fit`: train a search's result on all the data, write the model and judge it."""

import logging
import math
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
from autoctr_cli.runs.directory import MODELS, choose_folder, is_run, new_run, read_manifest
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.final.baselines import BaselineSuite, default_baselines
from autoctr_cli.search.final.finalists import FinalistFinder
from autoctr_cli.search.final.memory_value import memory_scores
from autoctr_cli.store.cache import same_rows
from autoctr_cli.workflows.delivery import FitResult, check_delivery, write_model
from autoctr_cli.workflows.refit import as_refit
from autoctr_cli.workflows.setup import Setup, record_run, training_setup, with_split
from autoctr_cli.workflows.tracking import tracked

log = logging.getLogger(__name__)

_MEMORY_ROWS_A_SECOND = 3000
_LIGHTGBM_TUNING_SHARE = 0.08


def final_fit(settings: FinalFitSettings, format_command: CommandFormatter | None = None) -> FitResult:
    if (settings.run is None) == (settings.architecture is None):
        raise UserError(
            "Give either run=DIR, a search or a model, or architecture=FILE or a baseline's name."
        )
    if settings.trial is not None and settings.run is None:
        raise UserError("trial names a trial of a search. Add run=DIR.")
    named = settings.run or settings.architecture or ""
    source = Path(named).expanduser() if settings.run else None
    folder = choose_folder(settings.out, "final-fit", source)
    if source:
        settings = replace(settings, dataset=as_refit(settings.dataset, source))
    settings = with_split(settings)
    check_delivery(settings)
    with tracked(settings.tracking, folder), training_setup(settings, settings.blocks.types) as setup:
        started, store, workers = time.monotonic(), setup.data.store, setup.workers
        finder = FinalistFinder(named, settings, setup.data, setup.recipes)
        finalists = finder.from_run(workers.cost_model) if source else finder.from_architecture()
        given = given_baselines(settings.baselines, setup)
        if finalists.search and not same_rows(finalists.search.fingerprint, store.summary.fingerprint):
            log.warning("This is not the data that %s searched. Its result is transferred.", settings.run)
        timed = settings.budget.minutes is not None
        seconds = 60 * settings.budget.minutes if settings.budget.minutes else finalists.seconds
        with new_run(folder, source), counting_down(started + seconds if timed else math.inf):
            facts = {"search": finalists.search, "cost_model": workers.cost_model}
            record_run(folder, "final-fit", settings, setup.variants, store, workers, **facts)
            memory = worth_of_memory(setup, seconds if timed else math.inf)
            kinds = {record.trial.kind for record in finalists.kept.records} if finalists.kept else ()
            rivals = given or start_baselines(settings, setup, seconds, timed, kinds)
            deadline = (started if timed else time.monotonic()) + seconds
            return write_model(folder, settings, setup, finalists, rivals, memory, deadline, format_command)


def start_baselines(
    settings: ModelSettings, setup: Setup, seconds: float, timed: bool, searched: Collection[str] = ()
) -> BaselineSuite | None:
    """Train LightGBM, so that nothing else can take its time, unless trees are `searched`."""
    if settings.baselines != "auto":
        return None
    names = default_baselines(BaselinesSettings.models, setup.data)
    suite = BaselineSuite(names, setup.data, setup.recipes, setup.workers, settings.seed, seconds)
    suite.leave_to_search(searched)
    suite.run_lightgbm(_LIGHTGBM_TUNING_SHARE, timed)
    return suite


def worth_of_memory(setup: Setup, seconds: float) -> tuple[MemoryScore, ...]:
    """The kind that the model does not have is measured only where that takes little of the `seconds`."""
    return memory_scores(
        setup.variants, setup.workers, setup.data.train_rows <= _MEMORY_ROWS_A_SECOND * seconds
    )


def given_baselines(setting: str | None, setup: Setup) -> Baselines | None:
    """The baselines of an earlier run, if the `baselines` key names one."""
    if setting is None or setting in ("auto", "none"):
        return None
    folder = Path(setting).expanduser()
    fingerprint = load_scores(folder).fingerprint
    if not (same_rows(fingerprint, setup.data.store.summary.fingerprint) or _had_this_data(folder, setup)):
        raise UserError(
            f"baselines: {folder} was trained on other data. Use baselines=auto to train them here."
        )
    return load_baselines(folder, setup.data.store)


def _had_this_data(folder: Path, setup: Setup) -> bool:
    """Whether a run had the same rows and columns, under a fingerprint of another release or config."""
    if not is_run(folder):
        return False
    columns = read_manifest(folder, "baselines", *MODELS)["data"]["columns"]
    same_columns = set(columns) == set(setup.data.store.encoder.columns)
    return same_columns and setup.variants.has_rows_of(read_run_data(folder))
