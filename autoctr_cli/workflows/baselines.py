"""`autoctr baselines`: train the reference models."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import BaselinesSettings
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.ensemble.baselines import Lineup
from autoctr_cli.evaluation.baselines import Baselines, save_baselines
from autoctr_cli.executors.jobs import run_jobs
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.workflows.setup import record_run

_NO_LIMIT = 1e9  # seconds


@dataclass(frozen=True)
class BaselinesResult:
    folder: Path
    baselines: Baselines


def baselines(settings: BaselinesSettings, watch: Watcher = unwatched) -> BaselinesResult:
    folder = choose_folder(settings.out, "baselines")
    bench = settings.workbench({})
    lineup = Lineup(bench, settings.recipes().fitted_to(bench.store.encoder), settings.seed, settings.models)
    seconds = 60 * settings.budget.minutes if settings.budget.minutes else _NO_LIMIT
    deadline = time.monotonic() + seconds
    with new_run(folder), contextlib.closing(settings.new_executor()) as executor:
        record_run(folder, "baselines", settings, bench.store, {})
        try:
            # Jobs of unequal length leave gaps, so they are planned for less than all the time.
            run_jobs(
                executor, lineup.jobs(0.8 * seconds * executor.workers, deadline), lambda: deadline, watch
            )
        finally:
            save_baselines(folder, lineup.results, bench.store)
    return BaselinesResult(folder, lineup.results)
