"""`autoctr baselines`: train the reference models."""

import time
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import BaselinesSettings
from autoctr_cli.evaluation.baselines import Baselines, save_baselines
from autoctr_cli.executors.jobs import run_jobs
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.search.final.baselines import BaselineSuite, default_baselines
from autoctr_cli.workflows.setup import record_run, training_setup, with_split

_NO_LIMIT = 1e9  # seconds
_PLANNED = 0.8  # of the time, since jobs of unequal length leave gaps


@dataclass(frozen=True)
class BaselinesResult:
    """The run's folder and its baselines."""

    folder: Path
    baselines: Baselines


def baselines(settings: BaselinesSettings) -> BaselinesResult:
    folder = choose_folder(settings.out, "baselines")
    settings = with_split(settings)
    with training_setup(settings, {}) as setup:
        store, workers = setup.data.store, setup.workers
        seconds = 60 * settings.budget.minutes if settings.budget.minutes else _NO_LIMIT
        deadline, names = time.monotonic() + seconds, settings.models
        names = default_baselines(names, setup.data) if names == BaselinesSettings.models else names
        suite = BaselineSuite(names, setup.data, setup.recipes, workers, settings.seed, seconds)
        with new_run(folder):
            record_run(
                folder, "baselines", settings, setup.variants, store, workers, cost_model=workers.cost_model
            )
            try:
                suite.run_lightgbm(_PLANNED * suite.share("lightgbm"))
                worker_seconds = _PLANNED * (deadline - time.monotonic()) * workers.executor.workers
                run_jobs(workers.executor, suite.jobs(worker_seconds, deadline), lambda: deadline)
            finally:
                save_baselines(folder, suite.results, store)
    return BaselinesResult(folder, suite.results)
